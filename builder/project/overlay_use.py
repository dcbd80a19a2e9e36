"""Refuses an overlay with a file that no build would use, and says why and what to do about it.

A file for another stack, or for a package that this run does not build, counts as used.
"""

import contextlib
import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from builder.errors import InputError
from builder.formats.patches import (
    LEFT_OUT,
    PATCH_NAME,
    PLAIN_FILES,
    Patch,
    PlainFile,
    is_leftover,
    load_series,
    looks_like_a_patch,
    unnumbered,
)
from builder.project import Project
from builder.project.catalogue import CATALOGUE
from builder.project.checks_file import checks_path
from builder.project.recipe import Recipe
from builder.project.recorded_pins import PINS_FILE
from builder.project.stack import Stack

_MAX_LISTED = 20
_NOTE = re.compile(
    r"(readme|licen[cs]e|notice|copying|authors|change(s|log)|notes|todo|codeowners)(-\w+)?"
    r"|(?!cmakelists|requirements|.*\.py\b).*\.(md|rst|txt|pdf)",
    re.IGNORECASE,
)
_TOML = re.compile(r"\.(toml|tml)\b", re.IGNORECASE)
_PATCH_SUFFIX = re.compile(r"\.(patch|diff)\b", re.IGNORECASE)
_RELEASE = re.compile(r"(?P<name>.+?)-(?P<version>[0-9][^-]*)\.toml")
_NOT_INSTALLED = re.compile(r"(^|/)(tests?|unittest|docs?)/|\.(md|rst)$")


def files_of_plan(
    project: Project,
    stack: Stack,
    pythons: Iterable[str],
    recipes: Iterable[Recipe],
    patches: Iterable[Patch],
) -> list[Path]:
    """List the files of the overlay that shape one plan."""
    if not (overlay := project.overlay):
        return []
    paths = _documents(project, stack, pythons, ((r.name, r.version) for r in recipes))
    paths += [patch.path for patch in patches]
    return [p for p in dict.fromkeys(paths) if p.is_relative_to(overlay) and p.is_file()]


def require_all_used(project: Project, recipes: Iterable[Recipe], others: Collection[Path]) -> None:
    """Raise if the overlay has a file that no stack uses, or a change that `recipes` would drop.

    `others` are folders that may lie inside the overlay's without being part of it.
    """
    if not (overlay := project.overlay):
        return
    layout = _Layout(project, overlay)
    faults = {path: layout.fault(path) for path in _files(overlay, others)}
    for recipe in recipes:
        faults |= _dropped_changes(project, overlay, recipe)
        faults |= _left_behind(overlay, recipe, faults)
    if lines := [f"{path}: {fault}" for path, fault in faults.items() if fault]:
        more = [f"and {len(lines) - _MAX_LISTED} more files"] if len(lines) > _MAX_LISTED else []
        raise InputError(
            "\n".join([*lines[:_MAX_LISTED], *more]),
            "A build would leave this out. Correct it, or move it out of the overlay.",
        )


def _documents(
    project: Project, stack: Stack, pythons: Iterable[str], releases: Iterable[tuple[str, str]]
) -> list[Path]:
    """List the TOML files that are read for these releases of a stack, wherever they are."""
    assert project.overlay
    names = [f"stacks/{stack.name}.toml", PINS_FILE, CATALOGUE]
    names += [f"python/{python}.toml" for python in pythons]
    paths = [project.overlay / "recipes" / name for name in names]
    for release in releases:
        paths += [*project.recipe_layers(*release), project.times_file(*release)]
    return paths


def _files(overlay: Path, others: Collection[Path]) -> Iterator[Path]:
    """Walk the overlay, past hidden folders such as .git, virtual environments and `others`."""
    seen = {folder.resolve() for folder in others}
    for top, folders, names in os.walk(overlay, followlinks=True):
        seen.add(Path(top).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if not (name.startswith(".") or is_leftover(name))
            and Path(top, name).resolve() not in seen
            and not Path(top, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(top, name) for name in sorted(names) if not is_leftover(name))


def _is_a_note(path: Path, parts: tuple[str, ...]) -> bool:
    """Tell whether a file is for people or for other tools, as a README or a .gitignore is."""
    if path.name.startswith("."):
        return True
    is_plain_file = PLAIN_FILES in (part.lower() for part in parts[:-1])
    if is_plain_file or _TOML.search(path.name) or not _NOTE.fullmatch(path.name):
        return False
    return path.suffix == ".md" or not looks_like_a_patch(path)


def _nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, 0.75)), None)


