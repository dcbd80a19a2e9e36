"""Finds and loads the stacks, recipes and patch series of a project, and of its overlay."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from builder.errors import InputError
from builder.formats.documents import M, read_toml, validate
from builder.formats.patches import (
    Patch,
    PlainFile,
    load_series,
    with_replacements,
)
from builder.project.catalogue import CATALOGUE, Catalogue
from builder.project.checks_file import checks_path
from builder.project.overlay import merged
from builder.project.recipe import Recipe, Times
from builder.project.recorded_pins import PINS_FILE, read_recorded_pins, with_pins
from builder.project.stack import Interpreter, Stack

_PACKAGE = Path(__file__).parent.parent
_ADVICE = "Correct the file. docs/recipes.md lists every key."


def builtin_root() -> Path:
    """Find winbuild's own recipes: inside its wheel, or beside it in a checkout."""
    return _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent


@dataclass(frozen=True)
class Project:
    root: Path
    home: Path | None = None
    overlay: Path | None = None  # a site's own recipes/ and patches/, laid over those of `root`

    @property
    def is_installed(self) -> bool:
        return self.root.is_relative_to(_PACKAGE)

    @property
    def ledger(self) -> Path:
        """The pins.toml that `winbuild pin` writes: never inside an installed winbuild."""
        if self.overlay:
            return self.overlay / "recipes" / PINS_FILE
        return (self.home if self.is_installed and self.home else self.root / "recipes") / PINS_FILE

    def stacks(self) -> dict[str, Path]:
        """Find the stack files, by CUDA version."""
        folder = self.root / "recipes" / "stacks"
        found = {
            f"{match[1]}.{match[2]}": path
            for layer in self._layers("recipes/stacks")
            for path in sorted(layer.glob("*.toml"))
            if (match := re.fullmatch(r"cu([0-9]+)([0-9])", path.stem))
        }
        if not found:
            raise InputError(
                f"{folder}: no stack files such as cu130.toml",
                "--project must name a folder that holds recipes/ and patches/.",
            )
        return found

    def stack(self, cuda: str) -> Stack:
        """Load the stack for `13.0`, also spelled `13.0.2`, `cu130`, `130` or `13`."""
        stacks = self.stacks()
        wanted = cuda.strip().lower().removeprefix("cuda").removeprefix("cu")
        wanted = re.sub(r"^([0-9]+\.[0-9])\.[0-9]+$", r"\1", wanted)
        matches = [v for v in stacks if wanted in (v, v.replace(".", ""), v.split(".")[0])]
        if len(matches) != 1:
            raise InputError(f"no stack for CUDA {cuda}", f"Supported: {', '.join(stacks)}.")
        path = stacks[matches[0]]
        layers = self._layers(f"recipes/stacks/{path.name}")
        stack = _load(Stack, layers)
        # An overlay's version of an optional package still counts once that is built by default.
        site = read_toml(layers[-1])
        named = site.get("optional_packages", {}).keys() - site.get("packages", {}).keys()
        moved = {name: stack.optional_packages[name] for name in named & stack.packages.keys()}
        stack = stack.model_copy(update={"packages": stack.packages | moved})
        if stack.cuda != matches[0]:
            raise InputError(f"{path}: says CUDA {stack.cuda}", f"Name it {stack.name}.toml.")
        return stack

    def stack_advice(self, architecture: str) -> str:
        """Say which --cuda supports this GPU architecture, or nothing if none does."""
        stacks = (self.stack(cuda) for cuda in self.stacks())
        able = [s.cuda for s in stacks if architecture in s.architectures.supported]
        return f"{architecture} needs --cuda {' or '.join(able)}." if able else ""

    def recipe_file(self, name: str, version: str) -> Path:
        return self._find(f"recipes/{name}-{version}.toml")

    def recipe_layers(self, name: str, version: str) -> list[Path]:
        """List the files of a recipe and of its checks. Each is laid over those before it."""
        first, *site = self._layers(f"recipes/{name}-{version}.toml")
        checks = checks_path(name, version)
        built_in = [self.root / checks] if (self.root / checks).exists() else []
        # The overlay's recipes/<name>.toml has no version, so it still applies after an upgrade.
        changes = self._in_overlay(f"recipes/{name}.toml")
        return [first, *built_in, *site, *self._in_overlay(checks), *changes]

    def checks_file(self, name: str, version: str) -> Path:
        """Find the file that declares a package's checks, which may be its recipe."""
        path = self._find(checks_path(name, version))
        return path if path.exists() else self.recipe_file(name, version)

    def recipe(self, name: str, version: str) -> Recipe:
        path = self.recipe_file(name, version)
        recipe = _load(Recipe, self.recipe_layers(name, version))
        if (recipe.name, recipe.version) != (name, version):
            raise InputError(
                f"{path}: describes {recipe.name} {recipe.version}",
                "Make name and version agree with the file's name.",
            )
        return self.with_ledger(recipe)

    def with_ledger(self, recipe: Recipe) -> Recipe:
        """Fill in the hashes and commits that `winbuild pin` recorded."""
        files = (Project(self.root, self.home).ledger, *self._layers(f"recipes/{PINS_FILE}"))
        entries = {key: pin for file in files for key, pin in read_recorded_pins(file).items()}
        return with_pins(recipe, entries)

    def times_file(self, name: str, version: str) -> Path:
        return self._find(f"recipes/times/{name}-{version}.toml")

    def times(self, recipe: Recipe) -> Times:
        path = self.times_file(recipe.name, recipe.version)
        return _load(Times, [path]) if path.exists() else Times()

    def interpreter(self, python: str) -> Interpreter:
        return _load(Interpreter, [self._find(f"recipes/python/{python}.toml")])

    def catalogue(self) -> Catalogue:
        paths = [path for path in self._layers(f"recipes/{CATALOGUE}") if path.exists()]
        advice = "Correct the file. docs/licences.md lists every key."
        return _load(Catalogue, paths, advice) if paths else Catalogue()

    def series(self, folder: str | None) -> tuple[Patch, ...]:
        """Load patches/`folder`, plain files first. The overlay's replace those of their name."""
        layers = self._layers(f"patches/{folder}") if folder else []
        patches = {patch.name: patch for layer in layers for patch in self._patches(layer)}
        files = [patch for patch in patches.values() if isinstance(patch, PlainFile)]
        others = (patch for patch in patches.values() if not isinstance(patch, PlainFile))
        return (*files, *sorted(others, key=lambda patch: patch.name))

    def patches_of(self, name: str, version: str) -> tuple[Patch, ...]:
        """Load all that changes one version of a package, in the order in which it applies."""
        series = self.series(f"{name}/{version}")
        return with_replacements((*self.shared_files(name), *series, *self.site_patches(name)))

    def shared_files(self, name: str) -> tuple[PlainFile, ...]:
        """Load the plain files that every version of a package gets, before its own series."""
        found = load_series(self.root / "patches" / name)
        for patch in found:
            if not isinstance(patch, PlainFile) and self.overlay != self.root:
                raise InputError(
                    f"{patch.path}: is in no version's folder, so it would not be applied",
                    "Move it into one. Only an overlay has patches for every version.",
                )
        return tuple(patch for patch in found if isinstance(patch, PlainFile))

    def site_patches(self, name: str) -> tuple[Patch, ...]:
        """Load the overlay's patches for every version of a package. They follow its series."""
        folders = self._in_overlay(f"patches/{name}")
        return tuple(patch for folder in folders for patch in self._patches(folder))

    def _patches(self, folder: Path) -> tuple[Patch, ...]:
        """Load one folder. The overlay's patches may have offsets, as an upgrade moves lines."""
        is_ours = folder.is_relative_to(self.root / "patches")
        return tuple(replace(patch, allows_offsets=not is_ours) for patch in load_series(folder))

    def script(self, relative: str) -> Path:
        """Find a check's script or added tests, also by a path that checks/moved.toml lists."""
        table = self.root / "recipes/checks/moved.toml"
        moves = read_toml(table) if table.exists() else {}
        current = moves.get(relative, relative)
        earlier = (old for old, new in moves.items() if new == current)
        names = [f"recipes/{name}" for name in (relative, current, *earlier)]
        in_overlay = (path for name in names for path in self._in_overlay(name))
        return next(in_overlay, self.root / "recipes" / current)

    def _in_overlay(self, relative: str) -> list[Path]:
        path = self.overlay / relative if self.overlay else None
        return [path] if path and path.exists() else []

    def _layers(self, relative: str) -> list[Path]:
        """List the built-in path, then the overlay's. If neither exists, list only the first."""
        builtin, site = self.root / relative, self._in_overlay(relative)
        return site if site and not builtin.exists() else [builtin, *site]

    def _find(self, relative: str) -> Path:
        return self._layers(relative)[-1]


def _load(model: type[M], paths: Sequence[Path], advice: str = _ADVICE) -> M:
    """Load files, each laid over those before it. An error names the file that brought it in."""
    document: dict[str, Any] = {}
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: no such file", "Add it, or correct the stack that names it.")
        document = merged(document, read_toml(path))
        loaded = validate(model, document, path, advice)
    return loaded
