"""Changes a bundle from one version to another, so that no start ever sees a mixture.

A switch is a list of renames, which is on the disk before the first of them is done. The files
that go are renamed first, and then those that come. python.exe is the first to go and the last to
come, so nothing can run in between. If the switch is cut off, the next start does the rest. If a
rename fails, the same list is done backwards.
"""

import contextlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from . import bundle_layout as names
from .bundle_files import (
    BYTECODE,
    delete,
    files_below,
    folders_of,
    hash_file,
    hash_files,
    is_launcher,
    is_slot,
    list_hash,
    make_writable,
    path_in,
    read_file_list,
    slot,
    tidy_after,
)
from .bundle_layout import CHECKED, FILE_LIST, NEW_LAUNCHERS, PYTHON, WORK, YOURS, Refusal

RECORD = "record.json"  # in PREVIOUS: how to go back
_JOURNAL = f"{WORK}/journal.json"
_NEW, _OLD = f"{WORK}/new", f"{WORK}/old"
_DESCRIPTIONS = (RECORD, names.UPDATE_DESCRIPTION, names.UPDATE_DESCRIPTION + ".minisig")
_PATIENCE_SECONDS = 5.0  # for a file that a virus scanner has open
_ENDING_SECONDS = 0.5  # for a program that has just been stopped

Move = tuple[str, str]


class Journal(NamedTuple):
    going: Sequence[Move]
    coming: Sequence[Move]


def switch(
    root: Path, staged: str, coming: Mapping[str, str], going: Collection[str], can_go_back: bool
) -> list[str]:
    """Put each file of `coming` in its place, and take away those of `going`.

    `coming` says where each file is now. The caller has checked those in the folder `staged`.
    Returns where the owner's files went that were in the way.
    """
    try:
        journal = _plan(root, staged, coming, going, can_go_back)
        write_durably(root / f"{_JOURNAL}.part", json.dumps(journal).encode())
        (root / f"{_JOURNAL}.part").replace(root / _JOURNAL)
    except OSError as error:
        _end(root)
        raise Refusal(f"{error}. Check the free space, and start again.") from None
    return _finish(root, journal)


def recover(root: Path) -> list[str]:
    """Finish a switch that was cut off. Returns what `switch` does."""
    if (root / _JOURNAL).exists():
        try:
            journal = Journal(*json.loads((root / _JOURNAL).read_bytes()))
        except (ValueError, TypeError):  # by a fault of the disk
            journal = None
        if not (root / PYTHON).exists():
            if not journal:
                raise OSError(f"{_JOURNAL} is damaged. Unpack the whole bundle over this folder.")
            return _finish(root, journal)
        # It had not begun or had ended, or else a whole bundle has been unpacked over it since.
        if not journal or ((root / _NEW).exists() and (root / journal.coming[-1][0]).exists()):
            delete(root / CHECKED)
    _end(root)
    return []


def require_idle(python: Path) -> None:
    """Refuse while any program runs from this python.exe, which Windows then lets nobody write."""
    deadline = time.monotonic() + _ENDING_SECONDS
    make_writable(python)
    while True:
        try:
            return python.open("r+b").close()
        except PermissionError:
            if time.monotonic() > deadline:
                raise Refusal(
                    "a program of this folder is running. Stop them all, and start again."
                ) from None
            time.sleep(0.05)


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def discard(folder: Path) -> None:
    """Delete a waiting update or a previous version, but nothing else that is in its folder."""
    with contextlib.suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name in _DESCRIPTIONS):
            if is_slot(entry.name) and entry.is_dir():  # it was emptied, apart from bytecode
                shutil.rmtree(entry.path)
            elif is_slot(entry.name) or entry.name in _DESCRIPTIONS:
                delete(entry.path)
        folder.rmdir()


