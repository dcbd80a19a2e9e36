"""Checks, at the first start after a whole bundle was unpacked, that all of it is there."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from . import bundle_layout as names
from .bundle_files import (
    delete,
    delete_unchanged,
    files_below,
    hash_file,
    hash_files,
    parse_file_list,
    parse_record,
    path_in,
    read_file_list,
    some,
    stays_inside,
)
from .bundle_launcher import is_checked, marks_of_checks, say
from .bundle_layout import FILE_LIST, LAUNCH, LOCK, NEW_LAUNCHERS, UNPACK_AGAIN, Refusal
from .bundle_switch import discard, write_durably

_SITE_PACKAGES = "python/Lib/site-packages"
_PARTS = "If it came in several zip files, a part is missing: unpack every part into this folder."


def check_unpacked(root: Path, is_writable: bool) -> None:
    """Refuse a bundle that is not whole, and delete what an earlier one left in the same folder."""
    if is_checked(str(root)):
        return
    listed = read_file_list(root / FILE_LIST) if (root / FILE_LIST).exists() else {}
    if not listed:
        raise Refusal(f"{FILE_LIST} is missing or damaged. {UNPACK_AGAIN}")
    marks = [Path(mark) for mark in marks_of_checks(str(root))]
    earlier: dict[str, str] = {}
    for mark in filter(Path.exists, marks[::-1]):
        earlier = parse_file_list(mark.read_text("utf-8", errors="replace"))
    # A bundle of winbuild 0.2 has been in use already, and gets here with its first update.
    if LOCK in listed or earlier:
        _check(root, listed, earlier, is_writable)
    for mark in marks:
        with contextlib.suppress(OSError):
            mark.parent.mkdir(exist_ok=True)
            write_durably(part := mark.with_suffix(".part"), (root / FILE_LIST).read_bytes())
            part.replace(mark)
            return


def _check(
    root: Path, listed: Mapping[str, str], earlier: Mapping[str, str], is_writable: bool
) -> None:
    needed = {n: digest for n, digest in listed.items() if n.startswith("python/") or n == LAUNCH}
    present = {name.lower(): name for name in files_below(root, "python")}
    absent = (name for name in needed if name.lower() not in present)
    if missing := [name for name in absent if not (root / name).is_file()]:
        raise Refusal(f"this bundle is not whole. It lacks {some(missing)}. {_PARTS}")
    known = {name.lower() for name in listed}
    added = [name for key, name in present.items() if key not in known]
    earlier = {**_of_earlier_packages(root, added), **earlier}
    # The list is the first file of the zip and LAUNCH the last, so they differ if it was cut off.
    if earlier or hash_file(root / LAUNCH) != needed.get(LAUNCH):
        say("Checking the files ...")
        found = hash_files({name: path_in(root, name) for name in needed})
        if wrong := [name for name in needed if found[name] != needed[name]]:
            raise Refusal(
                f"this folder holds a mixture of versions, or damaged files: {some(wrong)}. "
                "Unpack the bundle over it again, with all its parts."
            )
    if earlier.get(names.KEYS) not in (None, listed.get(names.KEYS)):
        say(f"warning: this folder had a signed bundle, and its {names.KEYS} has been replaced.")
    if earlier and is_writable:
        discard(root / names.PREVIOUS)
        for launcher in list((root / NEW_LAUNCHERS).glob("*.exe")):
            delete(launcher)
        left = (n for n in earlier if n.lower() not in known and stays_inside(n))
        with contextlib.suppress(OSError):  # a file that is in use is named below
            delete_unchanged(root, {n: earlier[n] for n in left if not n.startswith(names.OWN)})
    if added := [name for name in added if (root / name).exists()]:
        say(
            f"warning: these files are not part of this bundle, and may change how it runs: "
            f"{some(added)}. Delete them, unless they were added on purpose."
        )


def _of_earlier_packages(root: Path, added: Collection[str]) -> dict[str, str]:
    """List the files of packages that an earlier bundle brought, as their RECORD files do."""
    hashes = {}
    for name in added:
        folder = (root / name).parent
        if name.endswith(".dist-info/RECORD") and _is_from_a_bundle(folder):
            hashes[name] = hash_file(root / name) or ""
            recorded = parse_record((root / name).read_text("utf-8", errors="replace"))
            for path, digest in recorded.items():
                hashes[os.path.normpath(f"{_SITE_PACKAGES}/{path}").replace("\\", "/")] = digest
    return hashes


def _is_from_a_bundle(dist_info: Path) -> bool:
    installer = dist_info / "INSTALLER"
    return installer.is_file() and installer.read_bytes() == b"winbuild\n"
