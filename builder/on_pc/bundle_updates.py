"""Checks the updates that were unpacked into a bundle's folder, switches to them, and goes back."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import bundle_layout as names
from .bundle_files import (
    ID_LENGTH,
    MAX_PATH,
    delete,
    delete_unchanged,
    flush_files,
    hash_file,
    hash_files,
    is_launcher,
    list_hash,
    path_in,
    read_file_list,
    read_limited,
    slot,
    some,
    starts_the_bundle,
    stays_inside,
    tidy_after,
)
from .bundle_launcher import replace_launchers, say
from .bundle_layout import FILE_LIST, KEYS, PREVIOUS, PYTHON, SIGNATURE, Refusal
from .bundle_signature import parse_keys, signer_of
from .bundle_switch import RECORD, discard, recover, require_idle, switch
from .bundle_unpacked import check_unpacked

_AGAIN = "Unpack it again, with all its parts."
_LONG = "\\\\?\\"
_AS_ADMINISTRATOR = (
    f"this user may not change the folder. Run {names.UPDATE_COMMAND}.exe as an administrator."
)


@dataclass(frozen=True)
class Update:
    """What an update's description says. `base` and `result` are hashes of lists of files."""

    folder: Path
    name: str
    base: str
    base_id: str
    result: str
    signature: str | None  # the hash of the new list's signature
    text: bytes


