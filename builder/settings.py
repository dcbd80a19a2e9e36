"""Settings: a flag, then a WINBUILD_* variable, then winbuild.toml. See docs/settings.md."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field

from builder.documents import Model, read_toml, validate
from builder.pins import Part
from builder.project import builtin_root

_ADVICE = "Correct the setting. docs/settings.md lists them all."
_PATHS = ("home", "out", "project", "msvc", "toolkit")


def _default_home() -> Path:
    if sys.platform != "win32":
        return platformdirs.user_cache_path("winbuild")
    # Build trees come close to Windows' 260 characters, and nvcc reads only ASCII paths.
    beside_profile = Path.home() / ".winbuild"
    if str(beside_profile).isascii() and len(str(beside_profile)) <= 36:
        return beside_profile
    return Path(Path.home().anchor, "winbuild")


def _address(value: str) -> str:
    if urlsplit(value).scheme not in ("http", "https"):
        raise ValueError("an address starts with https:// or http://")
    return value


def _words(value: object) -> object:
    if isinstance(value, float):
        raise ValueError('put the number in quotes, as in "3.10"')
    return (value,) if isinstance(value, str) else value


Address = Annotated[str, AfterValidator(_address)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]


class Settings(Model):
    format: Literal[1] = 1
    home: Path = Field(default_factory=_default_home)
    out: Path = Field(default_factory=lambda: Path("dist").absolute())
    project: Path = Field(default_factory=builtin_root)
    cuda: str | None = None
    python: Words = ()
    arch: Words = ()
    force_arch: bool = False
    from_source: Words = ()
    jobs: int | None = Field(default=None, ge=1, le=1024)
    revision: int | None = Field(default=None, ge=1)
    msvc: Path | None = None
    msvc_package: Part | None = None
    toolkit: Path | None = None
    cpu_torch: bool = False
    index_url: Address | None = None
    torch_index_url: Address | None = None
    toolkit_url: Address | None = None
    conda_channel_url: Address | None = None
    wine: str = "wine"


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Merge the three sources. A flag that was not given is None or empty."""
    merged: dict[str, object] = {}

    def take(values: Mapping[str, object], source: object, base: Path) -> None:
        parsed = validate(Settings, values, source, _ADVICE)
        for key in values:
            value = getattr(parsed, key)
            if key in _PATHS:
                value = Path(os.path.normpath(base / os.path.expanduser(value)))  # noqa: PTH111
            merged[key] = value

    named = config or os.environ.get("WINBUILD_CONFIG")
    path = Path(named or "winbuild.toml")
    if named or path.is_file():
        take(read_toml(path), path, path.absolute().parent)
    for key in Settings.model_fields.keys() - {"format", "msvc_package"}:
        variable = f"WINBUILD_{key.upper()}"
        # cmd.exe's `set X="a b"` keeps the quotes.
        if value := os.environ.get(variable, "").strip().strip('"'):
            take({key: value}, variable, Path.cwd())
    for key, flag in flags.items():
        if flag is not None and flag != [] and flag is not False:
            take({key: flag}, "--" + key.replace("_", "-"), Path.cwd())
    return Settings.model_validate(merged)
