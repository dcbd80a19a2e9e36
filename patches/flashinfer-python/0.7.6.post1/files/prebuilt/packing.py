"""Writes the wheel: FlashInfer's Python code and the compiled modules, without CUDA sources."""

import json
from collections.abc import Iterator, Mapping
from email.parser import BytesHeaderParser
from fnmatch import fnmatchcase
from pathlib import Path

from wheel.wheelfile import WheelFile

from prebuilt.compiler import GpuCode
from prebuilt.module_set import CHOICES
from prebuilt.sources import ROOT

TAG = "py3-none-win_amd64"  # the modules do not call Python
_MODULES = "flashinfer/data/prebuilt"
_SUFFIXES = (".py", ".json", ".typed")


def package_files(package: Path) -> Iterator[Path]:
    lines = Path(__file__).with_name("left_out.txt").read_text("utf-8").splitlines()
    globs = [line for line in lines if line and not line.startswith("#")]
    for path in sorted(package.rglob("*")):
        name = path.relative_to(package).as_posix()
        is_left_out = f"!{name}" not in globs and any(fnmatchcase(name, glob) for glob in globs)
        if path.suffix in _SUFFIXES and not is_left_out:
            yield path


def write_wheel(folder: Path, libraries: Mapping[str, Path], code: GpuCode, cuda: str) -> Path:
    """`libraries` has the DLL of each module."""
    metadata = (ROOT / "PKG-INFO").read_bytes()
    headers = BytesHeaderParser().parsebytes(metadata)
    release = f"flashinfer_python-{headers['Version']}"
    manifest = {
        "modules": sorted(libraries),
        "machine_code": code.machine_code,
        "ptx": code.ptx,
        "cuda": cuda,
        "choices": CHOICES,
    }
    path = folder / f"{release}-{TAG}.whl"
    with WheelFile(path, "w") as wheel:
        for file in package_files(ROOT / "flashinfer"):
            wheel.writestr(file.relative_to(ROOT).as_posix(), file.read_bytes())
        for library in libraries.values():
            wheel.writestr(f"{_MODULES}/{library.name}", library.read_bytes())
        wheel.writestr(f"{_MODULES}/modules.json", json.dumps(manifest, indent=1))
        for name in headers.get_all("License-File", ()):
            wheel.writestr(f"{release}.dist-info/licenses/{name}", (ROOT / name).read_bytes())
        wheel.writestr(f"{release}.dist-info/METADATA", metadata)
        wheel.writestr(
            f"{release}.dist-info/WHEEL",
            f"Wheel-Version: 1.0\nGenerator: prebuilt\nRoot-Is-Purelib: false\nTag: {TAG}\n",
        )
    return path