class Bundle:
    """A bundle's folder on a PC. The caller holds its lock."""

    def __init__(self, folder: str) -> None:
        self._shown = Path(folder)
        # With this prefix, Windows takes paths of any length.
        unc = "UNC" + folder[1:] if folder.startswith("\\\\") else folder
        is_plain = sys.platform == "win32" and not folder.startswith(_LONG)
        self.root = Path(_LONG + unc if is_plain else folder)
        self._is_writable = self._can_write()

    def _can_write(self) -> bool:
        probe = self.root / names.OWN / "writable"
        try:
            probe.touch()
            probe.unlink()
        except OSError:
            return False
        return True

    @property
    def name(self) -> str:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads((self.root / names.BUNDLE_DESCRIPTION).read_bytes())["name"])
        return "the installed version"

    def settle(self) -> bool:
        """Make the folder whole, and switch to each update that fits. Tell whether all did."""
        self._recover()
        check_unpacked(self.root, self._is_writable)
        refusals: dict[Path, str] = {}
        waiting = self._waiting()
        while folder := next((folder for folder in waiting if folder not in refusals), None):
            try:
                self._take(folder)
                waiting.remove(folder)
                refusals.clear()  # they may be for the version that has come
            except Refusal as refusal:
                refusals[folder] = str(refusal)
        for folder, reason in refusals.items():
            where = self._shown / folder.relative_to(self.root)
            say(f"warning: {reason}\n  {self.name} stays in use. The update is in {where}.")
        self._tidy()
        return not refusals

    def discard_updates(self) -> None:
        self._recover()
        self._require_writable()
        for folder in self._waiting():
            discard(folder)

    def go_back(self) -> None:
        """Switch to the version that the last update replaced."""
        self._recover()
        listed = read_file_list(self.root / FILE_LIST)
        try:
            record = json.loads(read_limited(self.root / PREVIOUS / RECORD))
            is_for_this = record["for"] == list_hash(listed)
            came, went, yours = record["came"], record["went"], record["yours"]
            is_for_this &= all(map(stays_inside, (*came, *went, *yours, *yours.values())))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            is_for_this = False
        if not is_for_this:
            raise Refusal("this folder keeps no earlier version. Unpack that version's bundle.")
        self._require_idle()
        coming = {name: f"{PREVIOUS}/{slot(name)}" for name in went}
        found = hash_files({name: path_in(self.root, at) for name, at in coming.items()})
        lost = [name for name in went if found[name] != went[name]]
        coming |= {name: place for name, place in yours.items() if (self.root / place).is_file()}
        if not lost:
            earlier = read_file_list(self.root / coming[FILE_LIST])
            lost = [name for name in yours if name in earlier and name not in coming]
        if lost:
            raise Refusal(
                f"the earlier version is no longer whole: it lacks {some(lost)}. Unpack its bundle."
            )
        self._tell_of(switch(self.root, PREVIOUS, coming, came, can_go_back=False))
        tidy_after(self.root, yours.values())
        self._tidy()

    def _recover(self) -> None:
        if not (self.root / names.WORK).exists():
            return
        if self._is_writable:
            try:
                self._tell_of(recover(self.root))
            except Refusal as refusal:
                say(f"warning: a switch that was cut off has been undone: {refusal}")
        elif not (self.root / PYTHON).exists():
            raise Refusal(f"an update was cut off, and {_AS_ADMINISTRATOR}")

    def _waiting(self) -> list[Path]:
        """Find the updates, the one that was unpacked last first."""
        folders = self.root.glob(names.UPDATE + "[0-9a-f]" * ID_LENGTH)
        return sorted(filter(Path.is_dir, folders), key=lambda folder: -folder.stat().st_mtime)

    def _take(self, folder: Path) -> None:
        name = folder.name
        try:
            update = _read_update(folder)
            name = f"the update to {update.name}"
            listed = read_file_list(self.root / FILE_LIST)
            if update.result == (version := list_hash(listed)):  # it was unpacked a second time
                return discard(folder)
            self._check_origin(update, listed, version)
            self._require_idle()
            new = self._new_list(update, listed)
            self._check_path_lengths(listed, new)
            coming = self._checked_files(update, listed, new)
        except OSError as error:
            raise Refusal(f"{name} was refused: {error}. {_AGAIN}") from None
        except Refusal as refusal:
            raise Refusal(f"{name} was refused: {refusal}") from None
        going = [name for name in (*listed, SIGNATURE) if name not in new]
        staged = folder.relative_to(self.root).as_posix()
        try:
            self._tell_of(switch(self.root, staged, coming, going, can_go_back=True))
        except Refusal as refusal:
            raise Refusal(f"{name} was undone: {refusal}") from None
        say(f"Updated to {self.name}.")
        return None

    def _check_origin(self, update: Update, listed: Mapping[str, str], version: str) -> None:
        """Refuse an update from another key, or for another bundle."""
        if KEYS in listed:
            if hash_file(self.root / KEYS) != listed[KEYS]:
                raise Refusal(f"this bundle's {KEYS} is missing or changed. {names.UNPACK_AGAIN}")
            _check_signature(update, self.root / KEYS)
        if update.base != version:
            raise Refusal(
                f"it is for the bundle with the id {update.base_id}, and this is another. Unpack "
                f"the updates in between, or run {names.UPDATE_COMMAND}.exe --discard."
            )

    def _new_list(self, update: Update, listed: Mapping[str, str]) -> dict[str, str]:
        """Read the hash of every file of the new version, its list and signature included."""
        path = update.folder / slot(FILE_LIST)
        _require_hashes({FILE_LIST: hash_file(path)}, {FILE_LIST: update.result})
        new = {**read_file_list(path), FILE_LIST: update.result}
        if update.signature:
            new[SIGNATURE] = update.signature
            if KEYS not in listed:  # the first signed update brings the key for all later ones
                keys = update.folder / slot(KEYS)
                _require_hashes({KEYS: hash_file(keys)}, new)
                _check_signature(update, keys)
        return new

    def _checked_files(
        self, update: Update, listed: Mapping[str, str], new: Mapping[str, str]
    ) -> dict[str, str]:
        """Find each file that changes, check it, and make sure that it is on the disk."""
        changed = [name for name in new if listed.get(name) != new[name]]
        folder = update.folder.relative_to(self.root).as_posix()
        places = {name: f"{folder}/{slot(name)}" for name in changed}
        staged = {name: path_in(self.root, place) for name, place in places.items()}
        # An earlier switch may have left the starter, and an update for a bundle of winbuild 0.2
        # unpacks that and the launchers straight into their places.
        live = hash_files({name: self.root / name for name in filter(starts_the_bundle, changed)})
        in_place = {name for name in live if live[name] == new[name]}
        staged = {n: at for n, at in staged.items() if n not in in_place or os.path.exists(at)}
        _require_hashes(hash_files(staged), new)
        staged = {n: path for n, path in staged.items() if n not in in_place or is_launcher(n)}
        flush_files(staged.values())
        return {name: places[name] for name in staged}

    def _check_path_lengths(self, listed: Collection[str], new: Collection[str]) -> None:
        before, after = (len(str(self._shown / max(each, key=len))) for each in (listed, new))
        if before <= MAX_PATH < after and not _long_paths_are_enabled():
            raise Refusal(
                f"its paths would have {after} characters, and Windows allows {MAX_PATH}. "
                f"Move the folder to a path that is {after - MAX_PATH} characters shorter."
            )

    def _require_writable(self) -> None:
        if not self._is_writable:
            raise Refusal(_AS_ADMINISTRATOR)

    def _require_idle(self) -> None:
        self._require_writable()
        if not (self.root / PYTHON).is_file():
            raise Refusal(f"{PYTHON} is missing. {names.UNPACK_AGAIN}")
        require_idle(self.root / PYTHON)

    def _tell_of(self, moved: Collection[str]) -> None:
        if moved:
            say(f"warning: files of yours were in the way, and are now here: {some(moved)}")

    def _tidy(self) -> None:
        """Put the new launchers in place, and delete the starters that no launcher names."""
        replace_launchers(str(self._shown))
        with contextlib.suppress(OSError, Refusal):
            listed = read_file_list(self.root / FILE_LIST)
            launchers = [self.root / name for name in filter(is_launcher, listed)]
            launchers += self.root.glob(f"{PREVIOUS}/*.exe")
            named = [path.read_bytes() for path in launchers if _may_be_a_launcher(path)]
            named.append(" ".join([sys.prefix, *listed]).encode(errors="replace"))
            for starter in list(self.root.glob(f"{names.STARTER}*")):
                if not any(starter.name.encode() in text for text in named):
                    _delete_starter(starter)


