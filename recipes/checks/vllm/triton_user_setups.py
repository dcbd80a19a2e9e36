"""Triton's compilers work for a user whose PC is not set up like the build machine.

The user's name has letters that the code page lacks, Triton is installed in that user's profile
as by `pip install --user`, and CC names a compiler that is gone or broken.
"""

import importlib.util
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import require
from user_profile import USER, link_or_copy


def compile_kernel() -> int:
    """Compile a kernel that needs libdevice, and return the size of its cubin."""
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def kernel(values):  # type: ignore[no-untyped-def]
        tl.store(values, tl.sin(tl.load(values)))

    kernel.__globals__["tl"] = tl
    source = triton.compiler.ASTSource(kernel, {"values": "*fp32"})
    cubin = triton.compile(source, target=GPUTarget("cuda", 86, 32)).asm["cubin"]
    require(cubin.startswith(b"\x7fELF"), "ptxas made no cubin")
    return len(cubin)


def compile_launcher(compiler: str) -> str:
    """Build Triton's launcher with CC set to `compiler`, and return the warning about it."""
    from triton.backends.nvidia import driver
    from triton.runtime import build

    warnings: list[str] = []
    logger = logging.getLogger(build.__name__)
    logger.addFilter(lambda record: bool(warnings.append(record.getMessage())))  # type: ignore[func-returns-value]
    os.environ["CC"] = compiler
    build._find_compiler.cache_clear()
    module = build.compile_so_from_file(
        src_path=str(Path(driver.dirname, "driver.c")),
        name="cuda_utils",
        library_dirs=driver.library_dirs(),
        include_dirs=driver.include_dirs,
        libraries=driver.libraries,
    )
    require(b"PyInit_cuda_utils" in Path(module).read_bytes(), "the launcher is incomplete")
    Path(module).unlink()  # so that the next call compiles again
    logger.filters.clear()
    require(any("CC" in warning for warning in warnings), f"no warning names CC: {warnings}")
    return warnings[0]


def as_the_user() -> dict[str, Any]:
    import triton
    from triton import windows_utils
    from triton.runtime import build

    require(USER in triton.__file__, f"this is not the user's Triton: {triton.__file__!a}")
    found = [build._find_compiler("c"), *windows_utils.find_cuda_bundled()[2]]
    require(len(found) == 2 and all(USER in path for path in found), f"Triton found {found!a}")
    compile_launcher(r"C:\Removed\Microsoft Visual Studio\cl.exe")
    compile_launcher(sys.executable)  # exists, but compiles nothing
    return {"cubin_bytes": compile_kernel(), "unusable_cc": ["missing", "broken"]}


def main() -> None:
    if sys.argv[1:] == ["--as-the-user"]:
        print("RESULT", json.dumps(as_the_user()))
        return
    profile = Path(USER).absolute()
    spec = importlib.util.find_spec("triton")
    assert spec
    assert spec.origin
    shutil.copytree(
        Path(spec.origin).parent,
        profile / "site-packages" / "triton",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=link_or_copy,
    )
    (profile / "Temp").mkdir()
    ignored = ("CC", "VCINSTALLDIR", "CUDA_PATH", "CUDA_HOME")
    env = {name: value for name, value in os.environ.items() if name not in ignored} | {
        "USERPROFILE": str(profile),
        "TEMP": str(profile / "Temp"),
        "TMP": str(profile / "Temp"),
        "PYTHONPATH": str(profile / "site-packages"),
    }
    command = [sys.executable, __file__, "--as-the-user"]
    sys.exit(subprocess.run(command, input=b"", env=env, check=False).returncode)


if __name__ == "__main__":
    main()
