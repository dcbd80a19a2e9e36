"""Builds the package in this folder, with the CUDA kernels of the source around it.

The source's own Python code is not packed. With vLLM 0.36 it loads no model, and once that is
mended it gives wrong text for Llama and knows no hybrid model.
"""

import os
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

KERNELS = Path(__file__).resolve().parents[1] / "vllm_gguf_plugin" / "csrc"

setup(
    version=os.environ["BUILD_VERSION"],
    ext_modules=[
        CUDAExtension(
            "vllm_gguf_plugin._C_gguf",
            [str(KERNELS / "torch_bindings.cpp"), str(KERNELS / "gguf" / "gguf_kernel.cu")],
            include_dirs=[KERNELS, KERNELS / "gguf"],
            extra_compile_args={
                "cxx": ["-DUSE_CUDA"],
                "nvcc": ["-O3", "-std=c++17", "--use_fast_math", "-DUSE_CUDA"],
            },
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
