"""`winbuild add`: writes the recipe of a package of the index, and completes it after a build."""

import fnmatch
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.compile.torch_libraries import missing_symbols
from builder.errors import InputError
from builder.fetch.registry import NoSolution
from builder.files import write_file
from builder.formats.documents import Model, read_toml, validate
from builder.formats.manifest import read_manifest
from builder.formats.zip_entries import zip_entries
from builder.index.lock_settings import name_of
from builder.porting import repin
from builder.porting.folders import writable_root
from builder.porting.newest import Release, applies, missing_wheels, requirements_of
from builder.porting.recipe_updates import edit_toml
from builder.porting.sdist import Sdist
from builder.porting.stack_pins import StackPins
from builder.project.overlay import merged
from builder.toolchain.torch_index import resolve_with_torch

_MAX_LISTED = 10


class _Rule(Model):
    includes: tuple[str, ...]
    keys: dict[str, Any]


class _Rules(Model):
    format: Literal[1]
    rules: tuple[_Rule, ...]


def why_wheel_is_unusable(pins: StackPins, release: Release) -> str | None:
    """Say why the publisher's wheel cannot be installed beside the stack's torch."""
    work, lock = pins.work, pins.work.settings.lock
    wanted, ours = [f"{release.pin.name}=={release.version}"], work.plan.stack.all_packages
    try:
        python = work.plan.stack.oldest_python
        resolve_with_torch(work, python, wanted, (), [], lock.constrain, [*lock.exclude, *ours])
    except NoSolution as error:
        return error.reason
    return None


def add_to_lock(settings_file: Path, wanted: Requirement) -> None:
    """Write the requirement into `[lock] add`, in place of an earlier one on its project."""
    with edit_toml(settings_file) as document:
        lines = document.setdefault("lock", {}).setdefault("add", [])
        for line in [line for line in lines if name_of(line) == canonicalize_name(wanted.name)]:
            lines.remove(line)
        lines.append(str(wanted))


def write_recipe(pins: StackPins, release: Release, extras: Collection[str]) -> Iterator[str]:
    """Write the recipe of an sdist, and name it in the stack. Yields remarks."""
    work, name = pins.work, str(release.pin.name)
    project, stack = work.plan.project, work.plan.stack
    if conflicts := pins.needs(name, release):
        wants = ", ".join(f"{other}{wanted}" for other, wanted in conflicts.items())
        has = ", ".join(f"{other} {pins.versions[other]}" for other in conflicts)
        raise InputError(
            f"{release.pin} needs {wants}, and the stack has {has}",
            f"Name another release as {name}==VERSION, or run winbuild upgrade first.",
        )
    path = repin.new_recipe_file(project, name, release.version)
    if path.exists():
        project.recipe(name, release.version)  # reports the errors in it
        yield f"{path} exists, and stays as it is."
    else:
        sdist = Sdist.read(work.sources.file(release.pin, stack.oldest_python))
        if sdist.lacks_its_kernels:
            raise InputError(
                f"{sdist.path.name}: its setup.py compiles CUDA sources, but the sdist has none",
                "Name another release, or write a recipe whose [source] is the project's git "
                "repository, as docs/recipes.md describes.",
            )
        text = tomlkit.dumps(_recipe(pins, release, sdist, extras))
        repin.parse_recipe(text, path)
        write_file(path, text)
        yield f"Wrote {path}"
        yield from _warnings(name, sdist)
    repin.name_in_stack(work.plan, name, release.version)


def _recipe(
    pins: StackPins, release: Release, sdist: Sdist, extras: Collection[str]
) -> dict[str, Any]:
    work, stack = pins.work, pins.work.plan.stack
    required = {canonicalize_name(r.name) for r in requirements_of(work, release, "Windows")}
    # Packages count on torch to bring Triton, which it does only on Linux.
    unstated = {"triton"} & stack.all_packages.keys() - required if sdist.imports_triton else set()
    supplied = {pins.torch, *(tool.name for tool in stack.tools if tool.name)}
    for_build = [
        requirement
        for requirement in sdist.build_requirements()
        if canonicalize_name(requirement.name) not in supplied
        and applies(requirement, stack.pythons, "Windows")
    ]
    build = {
        "abi": "stable" if sdist.serves_every_python else "per-python",
        "override_gpu_flags" if sdist.has_cuda else "cuda": sdist.has_cuda,
        "env": (sdist.force_build if sdist.downloads_a_wheel else {}) | sdist.force_cuda,
        "requires": [
            r.as_table() for r in missing_wheels(work, release, for_build, supplied).values()
        ],
    }
    recipe: dict[str, Any] = {
        "format": 1,
        "name": release.pin.name,
        "version": release.version,
        "revision": 1,
        "needs": sorted(required & stack.all_packages.keys() | unstated),
        "extras": sorted(map(canonicalize_name, extras)),
        "source": release.as_table(),
        "dependencies": {"add": sorted(unstated)} if unstated else {},
        "build": {key: value for key, value in build.items() if value not in ({}, [])},
    }
    recipe = {key: value for key, value in recipe.items() if value}
    file = work.plan.project.root / f"recipes/add/{stack.name}.toml"
    rules = validate(_Rules, read_toml(file), file, "Correct it.").rules if file.exists() else ()
    for rule in rules:
        if any(header.startswith(rule.includes) for header in sdist.includes):
            recipe = merged(recipe, rule.keys)
    return recipe