def _is_older(version: str, than: str) -> bool:
    try:
        return Version(version) < Version(than)
    except InvalidVersion:
        return False


class _Layout:
    """Where the stacks of a project look for files in its overlay."""

    def __init__(self, project: Project, overlay: Path) -> None:
        self.project, self.overlay = project, overlay
        self.stacks: list[Stack] = []
        self.broken_stacks: dict[Path, str] = {}
        for cuda, path in project.stacks().items():
            try:
                self.stacks.append(project.stack(cuda))
            except InputError as error:
                self.broken_stacks[path] = error.problem.splitlines()[0].removeprefix(f"{path}: ")
                # A mistake in a built-in stack that this run does not use is left to its builds.
                with contextlib.suppress(InputError):
                    self.stacks.append(Project(project.root).stack(cuda))
        self.releases = sorted({item for s in self.stacks for item in s.all_packages.items()})
        self.packages = {name for name, _ in self.releases}
        self.environments = {s.environment.patches for s in self.stacks if s.environment.patches}
        self.documents = {
            path
            for stack in self.stacks
            for path in _documents(project, stack, stack.pythons, stack.all_packages.items())
        }
        folders = {*self.packages, *self.environments, *("/".join(r) for r in self.releases)}
        self.series = {overlay / "patches" / folder for folder in folders}

    @cached_property
    def _script_folders(self) -> set[Path]:
        """The folders of the checks' scripts, which import their neighbours, and of added tests."""
        folders = set()
        for release in self.releases:
            try:
                recipe = self.project.recipe(*release)
            except InputError:  # this run does not build it, or the plan would have refused it
                continue
            scripts = [c.script for c in recipe.verify.checks] + [c.script for c in recipe.selftest]
            folders |= {self.project.script(script).parent for script in scripts}
            if (tests := recipe.verify.upstream_tests) and tests.added:
                folders.add(self.project.script(tests.added))
        return folders

    def _versions(self, package: str) -> list[str]:
        return [version for name, version in self.releases if name == package]

    def fault(self, path: Path) -> str | None:
        """Say why no stack uses the file and how to fix that, unless one does or it is a note."""
        parts = path.relative_to(self.overlay).parts
        if path in self.documents or self._is_in_a_series(path) or _is_a_note(path, parts):
            return None
        if path.is_relative_to(self.overlay / "patches"):
            return self._fault_in_patches(path, parts[1:])
        if path.is_relative_to(self.overlay / "recipes"):
            return self._fault_in_recipes(path, parts[1:])
        return self._fault_outside(path, parts)

    def _is_in_a_series(self, path: Path) -> bool:
        if path.parent in self.series and PATCH_NAME.fullmatch(path.name):
            return True
        folders = (series / name for series in self.series for name in (PLAIN_FILES, LEFT_OUT))
        return any(map(path.parent.is_relative_to, folders))

    def _fault_in_patches(self, path: Path, parts: tuple[str, ...]) -> str | None:
        if _TOML.search(path.name) and PLAIN_FILES not in parts and not looks_like_a_patch(path):
            return "recipes and stacks are not read from patches/. Move it to recipes/."
        if len(parts) == 1:
            return f"it is in no package's folder. Move it to patches/PACKAGE/, {self._choices}."
        package, inner = parts[:2]
        if package not in self.packages:
            if folders := sorted(f for f in self.environments if f.startswith(f"{package}/")):
                places = " or ".join(f"patches/{folder}/" for folder in folders)
                return f"only the build environment's {package} is patched, from {places}."
            return self._no_such_package(package, "Rename the folder")
        if len(parts) > 2 and inner not in self._versions(package) and re.match(r"v?\d", inner):
            return self._fault_of_another_series(package, inner, "/".join(parts[2:]))
        if looks_like_a_patch(path):
            return (
                f"only NNNN-subject.patch in patches/{package}/, or in the folder of a version "
                "there, is applied. Rename or move it."
            )
        return (
            f"it is neither a patch nor under {PLAIN_FILES}/. To add it to the source, put it at "
            f"patches/{package}/{PLAIN_FILES}/PATH. To change a file, make a patch with "
            f"winbuild patch edit {package}."
        )

    def _fault_of_another_series(self, package: str, version: str, name: str) -> str | None:
        """Judge a file of a series that no stack builds. `patch rebase` leaves such series."""
        current = [self.overlay / "patches" / package / v for v in self._versions(package)]
        folders = (*current, *(folder / LEFT_OUT for folder in current))
        carried = {unnumbered(patch.name) for folder in folders for patch in load_series(folder)}
        if unnumbered(name) in carried or name.startswith(f"{LEFT_OUT}/"):
            return None
        return (
            f"{self._no_such_version(package, version)} Move it to patches/{package}/, "
            "which applies to every version, or to the folder of the version that is built."
        )

    def _fault_in_recipes(self, path: Path, parts: tuple[str, ...]) -> str | None:
        folder, name = "/".join(parts[:-1]), path.name
        if path in self.broken_stacks:
            return (
                f"no built-in stack has this name, and it is no whole stack "
                f"({self.broken_stacks[path]}). Name it {self._stack_files}."
            )
        if _PATCH_SUFFIX.search(name):
            return "patches are not read from recipes/. Move it to patches/PACKAGE/."
        is_read_as_toml = folder in ("", "stacks", "times", "python") or (
            len(parts) == 3 and parts[0] == "checks" and name[0].isdigit()
        )
        is_toml = bool(_TOML.search(name))
        if not (is_toml and is_read_as_toml) and self._is_beside_a_script(path):
            return None
        if is_toml and not name.endswith(".toml"):
            return (
                "its name does not end in .toml. Rename it. "
                "Explorer shows the whole name with View > File name extensions."
            )
        if folder.lower().startswith("stack") or re.match(r"cu(da)?-?\d", name, re.IGNORECASE):
            return f"it is not the file of a stack. Name it {self._stack_files}."
        if not is_toml:
            return (
                "it is no .toml file, and no check's script is this file or lies beside it. "
                "Name it as the script of a [[verify.checks]] or [[selftest]] entry."
            )
        return self._fault_of_a_document(folder, name)

    def _is_beside_a_script(self, path: Path) -> bool:
        """Tell whether the file is in or below the folder of a script."""
        recipes = self.overlay / "recipes"
        folders = {folder for folder in path.parents if folder.is_relative_to(recipes)}
        if _TOML.search(path.name):  # a script in recipes/ itself does not excuse a stray recipe
            folders.remove(recipes)
        return not folders.isdisjoint(self._script_folders)

    def _fault_of_a_document(self, folder: str, name: str) -> str | None:
        if folder == "python":
            return "no stack has this Python. Add it to `pythons` of a stack, or correct the name."
        package, version = name.removesuffix(".toml"), None
        if re.fullmatch(r"checks/[^/]+", folder):
            package, version = folder.removeprefix("checks/"), package
        elif package not in self.packages and (match := _RELEASE.fullmatch(name)):
            package, version = match["name"], match["version"]
        if package not in self.packages:
            return self._no_such_package(package, "Rename it")
        versions = self._versions(package)
        if (
            version is None
            or version in versions
            or folder not in ("", "times", f"checks/{package}")
        ):
            return (
                f"it is not where {package}'s files are read: recipes/{package}.toml, "
                f"recipes/{package}-{versions[-1]}.toml, {checks_path(package, versions[-1])} "
                f"and recipes/times/{package}-{versions[-1]}.toml. Move it."
            )
        later = (f"recipes/{package}-{v}.toml" for v in versions if _is_older(version, than=v))
        if any((self.overlay / recipe).exists() for recipe in later):
            return None  # `patch rebase` leaves the old recipe beside the new one
        return (
            f"{self._no_such_version(package, version)} Name that version in recipes/stacks/, or "
            f"put the keys that you change into recipes/{package}.toml, which is for every version."
        )

    def _fault_outside(self, path: Path, parts: tuple[str, ...]) -> str | None:
        """Judge a file beside recipes/ and patches/, where a site may keep files of its own."""
        names = ("recipes", "patches", "stacks", PLAIN_FILES, *self.packages)
        is_misplaced = (
            (len(parts) > 1 and _nearest(parts[0], names))
            or (_TOML.search(path.name) and self._is_named_as_a_document(path.name))
            or _PATCH_SUFFIX.search(path.name)
        )
        if not is_misplaced:
            return None
        return (
            "only the folders recipes/ and patches/ of an overlay are read. Move a patch to "
            "patches/PACKAGE/, a recipe to recipes/, and a stack to recipes/stacks/."
        )

    def _is_named_as_a_document(self, name: str) -> bool:
        stem = _TOML.split(name)[0]
        known = (*self.packages, *(stack.name for stack in self.stacks), Path(PINS_FILE).stem)
        return bool(_RELEASE.fullmatch(name) or _nearest(stem, known))

    @property
    def _choices(self) -> str:
        return f"where PACKAGE is one of {', '.join(sorted(self.packages))}"

    @property
    def _stack_files(self) -> str:
        return " or ".join(f"recipes/stacks/{stack.name}.toml" for stack in self.stacks)

    def _no_such_package(self, name: str, rename: str) -> str:
        if near := _nearest(name, self.packages) or _nearest(name.rsplit("-", 1)[0], self.packages):
            return f"no stack has a package named {name}. {rename} if you mean {near}."
        return (
            f"no stack has a package named {name}. Add it under [packages] in {self._stack_files}, "
            f"or name one of {', '.join(sorted(self.packages))}."
        )

    def _no_such_version(self, package: str, version: str) -> str:
        built = " and ".join(self._versions(package))
        return f"it is for {package} {version}, and the stacks build only {built}."


