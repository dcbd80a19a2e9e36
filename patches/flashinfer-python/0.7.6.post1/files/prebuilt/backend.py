"""The build backend: compiles the modules, and packs them with FlashInfer's Python code.

It reads FLASHINFER_MODULES_*, FLASHINFER_CUDA_VERSION and TORCH_CUDA_ARCH_LIST.
"""

import os
from pathlib import Path

from prebuilt.compiler import GpuCode, compile_modules
from prebuilt.module_set import read_modules
from prebuilt.packing import write_wheel
from prebuilt.sources import write_sources


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    try:
        modules = read_modules(os.environ)
        code = GpuCode.for_architectures(os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    except ValueError as error:
        raise SystemExit(f"error: {error}") from None
    libraries = compile_modules({module.name: write_sources(module) for module in modules}, code)
    cuda = os.environ["FLASHINFER_CUDA_VERSION"]
    return write_wheel(Path(wheel_directory), libraries, code, cuda).name
