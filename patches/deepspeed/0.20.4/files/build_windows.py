# SPDX-License-Identifier: Apache-2.0
"""Compiles the pre-built operators on Windows, all in one run of ninja.

torch's BuildExtension runs ninja once for each operator, in one folder. Most operators have two or
three sources, so most cores idle, and the two transformer operators overwrite each other's objects,
so every build compiles both again.

DS_CXX and PYTORCH_NVCC replace the compilers' commands, such as with a compiler cache, and
DS_EXTRA_INCLUDE names a folder with headers that the CUDA toolkit lacks.
"""

import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from setuptools.command.build_ext import build_ext
from torch.utils import cpp_extension

_WINDOWS = Path("csrc/windows")
_HOST_FLAGS = [*cpp_extension.COMMON_MSVC_FLAGS, "/bigobj", "/utf-8"]
# windows.h would define min, max and `small`.
_DEFINES = ["-DNOMINMAX=", "-DWIN32_LEAN_AND_MEAN"]
_STOCHASTIC = "__STOCHASTIC_MODE__"
_RULES = """\
rule cxx
  command = {cxx} /nologo /showIncludes $flags -c $in /Fo$out
  deps = msvc
rule cuda
  command = {nvcc} -MD -MF $out.d $flags -c $in -o $out
  depfile = $out.d
  deps = gcc
"""


def gpu_flags(flags: Iterable[str]) -> list[str]:
    """An operator's flags for nvcc, less those that cost time or differ between machines."""
    # -lineinfo puts the time of each source file into the GPU code.
    kept = [flag for flag in flags if flag != "-lineinfo" and not flag.startswith("--threads")]
    if "-gencode=arch=compute_86,code=sm_86" in kept:
        # 8.9 runs the code for 8.6, and no kernel uses what 8.9 adds.
        kept = [flag.replace("_89", "_86") if "-gencode" in flag else flag for flag in kept]
    return list(dict.fromkeys(kept))


def _escaped(path: Path) -> str:
    return str(path.absolute()).replace("$", "$$").replace(":", "$:").replace(" ", "$ ")


def _write_if_changed(path: Path, text: str) -> None:
    if not path.is_file() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


class BuildWithOneNinja(build_ext):  # type: ignore[misc]
    def build_extensions(self) -> None:
        folder = Path(self.build_temp)
        # The flags of each source. A source that two operators compile alike is here once.
        self._flags: dict[Path, list[str]] = {}
        # In this order, the plain transformer comes before the stochastic one.
        for extension in sorted(self.extensions, key=lambda e: e.name, reverse=True):
            objects = [str(self._object_of(source)) for source in self._add_sources(extension)]
            extension.sources, extension.extra_objects, extension.depends = [], objects, objects
            # No operator calls cuRAND's library, and the toolkit need not have it.
            extension.libraries = [name for name in extension.libraries if name != "curand"]
            extension.extra_link_args = [a for a in extension.extra_link_args if a != "-lcurand"]
            extension.extra_compile_args = []
        _write_if_changed(folder / "build.ninja", "".join(self._statements()))
        jobs = ["-j", os.environ["MAX_JOBS"]] if os.environ.get("MAX_JOBS") else []
        subprocess.run(["ninja", "-v", *jobs], cwd=folder, check=True)
        super().build_extensions()  # which now only links

    def _object_of(self, source: Path) -> Path:
        """Named after the last folders only, to stay within Windows' 260 characters."""
        return Path(self.build_temp, *source.parts[-3:]).with_suffix(".obj")

    def _add_sources(self, extension: Any) -> Iterator[Path]:
        module = extension.name.rpartition(".")[2]
        folders = [Path(folder).absolute() for folder in extension.include_dirs]
        if uses_cuda := "nvcc" in extension.extra_compile_args:
            extra = filter(None, [os.environ.get("DS_EXTRA_INCLUDE")])
            folders = [(_WINDOWS / "include").absolute(), *folders, *map(Path, extra)]
        includes = [f"-I{folder}" for folder in (*folders, *self.include_dirs)]
        for source in map(Path, extension.sources):
            flags = [*includes, *_flags_of(source, module, extension.extra_compile_args)]
            if self._flags.setdefault(source, flags) != flags:
                # Under another name, so that each object has a source of its own.
                original, source = source, Path("build", module, source.name)
                _write_if_changed(source, f'#include "../../{original.as_posix()}"\n')
                self._flags[source] = flags
            yield source
        if uses_cuda:
            source = _WINDOWS / "torch_cuda.cpp"
            folders = [folders[0], *cpp_extension.include_paths("cuda")]
            self._flags[source] = [*(f"-I{f}" for f in folders), *_cxx_flags(["/O2"])]
            yield source

    def _statements(self) -> Iterator[str]:
        if len(set(map(self._object_of, self._flags))) != len(self._flags):
            raise RuntimeError("two sources would be compiled into one object")
        yield _RULES.format(
            cxx=os.environ.get("DS_CXX", "cl"), nvcc=os.environ.get("PYTORCH_NVCC", "nvcc")
        )
        for source, flags in self._flags.items():
            rule = "cuda" if source.suffix == ".cu" else "cxx"
            yield f"build {_escaped(self._object_of(source))}: {rule} {_escaped(source)}\n"
            yield f"  flags = {subprocess.list2cmdline(flags).replace('$', '$$')}\n"


def _cxx_flags(own: Iterable[str]) -> list[str]:
    return ["/std:c++20", "/DNDEBUG", *_HOST_FLAGS, *_DEFINES, *own]


def _flags_of(source: Path, module: str, own: dict[str, list[str]]) -> list[str]:
    """A macro goes only to the sources that name it, so that operators can share the others."""
    text = source.read_text("utf-8")
    if source.suffix != ".cu":
        name = [f"-DTORCH_EXTENSION_NAME={module}"] * ("TORCH_EXTENSION_NAME" in text)
        return _cxx_flags([*own["cxx"], "-DTORCH_API_INCLUDE_EXTENSION_H", *name])
    return [
        "-std=c++20",
        f"-Xcompiler={','.join(_HOST_FLAGS)}",
        *(f"-Xcudafe=--diag_suppress={n}" for n in cpp_extension.MSVC_IGNORE_CUDAFE_WARNINGS),
        *_DEFINES,
        *cpp_extension.COMMON_NVCC_FLAGS,
        *(f for f in gpu_flags(own["nvcc"]) if f != f"-D{_STOCHASTIC}" or _STOCHASTIC in text),
    ]
