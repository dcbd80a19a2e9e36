"""Follows the import statements of a wheel's Python files, as Windows would run them."""

import ast
import re
import warnings
from collections.abc import Iterator

from builder.audit.wheel import AuditedWheel
from builder.portability.guards import Place, Reach
from builder.portability.posix import ATTRIBUTES

MAX_SOURCE_BYTES = 16 << 20
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


def module_name(file: str) -> str:
    """Return `a.b` for a/b.py, a/b/__init__.py or a/b.cp311-win_amd64.pyd."""
    return re.sub(r"(/__init__)?\.[^/]*$", "", file).replace("/", ".")


def loaded_on_import(wheel: AuditedWheel) -> set[str]:
    """Find the files that run when a top-level package or an entry point is imported."""
    files = {module_name(name): name for name in _sources(wheel)}
    entry_points = (wheel.info("entry_points.txt") or b"").decode(errors="replace")
    queue = [module for module in files if "." not in module]
    queue += re.findall(r"=\s*([\w.]{1,999})", entry_points)
    loaded: set[str] = set()
    for module in queue:
        if "." in module:
            queue.append(module.rpartition(".")[0])
        if (name := files.get(module)) and name not in loaded:
            loaded.add(name)
            queue += [
                imported
                for imported, place in _imports(wheel, name)
                if place.on_import and not place.catches(*_IMPORT_ERRORS)
            ]
    return loaded


def places_that_import(wheel: AuditedWheel, binary: str) -> list[Place]:
    """Find the wheel's import statements that name this extension module."""
    module = module_name(binary)
    word = module.rpartition(".")[2].encode()
    return [
        place
        for name in _sources(wheel)
        if word in wheel.installed[name]
        for imported, place in _imports(wheel, name)
        if module in (imported, imported.rpartition(".")[0])
    ]


def is_optional_module(wheel: AuditedWheel, binary: str) -> bool:
    """Say whether the wheel imports this extension module, always catching ImportError."""
    places = places_that_import(wheel, binary)
    # A module whose DLL is missing raises a plain ImportError.
    return bool(places) and all(place.catches("ImportError") for place in places)


def _sources(wheel: AuditedWheel) -> list[str]:
    files = wheel.installed
    return [name for name in files if name.endswith(".py") and files.size(name) <= MAX_SOURCE_BYTES]


def _imports(wheel: AuditedWheel, file: str) -> Iterator[tuple[str, Place]]:
    """Yield each dotted name that the file imports, and where, if the file compiles."""
    package = file.split("/")[:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(wheel.installed[file])
        for node, place in Reach(ATTRIBUTES).walk(tree, Place()):
            if isinstance(node, ast.Import):
                yield from ((alias.name, place) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else []
                module = [*base, *filter(None, [node.module])]
                yield from ((".".join([*module, alias.name]), place) for alias in node.names)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