def _warnings(name: str, sdist: Sdist) -> Iterator[str]:
    if sdist.has_cuda and "cuda.is_available()" in sdist.setup and not sdist.force_cuda:
        yield (
            "warning: its setup.py may leave out the kernels, because a build sees no GPU. Set its "
            f"own switch for that under [build.env], or change it with winbuild patch edit {name}."
        )
    if sdist.downloads_a_wheel and sdist.force_build:
        variables = ", ".join(sdist.force_build)
        yield f"Its setup.py would download a prebuilt wheel, so the recipe sets {variables}."
    elif sdist.downloads_a_wheel:
        yield (
            "warning: its setup.py may download a prebuilt wheel, which no hash would check. Turn "
            f"that off under [build.env], or remove it with winbuild patch edit {name}."
        )
    for folder, licence in list(sdist.other_projects().items())[:_MAX_LISTED]:
        yield f"warning: {folder} is another project's code. If it is compiled in, add its notice:"
        yield f'  [[compiled_in]]\n  name = "{canonicalize_name(PurePosixPath(folder).name)}"'
        yield f'  license = "ITS SPDX EXPRESSION"\n  text_from = "{name}"'
        text = licence or f"{folder}/A FILE THAT QUOTES ITS LICENCE"
        yield f'  text = "*/{text}"'
    for source, address in list(sdist.borrowed_code().items())[:_MAX_LISTED]:
        yield (
            f"warning: {source} has code from {address}. If that licence asks for a notice, "
            "add a [[compiled_in]] entry."
        )


def complete_recipe(pins: StackPins, name: str) -> Iterator[str]:
    """Write into a recipe what its last build showed. Yields a remark for each change."""
    work, recipe = pins.work, pins.recipes[name]
    path = writable_root(work.plan.project) / f"recipes/{name}-{recipe.version}.toml"
    if not recipe.source or not path.exists():
        return
    if not recipe.build.binaries and (binaries := _built_binaries(pins, name)):
        with edit_toml(path) as document:
            document.setdefault("build", {})["binaries"] = binaries
        yield f"The recipe now requires these binaries: {', '.join(binaries)}"
    logs = (work.settings.home / "logs" / work.plan.stack.name).glob(f"{name}*.log")
    own = (log for log in logs if re.fullmatch(rf"{name}(-3[0-9]+)?", log.stem))
    texts = "\n".join(log.read_text("utf-8", "replace") for log in own)
    for library, symbols in missing_symbols(texts).items() if recipe.build.torch_cpp else ():
        known = recipe.build.torch_symbols.get(library, ())
        if new := set(symbols) - set(known):
            with edit_toml(path) as document:
                table = document.setdefault("build", {}).setdefault("torch_symbols", {})
                table[library] = tomlkit.item(sorted({*known, *new})).multiline(True)
            yield f"The recipe now lists {len(new)} more functions of {library}.dll."


def _built_binaries(pins: StackPins, name: str) -> list[str]:
    """List the binaries of the index's wheel, as globs that fit every Python."""
    manifest, version = read_manifest(pins.work.dist), pins.versions[name]
    for wheel in manifest.wheels if manifest else ():
        if wheel.name == name and fnmatch.fnmatchcase(wheel.version, f"{version}+*"):
            with zip_entries(pins.work.dist / "files" / wheel.filename) as entries:
                found = (entry for entry in entries if entry.endswith((".pyd", ".dll")))
                return sorted(re.sub(r"\.cp3[0-9]+t?-win_amd64\.", ".*.", file) for file in found)
    return []
