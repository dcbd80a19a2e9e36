"""Compiles and links the modules with nvcc, MSVC and ninja."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from prebuilt.sources import ROOT, write_if_changed

BUILD = ROOT / "build"
OLDEST_CAPABILITY = 80

# The options of FlashInfer's own compiler calls on Windows.
_NVCC_OPTIONS = (
    *("-std=c++20", "-O2", "-use_fast_math", "--expt-relaxed-constexpr", "-DNDEBUG"),
    *("-static-global-template-stub=false", "--disable-warnings"),
    *("-Xfatbin=-compress-all", "--compress-mode=size"),
    *(
        f"-DFLASHINFER_ENABLE_{kind}"
        for kind in ("F16", "BF16", "FP8_E4M3", "FP8_E5M2", "FP8_E8M0", "FP4_E2M1")
    ),
    # Skips a header of CCCL for 10.0 that has parameters named __out, a macro of MSVC's sal.h.
    "-D_CUDA_PTX_GENERATED_TCGEN05_LD_H_",
    *(
        f"-Xcompiler={option}"
        for option in ("/MD", "/EHsc", "/bigobj", "/utf-8", "/Zc:__cplusplus", "/Zc:preprocessor")
    ),
    "-DNOMINMAX",
    "-DFLASHINFER_PREBUILT",
    # Or tvm-ffi's class Error is imported from its DLL, of which only the C interface is stable.
    "-Xcompiler=/DTVM_FFI_DLL=",
    "-Xcompiler=/DTVM_FFI_DLL_EXPORT=__declspec(dllexport)",
)
_INCLUDE_FOLDERS = (
    *("3rdparty/cccl/cub", "3rdparty/cccl/libcudacxx/include", "3rdparty/cccl/thrust"),
    *("3rdparty/tvm_ffi/include", "3rdparty/curand", "include", "csrc", "."),
)


@dataclass(frozen=True)
class GpuCode:
    """The compute capabilities that the modules hold code for, written as 86 for 8.6."""

    machine_code: tuple[int, ...]
    ptx: int | None

    @classmethod
    def for_architectures(cls, listed: str) -> "GpuCode":
        """`listed` is a TORCH_CUDA_ARCH_LIST. Code for 8.6 also runs on 8.9, so one 8.x is kept."""
        capabilities = sorted(int(a + b) for a, b in re.findall(r"(\d+)\.(\d)", listed))
        if not capabilities or capabilities[0] < OLDEST_CAPABILITY:
            raise ValueError(
                f"TORCH_CUDA_ARCH_LIST is {listed!r}, but FlashInfer is built for 8.0 and newer. "
                "Name only those architectures."
            )
        oldest_of_major = {capability // 10: capability for capability in reversed(capabilities)}
        ptx = capabilities[0] if "+PTX" in listed else None
        return cls(tuple(sorted(oldest_of_major.values())), ptx)

    def nvcc_options(self) -> list[str]:
        """All code comes from the PTX of the oldest GPU, so the C++ is compiled only once.

        These kernels use nothing newer, but for the FP8 conversion instructions of 9.0.
        """
        virtual = f"compute_{self.machine_code[0]}"
        codes = [f"sm_{capability}" for capability in self.machine_code]
        return [f"-gencode=arch={virtual},code={c}" for c in codes + [virtual] * bool(self.ptx)]


def compile_modules(sources: Mapping[str, list[Path]], code: GpuCode) -> dict[str, Path]:
    """Returns the DLL of each module."""
    write_if_changed(BUILD / "build.ninja", "\n".join(ninja_lines(sources, code)) + "\n")
    jobs = ["-j", os.environ["MAX_JOBS"]] if "MAX_JOBS" in os.environ else []
    if subprocess.call(["ninja", *jobs], cwd=BUILD):
        raise SystemExit("error: FlashInfer's modules did not compile")
    return {name: BUILD / f"{name}.dll" for name in sources}


def ninja_lines(sources: Mapping[str, list[Path]], code: GpuCode) -> Iterator[str]:
    nvcc = os.environ.get("PYTORCH_NVCC", "nvcc")  # with the compiler cache, if there is one
    includes = [f"-I{ROOT / folder}" for folder in _INCLUDE_FOLDERS]
    options = _command([*_NVCC_OPTIONS, *code.nvcc_options(), *includes])
    tvm_ffi = _command([str(ROOT / "3rdparty" / "tvm_ffi" / "lib" / "tvm_ffi.lib")])
    yield "rule compile"
    yield f"  command = {nvcc} -MD -MF $out.d {options} $folder -c $in -o $out"
    yield "  depfile = $out.d"
    yield "  deps = gcc"
    yield "  description = Compiling $out"
    yield "rule link"
    yield f"  command = link /nologo /DLL /OPT:REF $in {tvm_ffi} cudart.lib /OUT:$out"
    yield "  description = Linking $out"
    for name, files in sources.items():
        objects = [f"{name}.{source.stem}.obj" for source in files]
        for source, output in zip(files, objects, strict=True):
            escaped = re.sub(r"([$ :])", r"$\1", str(source))
            yield f"build {output}: compile {escaped}"
            yield f"  folder = {_command([f'-I{source.parent}'])}"
        yield f"build {name}.dll: link {' '.join(objects)}"


def _command(words: Iterable[str]) -> str:
    return subprocess.list2cmdline(words).replace("$", "$$")
