# SPDX-License-Identifier: Apache-2.0
"""Removes damaged entries from the caches of compiled code, so that they are made again.

NTFS records a file's name and size before its content. After a power cut, a file that was just
written is empty, or has zero bytes from some point on.
"""

import contextlib
import json
import logging
import os
import shutil
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from .import_hooks import after_import

logger = logging.getLogger(__name__)

_JSON = (".json", ".best_config")
_TEXT = (".py", ".ptx", ".llir", ".ttir", ".ttgir", ".source")
_MAY_BE_EMPTY = (".lock", ".log", ".txt")
_PAGE = 4096
_CHECKED = "checked"
_MORE_MODELS = "torch_aot_compile"
# Longer than Windows keeps a write in memory, so what was checked there is checked again on disk.
_RECENT_S = 300
# Another program may still be writing a file this new. No PC is back from a power cut so soon.
_SETTLED_S = 5


def _is_whole_cubin(content: bytes) -> bool:
    """Whether the tables of sections and segments, which end the file, are there."""
    if not content.startswith(b"\x7fELF") or len(content) < 64:
        return False
    segments_at, sections_at = struct.unpack_from("<QQ", content, 32)
    segment_size, segments, section_size, sections = struct.unpack_from("<4H", content, 54)
    end = max(segments_at + segment_size * segments, sections_at + section_size * sections)
    return end <= len(content) and any(content[-64:])


def is_damaged(path: Path) -> bool:
    """Whether a cached file is one that no compiler would have written."""
    with path.open("rb") as file:
        if path.suffix in _JSON:
            try:
                json.load(file)
            except ValueError:
                return True
            return False
        if path.suffix in _TEXT:
            return not (content := file.read()) or b"\0" in content
        if path.suffix == ".cubin":
            return not _is_whole_cubin(file.read())
        if not (head := file.read(_PAGE)):
            return path.suffix not in _MAY_BE_EMPTY and path.name != "lock"
        file.seek(-len(head), os.SEEK_END)
        is_no_dll = path.suffix == ".pyd" and not head.startswith(b"MZ")
        return is_no_dll or not any(head) or not any(file.read())


def _discard_if_damaged(name: str) -> bool:
    path = Path(name)
    with contextlib.suppress(OSError):
        if is_damaged(path):
            logger.warning("The cached file %s is damaged, so it is compiled again.", path)
            path.unlink()
            return True
    return False


def _check_reads_of_triton(module: ModuleType) -> None:
    manager = module.FileCacheManager
    get_file, get_group = manager.get_file, manager.get_group

    def get_whole_file(self: Any, filename: str) -> Any:
        path = get_file(self, filename)
        # The folder of overrides, which has no lock, holds the user's own files.
        return None if path and self.lock_path and _discard_if_damaged(path) else path

    def get_whole_group(self: Any, filename: str) -> Any:
        if not self.get_file(f"__grp__{filename}"):
            return None
        group = get_group(self, filename) or {}
        discarded = [path for path in group.values() if _discard_if_damaged(path)]
        # Triton 3.1 leaves the files that are missing out of the group.
        has_binary = any(name.endswith((".cubin", ".hsaco")) for name in group)
        return group if has_binary and not discarded else None

    manager.get_file, manager.get_group = get_whole_file, get_whole_group


def remake_damaged_triton_kernels() -> None:
    """Make Triton treat a damaged kernel, launcher or tuning result as one that it lacks."""
    after_import("triton.runtime.cache", _check_reads_of_triton)


def _files_written_after(folder: str | Path, moment: float) -> Iterator[Path]:
    # On Windows a listing includes the times, so this opens no file.
    for entry in list(os.scandir(folder)):
        if entry.name.startswith("tmp.") or entry.name.endswith(".tmp"):
            continue  # nothing reads it before it gets its real name
        if entry.is_dir(follow_symlinks=False):
            yield from _files_written_after(entry.path, moment)
        elif entry.stat().st_mtime >= moment:
            yield Path(entry.path)


def _was_left_damaged(path: Path) -> bool:
    return is_damaged(path) and abs(time.time() - path.stat().st_mtime) > _SETTLED_S


def remove_damaged_folders(cache: Path) -> None:
    """Remove each folder of a cache of torch.compile that has a damaged file.

    The files in a folder refer to each other. Only those that are new since the last call are read.
    Other servers, and other programs that use torch, may be filling the same cache meanwhile.
    """
    stamp, now = cache / _CHECKED, time.time()
    with contextlib.suppress(OSError):
        checked_until = stamp.stat().st_mtime if stamp.exists() else 0
        folders = [*cache.iterdir(), *cache.glob(f"{_MORE_MODELS}/*")]
        for folder in (path for path in folders if path.is_dir() and path.name != _MORE_MODELS):
            new_files = _files_written_after(folder, checked_until)
            if damaged := next(filter(_was_left_damaged, new_files), None):
                logger.warning("The cached file %s is damaged, so it is compiled again.", damaged)
                shutil.rmtree(folder)
        stamp.touch()
        os.utime(stamp, (now, now - _RECENT_S))
