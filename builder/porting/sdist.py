"""Reads from an sdist what its recipe must say. None of its code is run."""

import ast
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement

from builder.errors import InputError
from builder.patch.layers import Layer
from builder.project.pins import TOP_FOLDER

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu")
_NATIVE = (*_COMPILED, ".cuh", ".h", ".hpp")
_SEARCHED_BYTES = 1 << 20
_NOT_BUILT = re.compile(r"(^|/)(tests?|examples?|benchmarks?|docs?)/")
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)
_IMPORTS_TRITON = re.compile(rb"^[ \t]*(import|from) triton\b", re.MULTILINE)
_DOWNLOADS = re.compile(r"urlretrieve|urlopen|requests\.get")
# An environment variable whose name ends so, and the value that it is compared with.
_SWITCH = r"""["']([A-Z0-9_]*{})["'][^)\n]*\)(?:\s*==\s*["'](\w+)["'])?"""
_VENDORED = re.compile(r"(?:^|/)(?:third[_-]?party|3rdparty|externals?|vendor)/[^/]+(?=/)", re.I)
_LICENCE = re.compile(r"(LICEN[CS]E|COPYING)[^/]*$", re.IGNORECASE)
_BORROWED = re.compile(r"(?:adapted|copied|taken|modified|derived) from:? +(https?://\S+)", re.I)


@dataclass(frozen=True)
class Sdist:
    path: Path
    names: tuple[str, ...]
    texts: dict[str, str]  # of the build's own files, and of the C, C++ and CUDA sources
    imports_triton: bool

    @classmethod
    def read(cls, path: Path) -> "Sdist":
        names, texts, imports_triton = [], {}, False
        for member in Layer(path, TOP_FOLDER).members():
            name = member.name
            names.append(name)
            is_native = name.endswith(_NATIVE) and not _NOT_BUILT.search(name)
            if is_native or name in ("setup.py", "pyproject.toml"):
                texts[name] = member.read()[:_SEARCHED_BYTES].decode("utf-8-sig", errors="replace")
            elif name.endswith(".py") and not (imports_triton or _NOT_BUILT.search(name)):
                imports_triton = bool(_IMPORTS_TRITON.search(member.read()[:_SEARCHED_BYTES]))
        return cls(path, tuple(names), texts, imports_triton)

    @property
    def setup(self) -> str:
        return self.texts.get("setup.py", "")

    @property
    def has_cuda(self) -> bool:
        return any(name.endswith(".cu") for name in self.texts)

    @property
    def lacks_its_kernels(self) -> bool:
        has_any = any(name.endswith(".cu") for name in self.names)
        return not has_any and bool(re.search(r"""\w\.cu["']""", self.setup))

    @property
    def serves_every_python(self) -> bool:
        if re.search(r"""py_limited_api["']?\s*[=:]\s*(True|["']cp)""", self.setup):
            return True
        return not any(name.endswith((*_COMPILED, ".pyx", ".rs")) for name in self.names)

    @cached_property
    def includes(self) -> set[str]:
        return {header for text in self.texts.values() for header in _INCLUDE.findall(text)}

    def build_requirements(self) -> list[Requirement]:
        try:
            system = tomllib.loads(self.texts.get("pyproject.toml", "")).get("build-system", {})
            return list(map(Requirement, [*system.get("requires", ()), *self._setup_requires()]))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{self.path.name}: its build requirements cannot be read: {error}",
                "Choose another release, or write its recipe as docs/recipes.md describes.",
            ) from None

    def _setup_requires(self) -> Iterator[str]:
        try:
            nodes = list(ast.walk(ast.parse(self.setup)))
        except SyntaxError:  # for a newer Python than this one
            return
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg == "setup_requires":
                for item in getattr(node.value, "elts", ()):
                    if isinstance(item, ast.Constant) and isinstance(item.value, str):
                        yield item.value

    @property
    def downloads_a_wheel(self) -> bool:
        return ".whl" in self.setup and bool(_DOWNLOADS.search(self.setup))

    @property
    def force_build(self) -> dict[str, str]:
        """The variables that tell setup.py to compile, and not to download a wheel."""
        return self._switches("FORCE_BUILD")

    @property
    def force_cuda(self) -> dict[str, str]:
        """The variables that tell setup.py to compile the kernels although it sees no GPU."""
        return self._switches("FORCE_CUDA") if self.has_cuda else {}

    def _switches(self, ending: str) -> dict[str, str]:
        found = re.findall(_SWITCH.format(ending), self.setup)
        return {name: value or "1" for name, value in found}

    def other_projects(self) -> dict[str, str | None]:
        """Find the folders of native code from other projects, with the licence file of each."""
        licences = {
            str(PurePosixPath(name).parent): name
            for name in sorted(self.names, reverse=True)
            if "/" in name and _LICENCE.fullmatch(PurePosixPath(name).name)
        }
        vendored = {n[: match.end()] for n in self.texts if (match := _VENDORED.search(n))}
        licensed = {f for f in licences if any(name.startswith(f"{f}/") for name in self.texts)}
        return {folder: licences.get(folder) for folder in sorted(vendored | licensed)}

    def borrowed_code(self) -> dict[str, str]:
        """Find the sources that say where they were copied from, with that address."""
        folders = tuple(f"{folder}/" for folder in self.other_projects())
        own = (name for name in self.texts if name.endswith(_NATIVE))
        matches = ((n, _BORROWED.search(self.texts[n])) for n in own if not n.startswith(folders))
        return {name: match[1] for name, match in matches if match}
