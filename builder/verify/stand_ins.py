"""Stub DLLs in place of CUDA's, so that extensions can be loaded on a machine without a GPU.

They exist only in verify's own folder. Every function in them returns an error.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from pathlib import Path

from builder.console.logs import Log
from builder.files import write_file
from builder.formats.manifest import Manifest
from builder.formats.pe import imports
from builder.toolchain.compilers import set_up_compilers
from builder.verify.sandbox import Sandbox

VARIABLE = "WINBUILD_DLL_PATH"
_HOOK = (
    "import os; "
    f"[os.add_dll_directory(p) for p in os.environ.get('{VARIABLE}', '').split(';') if p]\n"
)
_CUDA_ERROR_UNKNOWN = 999


def _binaries(site_packages: Path, names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        for distribution in distributions(name=name, path=[str(site_packages)]):
            files = (site_packages / file for file in distribution.files or ())
            yield from (file for file in files if file.suffix in (".pyd", ".dll"))


def make_stand_ins(box: Sandbox, manifest: Manifest, log: Log) -> dict[str, str]:
    """Make the DLLs, and return the variable that puts them on the DLL search path."""
    work, stack = box.work, box.work.plan.stack
    absent = {stack.runtime.driver_dll}
    if manifest.cpu_torch:
        absent |= stack.torch_cuda_dlls
    needed: dict[str, set[str]] = defaultdict(set)
    wheels = manifest.wheels_for(box.python)
    for binary in _binaries(box.venv.site_packages, [wheel.name for wheel in wheels]):
        for dll, symbols in imports(binary).items():
            if dll in absent:
                needed[dll].update(symbols)
    if not needed and all(wheel.build.origin != "compiled" for wheel in wheels):
        return {}
    compilers = set_up_compilers(work)
    folder = box.scratch("stand-ins")
    for dll, names in needed.items():
        source = folder / "stand_in.c"
        # Through the linker, because a C++ function's name is no C identifier.
        exports = "".join(f'#pragma comment(linker, "/export:{n}=fail")\n' for n in sorted(names))
        write_file(source, f"int fail(void) {{ return {_CUDA_ERROR_UNKNOWN}; }}\n{exports}")
        compilers.make_dll(source, folder / dll, log)
    folders = [folder]
    if manifest.cpu_torch:  # CUDA torch brings the CUDA runtime and cuBLAS itself
        folders.append(compilers.cuda / stack.toolkit.dll_folder)
    write_file(box.venv.site_packages / "winbuild-stand-ins.pth", _HOOK)
    return {VARIABLE: ";".join(map(work.host.path, folders))}