def _dropped_changes(project: Project, overlay: Path, recipe: Recipe) -> Iterator[tuple[Path, str]]:
    """Find the overlay's patches and plain files that are read, but would not reach the wheel."""
    name, folder = recipe.name, overlay / "patches" / recipe.name
    site, series = load_series(folder), load_series(folder / recipe.version)
    # `patch rebase` copies a built-in series into the overlay, and that serves the source too.
    versions = (project.root / "patches" / name).glob("[0-9]*") if series else ()
    built_in = {unnumbered(patch.name) for version in versions for patch in load_series(version)}
    own = [patch for patch in series if unnumbered(patch.name) not in built_in]
    for patch in own:
        if isinstance(patch, PlainFile) and (folder / patch.name).is_file():
            yield patch.path, f"{folder / patch.name} replaces it. Keep only one of the two."
    if not recipe.source and (own or site):
        yield from _not_in_wheel(project.recipe(name, recipe.version), (*own, *site))


def _left_behind(overlay: Path, recipe: Recipe, files: Iterable[Path]) -> dict[Path, str]:
    """Find changes to a version that the recipe replaces, which another stack would excuse."""
    name, in_overlay = recipe.name, {path: path.relative_to(overlay) for path in files}

    def changes_to(version: str) -> list[Path]:
        places = (f"patches/{name}/{version}", f"recipes/{name}-{version}.toml")
        return [
            path
            for path, inner in in_overlay.items()
            if any(map(inner.is_relative_to, (*places, checks_path(name, version))))
            and not _is_a_note(path, inner.parts)
        ]

    return {
        path: (
            f"it is for {name} {old}, and this stack now builds {recipe.version}. Name {old} under "
            f"[packages] in recipes/stacks/, or move the change to patches/{name}/ or "
            f"recipes/{name}.toml, which are for every version. If it is only for another stack, "
            f"put `replaces = []` into recipes/{name}.toml."
        )
        for old in recipe.replaces
        if not changes_to(recipe.version)
        for path in changes_to(old)
    }


def _not_in_wheel(written: Recipe, patches: Iterable[Patch]) -> Iterator[tuple[Path, str]]:
    """Find the changes that the publisher's wheel has no place for, by `build.installs`."""
    name, installs = written.name, written.build.installs
    for patch in patches if installs else ():
        paths = {path for change in patch.changes for path in (change.old, change.new) if path}
        outside = {path for path in paths if not path.startswith(tuple(f"{s}/" for s in installs))}
        if outside != paths:  # the tests and documents that come with a fix are in no wheel
            outside = {path for path in outside if not _NOT_INSTALLED.search(path)}
        if outside:
            places = ", ".join(f"{source}/ for {wheel}/" for source, wheel in installs.items())
            yield (
                patch.path,
                f"{name} is repackaged from its publisher's wheel, which has no place for "
                f"{min(outside)}. Write paths as the source has them ({places}), or compile the "
                f"source with --from-source {name}.",
            )