def _may_be_a_launcher(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1 << 20


def _delete_starter(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if (folder / FILE_LIST).exists():
            delete_unchanged(folder, read_file_list(folder / FILE_LIST))
            delete(folder / FILE_LIST)
        folder.rmdir()


def _read_update(folder: Path) -> Update:
    path = folder / names.UPDATE_DESCRIPTION
    text = read_limited(path) if path.exists() else None
    found = None if text is None else hashlib.sha256(text).hexdigest()[:ID_LENGTH]
    _require_hashes({path.name: found}, {path.name: folder.name[-ID_LENGTH:]})
    try:
        values = json.loads(text or b"")
        if values.pop("format") == 1:
            return Update(folder, **values, text=text or b"")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise Refusal("this version cannot read it. Unpack the whole new bundle instead.")


def _check_signature(update: Update, keys: Path) -> None:
    signature = update.folder / (names.UPDATE_DESCRIPTION + names.SIGNATURE_SUFFIX)
    try:
        signer_of(signature, update.text, parse_keys(read_limited(keys)))
    except Refusal as refusal:
        raise Refusal(f"{refusal} Get it again from whoever gave you this bundle.") from None


def _require_hashes(found: Mapping[str, str | None], expected: Mapping[str, str]) -> None:
    if missing := [name for name, digest in found.items() if digest is None]:
        raise Refusal(f"it is not whole, and lacks {some(missing)}. {_AGAIN}")
    if damaged := [name for name, digest in found.items() if digest != expected.get(name)]:
        raise Refusal(f"it has damaged files: {some(damaged)}. {_AGAIN}")


def _long_paths_are_enabled() -> bool:
    if sys.platform != "win32":
        return True
    import winreg

    key = r"SYSTEM\CurrentControlSet\Control\FileSystem"
    with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
        return bool(winreg.QueryValueEx(opened, "LongPathsEnabled")[0])
    return False
