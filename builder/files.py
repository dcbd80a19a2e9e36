"""Hashing, and file writes that a crash cannot leave half done."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from builder.errors import LONG_PATH_PREFIX

T = TypeVar("T")
PATIENCE_SECONDS = 20.0
# Access denied, sharing violation, lock violation, folder not empty, file is mapped.
_HELD = frozenset({5, 32, 33, 145, 1224})


def patiently(action: Callable[[], T]) -> T:
    """Retry while Windows says that a file is in use: a virus scanner opens every new one."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.01
    while True:
        try:
            return action()
        except OSError as error:
            # open() goes through the C runtime, which reports all of them as EACCES.
            held = getattr(error, "winerror", None) in _HELD or isinstance(error, PermissionError)
            if not (held and os.name == "nt") or time.monotonic() > deadline:
                raise
            time.sleep(pause := min(pause * 2, 1))


def any_length(path: Path) -> Path:
    """`path` in the form that Windows takes past 260 characters, whatever its settings."""
    if sys.platform == "win32" and not str(path).startswith(LONG_PATH_PREFIX):
        full = os.path.abspath(path)  # noqa: PTH100 (the prefix switches off all normalising)
        return Path(LONG_PATH_PREFIX + ("UNC" + full[1:] if full.startswith("\\\\") else full))
    return path


def move(source: Path, target: Path) -> None:
    patiently(lambda: source.replace(target))


def sha256_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(*values: object) -> str:
    """A stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        move(temporary, path)
    finally:
        remove(temporary)


def holds(path: Path, data: bytes) -> bool:
    """Whether `path` is a file with exactly this content."""
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def write_file(path: Path, content: str | bytes) -> None:
    """Write atomically. A file that already has this content keeps its time."""
    data = content.encode() if isinstance(content, str) else content
    if not holds(path, data):
        with replacing(path) as temporary:
            temporary.write_bytes(data)


def remove(path: Path) -> None:
    """Delete a file or a tree if it exists, read-only files included."""
    patiently(lambda: _remove(any_length(path)))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except PermissionError:
            for child in path.rglob("*"):
                child.chmod(stat.S_IRWXU)
            shutil.rmtree(path)
    else:
        try:
            path.unlink(missing_ok=True)
        except PermissionError:
            path.chmod(stat.S_IRWXU)
            path.unlink()


def once(stamp: Path, key: str, work: Callable[[], object]) -> None:
    """Do `work` unless `stamp` says that it was finished for `key`."""
    if not holds(stamp, key.encode()):
        remove(stamp)
        work()
        write_file(stamp, key)
