"""Reads a bundle's list of files, hashes those files, and deletes only what such a list names."""

import base64
import contextlib
import csv
import functools
import hashlib
import itertools
import os
import posixpath
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from .bundle_layout import BUNDLE_DESCRIPTION, LOCK, STARTER, Refusal

MAX_PATH = 259
MAX_LIST_BYTES = 64 << 20
ID_LENGTH = 12
BYTECODE = "__pycache__"
_SHOWN = 5
_BATCH = 32  # files for each task of a thread, since a task costs more than a small file
_SLOT = re.compile(rf"[0-9a-f]{{{ID_LENGTH}}}-.+")
_T = TypeVar("_T")


def parse_file_list(text: str) -> dict[str, str]:
    """Read the hash of each path, from lines in the format of sha256sum."""
    return {path: digest for digest, path in re.findall(r"(?m)^([0-9a-f]{64})  ([^\r\n]+)", text)}


def parse_record(text: str) -> dict[str, str]:
    """Read the hash of each path that has one, from an installed package's RECORD."""
    return {
        row[0]: base64.urlsafe_b64decode(row[1].removeprefix("sha256=") + "==").hex()
        for row in csv.reader(text.splitlines())
        if len(row) == 3 and re.fullmatch(r"sha256=[\w-]{43}=?", row[1])
    }


def format_file_list(hashes: Mapping[str, str]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(hashes.items())).encode()


def read_limited(path: Path) -> bytes:
    """Read a list or a description, unless it is far too large to be one."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise Refusal(f"{path.name} is larger than the limit of {MAX_LIST_BYTES >> 20} MiB.")
    return path.read_bytes()


def read_file_list(path: Path) -> Mapping[str, str]:
    """Read a list of files, and refuse it if a name would lead out of the bundle's folder."""
    hashes, stray = _parsed(read_limited(path))
    if stray is not None:
        raise Refusal(f"{path.name} names {stray!r}, which is not a file of a bundle.")
    return hashes


@functools.lru_cache(maxsize=2)  # each step of a switch reads the old list or the new one
def _parsed(content: bytes) -> tuple[Mapping[str, str], str | None]:
    """Give a list's hashes, and its first name that would lead out of the folder."""
    hashes = parse_file_list(content.decode(errors="replace"))
    if stays_inside("/".join(hashes)):  # which judges every part of every name
        return hashes, None
    return hashes, next((name for name in hashes if not stays_inside(name)), None)


def stays_inside(name: str) -> bool:
    """Tell whether a name, with / between its parts, is relative and never leads upwards."""
    return not (any(mark in name for mark in "\\:\0") or re.search(r"/[. ]*(/|$)", f"/{name}"))


def is_launcher(name: str) -> bool:
    return "/" not in name and name.endswith(".exe")


def starts_the_bundle(name: str) -> bool:
    """Tell whether a file is needed before a switch can begin."""
    return is_launcher(name) or name == LOCK or name.startswith(STARTER)


def list_hash(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256(format_file_list(hashes)).hexdigest()


def content_id(hashes: Mapping[str, str]) -> str:
    """Give a bundle's id. It covers every listed file but the one in which it is written."""
    return list_hash({n: h for n, h in hashes.items() if n != BUNDLE_DESCRIPTION})[:ID_LENGTH]


def slot(name: str) -> str:
    """Name a file for the time that it is out of its place, with no folders and a short path."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{digest[:ID_LENGTH]}-{name.rpartition('/')[2][-40:]}"


def is_slot(name: str) -> bool:
    return bool(_SLOT.fullmatch(name))


def path_in(root: Path, name: str) -> str:
    """Give `root / name` as text. For thousands of files, pathlib takes longer than the disk."""
    return _with_separator(root) + name.replace("/", os.sep)


@functools.cache
def _with_separator(root: Path) -> str:
    return os.path.join(root, "")  # the root of a drive has one already


def hash_file(path: Path | str) -> str | None:
    """Hash a file. Gives None if there is no such file, and "" if it cannot be read."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                digest.update(chunk)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""
    return digest.hexdigest()


def _on_threads(work: Callable[[Path | str], _T], files: Sequence[Path | str]) -> list[_T]:
    batches = (files[start : start + _BATCH] for start in range(0, len(files), _BATCH))
    with ThreadPoolExecutor(4) as pool:  # a virus scanner delays the opening of every file
        done = pool.map(lambda batch: list(map(work, batch)), batches)
        return list(itertools.chain.from_iterable(done))


def hash_files(paths: Mapping[str, Path | str]) -> dict[str, str | None]:
    return dict(zip(paths, _on_threads(hash_file, list(paths.values())), strict=True))


def flush_files(paths: Iterable[str]) -> None:
    """Make sure that these files are on the disk."""

    def flush(path: Path | str) -> None:
        make_writable(path)
        with open(path, "r+b", buffering=0) as stream:
            os.fsync(stream.fileno())

    _on_threads(flush, list(paths))


def files_below(root: Path, folder: str) -> Iterator[str]:
    """Name the files in a folder of the bundle, without Python's bytecode."""
    top = str(root / folder)
    for parent, subfolders, names in os.walk(top):
        subfolders[:] = sorted(set(subfolders) - {BYTECODE})
        inside = folder + parent.removeprefix(top).replace(os.sep, "/")
        yield from (f"{inside}/{name}" for name in sorted(names))


def folders_of(names: Iterable[str]) -> set[str]:
    """Name every folder that holds one of these, at any depth."""
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


def some(names: Collection[str]) -> str:
    """List a few names, and count the rest."""
    rest = len(names) - _SHOWN
    return ", ".join(sorted(names)[:_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def make_writable(path: Path | str) -> None:
    """Clear the read-only attribute, which a copy from a disc or a share can have."""
    if not (mode := os.stat(path).st_mode) & stat.S_IWRITE:
        os.chmod(path, mode | stat.S_IWRITE)


def delete(path: Path | str) -> None:
    with contextlib.suppress(FileNotFoundError):
        make_writable(path)
        os.unlink(path)


def delete_unchanged(root: Path, hashes: Mapping[str, str]) -> None:
    """Delete the files that still have these hashes. A file that has changed is its owner's."""
    found = hash_files({name: path_in(root, name) for name in hashes})
    unchanged = [name for name in hashes if found[name] == hashes[name]]
    for name in unchanged:
        delete(path_in(root, name))
    tidy_after(root, unchanged)


def tidy_after(root: Path, names: Iterable[str]) -> None:
    """Delete the bytecode of files that have gone, and the folders that this leaves empty.

    An empty folder could still be imported, as a namespace package.
    """
    stems: dict[str, set[str]] = {}
    for folder, _, name in (name.rpartition("/") for name in names):
        stems.setdefault(folder, set()).add(posixpath.splitext(name)[0])
    for folder, gone in stems.items():
        with contextlib.suppress(OSError):
            bytecode = os.path.join(path_in(root, folder), BYTECODE)
            for cached in os.listdir(bytecode):
                if cached.endswith(".pyc") and cached.rpartition(".cpython-")[0] in gone:
                    delete(os.path.join(bytecode, cached))
            os.rmdir(bytecode)
    folders = {*stems, *folders_of(stems)} - {""}
    for folder in sorted(folders, reverse=True):  # a folder comes after what is in it
        if not _is_link(path := path_in(root, folder)):
            with contextlib.suppress(OSError):
                os.rmdir(path)


def _is_link(path: str) -> bool:
    """Tell whether this is a symbolic link or a junction, which Windows' rmdir would remove."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    if sys.platform == "win32":
        return bool(status.st_reparse_tag)
    return stat.S_ISLNK(status.st_mode)