def _plan(
    root: Path, staged: str, coming: Mapping[str, str], going: Collection[str], can_go_back: bool
) -> Journal:
    listed = read_file_list(root / FILE_LIST)
    ours = {**listed, **{name: hash_file(root / name) for name in (FILE_LIST, names.SIGNATURE)}}
    (root / WORK).mkdir()
    (root / _OLD).mkdir()
    places, folders = _in_the_way(root, coming, going)
    targets = {name: name for name in coming}
    for name in [name for name in places if is_launcher(name) and name in coming]:
        # It may be running, and then it could be replaced only in two steps.
        targets[name] = places[name] = f"{NEW_LAUNCHERS}/{name}"
        if not (root / places[name]).exists():
            places[name] = f"{WORK}/{slot(name)}"
            write_durably(root / places[name], (root / name).read_bytes())

    found = hash_files({name: path_in(root, place) for name, place in places.items()})
    yours = _free_folder_of_yours(root)
    kept = {
        name: f"{_OLD}/{slot(name)}" if digest and digest == ours.get(name) else f"{yours}/{name}"
        for name, digest in found.items()
    }
    record = {
        "format": 1,
        "for": list_hash(read_file_list(root / coming[FILE_LIST])),
        "came": sorted(coming),
        "went": {name: found[name] for name in kept if kept[name].startswith(_OLD)},
        "yours": {name: place for name, place in kept.items() if place.startswith(YOURS)},
    }
    write_durably(root / _OLD / RECORD, json.dumps(record).encode())
    write_durably(root / WORK / slot(CHECKED), (root / coming[FILE_LIST]).read_bytes())

    sources = {name: _moved(source, staged, _NEW) for name, source in coming.items()}
    parked = kept.get(PYTHON, f"{WORK}/{slot(PYTHON)}")
    out = [(PYTHON, parked), (staged, _NEW), (CHECKED, f"{WORK}/{slot('earlier')}")]
    if can_go_back:
        out.append((names.PREVIOUS, f"{WORK}/earlier"))
    out += [(places[name], kept[name]) for name in places if name != PYTHON]
    out += [(folder, f"{_OLD}/{slot(folder)}") for folder in folders]
    # A launcher that still waits from an earlier switch must not come after this one.
    waiting = {f"{NEW_LAUNCHERS}/{name}" for name in (*going, *coming) if is_launcher(name)}
    out += [(name, f"{WORK}/{slot(name)}") for name in sorted(waiting - set(places.values()))]
    into = [(f"{WORK}/{slot(CHECKED)}", CHECKED)]
    into += [(sources[name], targets[name]) for name in coming if name != PYTHON]
    if can_go_back:
        into.append((_OLD, names.PREVIOUS))
    into.append((sources.get(PYTHON, parked), PYTHON))
    return Journal([move for move in out if os.path.lexists(path_in(root, move[0]))], into)


def _moved(name: str, old: str, new: str) -> str:
    return new + name.removeprefix(old) if name.startswith(f"{old}/") else name


def _in_the_way(
    root: Path, coming: Collection[str], going: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Find the files that must go, and the folders in whose place a file comes."""
    # The launchers run from a starter. One that none of them names is deleted later.
    files = [name for name in going if not name.startswith(names.STARTER)]
    folders = [name for name in coming if os.path.isdir(path_in(root, name))]
    files += coming
    files += sorted(folders_of(coming))
    for folder in folders:
        files += files_below(root, folder)
        cached = (root / folder).glob(f"**/{BYTECODE}/**/*")
        files += [path.relative_to(root).as_posix() for path in cached if path.suffix != ".pyc"]
    # Windows takes names that differ in case for one file. The listed spelling comes first.
    once = {os.path.normcase(name): name for name in reversed(files)}
    found = (name for name in sorted(once.values()) if os.path.isfile(path_in(root, name)))
    return {name: name for name in found}, folders


def _finish(root: Path, journal: Journal) -> list[str]:
    """Do what is left of a switch. If that fails, undo all of it and refuse."""
    going, coming = journal
    try:
        if (root / coming[0][0]).exists():  # nothing has come yet
            _move_all(root, going[:1])
            require_idle(root / going[0][1])  # now that no further program can start
            _move_all(root, going[1:])
            tidy_after(root, [name for name, _ in going if not name.startswith(names.OWN)])
        _move_all(root, coming)
    except (OSError, Refusal) as error:
        if not (root / coming[0][0]).exists():
            _undo(root, coming)
            tidy_after(root, [target for _, target in coming])
        _undo(root, going)
        tidy_after(root, [target for _, target in going if target.startswith(YOURS)])
        _end(root)
        if isinstance(error, Refusal):
            raise
        raise Refusal(f"{error}. Close what has that file open, and start again.") from None
    _end(root)
    return [target for _, target in going if target.startswith(YOURS)]


def _undo(root: Path, moves: Sequence[Move]) -> None:
    for source, target in reversed(moves):
        if os.path.lexists(root / target):
            _move_all(root, [(target, source)])


def _move_all(root: Path, moves: Sequence[Move]) -> None:
    """Rename each file whose new name is still free, so that doing it again changes nothing."""
    made = None
    for source, name in moves:
        if os.path.lexists(target := path_in(root, name)):
            continue
        if (folder := name.rpartition("/")[0]) != made:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            made = folder
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                os.rename(path_in(root, source), target)
                break
            except PermissionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


def _end(root: Path) -> None:
    """Delete the journal, and then what is left in its folder."""
    for name in (_JOURNAL, f"{_JOURNAL}.part"):
        delete(root / name)
    for name in (_NEW, _OLD, f"{WORK}/earlier", WORK):
        discard(root / name)
    left = (name.rpartition("/")[2] for name in files_below(root, WORK))
    if any(not is_slot(name) and name not in _DESCRIPTIONS for name in left):
        _move_all(root, [(WORK, _free_folder_of_yours(root))])


def _free_folder_of_yours(root: Path) -> str:
    numbered = (f"{YOURS}/{number}" for number in itertools.count(1))
    return next(name for name in numbered if not (root / name).exists())
