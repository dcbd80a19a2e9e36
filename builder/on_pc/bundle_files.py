"""Reads a bundle's list of files, hashes those files, and deletes only what such a list names."""

import base64
import contextlib
import csv
import hashlib
import itertools
import os
import posixpath
import re
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .bundle_layout import BUNDLE_DESCRIPTION, LOCK, STARTER, Refusal

MAX_PATH = 259
MAX_LIST_BYTES = 64 << 20
ID_LENGTH = 12
BYTECODE = "__pycache__"
_SHOWN = 5
_BATCH = 32  # files for each task of a thread, since a task costs more than a small file
_SLOT = re.compile(rf"[0-9a-f]{{{ID_LENGTH}}}-.+")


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


def read_file_list(path: Path) -> dict[str, str]:
    """Read a list of files, and refuse it if a name would lead out of the bundle's folder."""
    hashes = parse_file_list(read_limited(path).decode(errors="replace"))
    if hashes and not stays_inside("/".join(hashes)):  # which judges every part of every name
        name = next(name for name in hashes if not stays_inside(name))
        raise Refusal(f"{path.name} names {name!r}, which is not a file of a bundle.")
    return hashes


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


def hash_file(path: Path) -> str | None:
    """Hash a file. Gives None if there is no such file, and "" if it cannot be read."""
    digest = hashlib.sha256()
    try:
        with path.open("rb", buffering=0) as stream:
            while chunk := stream.read(1 << 18):
                digest.update(chunk)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""
    return digest.hexdigest()


def hash_files(paths: Mapping[str, Path]) -> dict[str, str | None]:
    files = list(paths.values())
    batches = (files[start : start + _BATCH] for start in range(0, len(files), _BATCH))
    with ThreadPoolExecutor(4) as pool:  # a virus scanner delays the opening of every file
        hashed = pool.map(lambda batch: list(map(hash_file, batch)), batches)
        return dict(zip(paths, itertools.chain.from_iterable(hashed), strict=True))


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


def make_writable(path: Path) -> None:
    """Clear the read-only attribute, which a copy from a disc or a share can have."""
    if not (mode := path.stat().st_mode) & stat.S_IWRITE:
        path.chmod(mode | stat.S_IWRITE)


def delete(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        make_writable(path)
        path.unlink()


def delete_unchanged(root: Path, hashes: Mapping[str, str]) -> None:
    """Delete the files that still have these hashes. A file that has changed is its owner's."""
    found = hash_files({name: root / name for name in hashes})
    unchanged = [name for name in hashes if found[name] == hashes[name]]
    for name in unchanged:
        delete(root / name)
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
            for cached in list((root / folder / BYTECODE).iterdir()):
                if cached.suffix == ".pyc" and cached.name.rpartition(".cpython-")[0] in gone:
                    delete(cached)
            (root / folder / BYTECODE).rmdir()
    folders = {*stems, *folders_of(stems)} - {""}
    for folder in sorted(folders, reverse=True):  # a folder comes after what is in it
        if not _is_link(root / folder):
            with contextlib.suppress(OSError):
                (root / folder).rmdir()


def _is_link(path: Path) -> bool:
    """Tell whether this is a symbolic link or a junction, which Windows' rmdir would remove."""
    try:
        status = path.lstat()
    except OSError:
        return False
    if sys.platform == "win32":
        return bool(status.st_reparse_tag)
    return stat.S_ISLNK(status.st_mode)
