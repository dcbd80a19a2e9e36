"""Builds the extension from csrc/ and the kernels of the flash-attn source around this folder."""

import os
import re
import sys
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

HERE = Path(__file__).resolve().parent
UPSTREAM = HERE.parent / "csrc"


def architecture_options(requested: str) -> list[str]:
    """The kernels use no instruction newer than 8.0, so one compilation serves every GPU."""
    codes = set()
    for major, minor, ptx in re.findall(r"([0-9]+)\.([0-9])(\+PTX)?", requested):
        codes.add("sm_80" if major == "8" else f"sm_{major}{minor}")
        if ptx:
            codes.add("compute_80")
    return [f"-gencode=arch=compute_80,code={code}" for code in sorted(codes)]


COMMON = [
    "-DFLASHATTENTION_DISABLE_DROPOUT",
    "-DTORCH_TARGET_VERSION=0x020a000000000000",
    "-DUSE_CUDA",
    "-DNDEBUG",
    "-D_USE_MATH_DEFINES",
]
MSVC = ["/Zc:preprocessor", "/Zc:__cplusplus", "/DNOMINMAX"] if sys.platform == "win32" else []
NVCC = [
    "-O3",
    "-std=c++17",
    "--use_fast_math",
    "--extended-lambda",
    "--compress-mode=size",
    "-U__CUDA_NO_HALF_OPERATORS__",
    "-U__CUDA_NO_HALF_CONVERSIONS__",
    "-U__CUDA_NO_HALF2_OPERATORS__",
    "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
    *(f"-Xcompiler={option}" for option in MSVC),
    *architecture_options(os.environ["TORCH_CUDA_ARCH_LIST"]),
]

setup(
    version=os.environ["BUILD_VERSION"],
    ext_modules=[
        CUDAExtension(
            "vllm_flash_attn._C",
            ["csrc/operator.cpp", *sorted(f"csrc/{path.name}" for path in HERE.glob("csrc/*.cu"))],
            include_dirs=[UPSTREAM / "flash_attn" / "src", UPSTREAM / "cutlass" / "include"],
            extra_compile_args={"cxx": [*COMMON, *MSVC], "nvcc": [*COMMON, *NVCC]},
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
