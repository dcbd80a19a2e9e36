# SPDX-License-Identifier: Apache-2.0
"""The modules that were compiled into this wheel. It compiles and downloads no others.

This file imports nothing of FlashInfer, so any of its files may import it.
"""

import ctypes
import functools
import json
import sys
from pathlib import Path
from typing import Any, NoReturn

FOLDER = Path(__file__).resolve().parent / "data" / "prebuilt"
MANIFEST = FOLDER / "modules.json"
IS_PREBUILT = MANIFEST.is_file()
SAMPLING = "sampling"

_KV_CACHES = {"float8_e4m3fn": "fp8_e4m3", "float8_e5m2": "fp8_e5m2", "uint8": "nvfp4"}


class MissingModuleError(RuntimeError):
    """The call needs GPU code that this wheel does not hold."""


@functools.cache
def manifest() -> dict[str, Any]:
    """The `modules`, their `machine_code` and `ptx`, `cuda`, and the `choices` that a build has."""
    found: dict[str, Any] = json.loads(MANIFEST.read_bytes())
    return found


def _lacks(what: str) -> str:
    return (
        f"this build of FlashInfer lacks {what}. It was compiled ahead of time, and neither "
        f"compiles nor downloads modules. The ones that it has are in {FOLDER}"
    )


def refuse(what: str) -> NoReturn:
    raise MissingModuleError(_lacks(what))


def refuse_if_prebuilt(what: str) -> None:
    if IS_PREBUILT:
        refuse(what)


def refuse_sources(name: str) -> NoReturn:
    """For flashinfer.jit.env. A function that asks where the sources are is about to compile."""
    if name not in ("FLASHINFER_CSRC_DIR", "FLASHINFER_GEN_SRC_DIR"):
        raise AttributeError(f"module 'flashinfer.jit.env' has no attribute {name!r}")
    frame = sys._getframe(1)
    while frame.f_code.co_name.startswith("<") and frame.f_back:  # a comprehension
        frame = frame.f_back
    refuse(f"the module that {frame.f_code.co_name}() would compile")


def why_not_on(capability: tuple[int, int]) -> str | None:
    """Why a GPU of this compute capability cannot run the modules. None if it can."""
    major, minor = capability
    machine_code, ptx = manifest()["machine_code"], manifest()["ptx"]
    if any(built // 10 == major and built % 10 <= minor for built in machine_code):
        return None
    if ptx is not None and ptx <= 10 * major + minor:
        return None
    built = ", ".join(f"{number // 10}.{number % 10}" for number in machine_code)
    return (
        f"this build of FlashInfer has no code for a GPU of compute capability {major}.{minor}. "
        f"It was compiled for {built}"
    )


def why_no_sampling() -> str | None:
    return None if SAMPLING in manifest()["modules"] else _lacks(f"the module {SAMPLING}")


def attention_name(dtype: str, kv_cache: str, head_size: int, soft_cap: bool) -> str:
    """`dtype` and `kv_cache` are written as vLLM's options write them."""
    kv_cache = {dtype: "auto", "fp8": "fp8_e4m3"}.get(kv_cache, kv_cache)
    return f"attention_{dtype}_kv_{kv_cache}_head_{head_size}" + "_soft_cap" * soft_cap


def why_no_attention(dtype: str, kv_cache: str, head_size: int, soft_cap: bool) -> str | None:
    """Names the module that is missing, and how to add it. None if the wheel has it."""
    name = attention_name(dtype, kv_cache, head_size, soft_cap)
    if name in manifest()["modules"]:
        return None
    settings = {
        "dtype": dtype,
        "kv_cache": name.partition("_kv_")[2].partition("_head_")[0],
        "head_size": str(head_size),
        "soft_cap": "yes" if soft_cap else "no",
    }
    if any(value not in manifest()["choices"][key] for key, value in settings.items()):
        return _lacks(f"the module {name}")
    group = " ".join(f"{key}={value}" for key, value in settings.items())
    return (
        f"this build of FlashInfer lacks the module {name}. To add it, build the wheel with "
        f'FLASHINFER_MODULES_SITE = "attention {group}" in [build.env] of its recipe'
    )


def sampling_module() -> Any:
    if reason := why_no_sampling():
        raise MissingModuleError(reason)
    return load(SAMPLING)


def attention_module(backend: str, *configuration: Any) -> Any:
    """Takes the arguments of flashinfer.prefill.get_batch_prefill_module."""
    if backend != "fa2":
        refuse(f"the attention backend {backend} (it has fa2)")
    dtype, kv_cache, output, index = (str(t).removeprefix("torch.") for t in configuration[:4])
    head_size, value_size, position_encoding, _window, soft_cap, *variants = configuration[4:]
    for is_needed, what in (
        (output != dtype, f"attention from {dtype} queries to {output} results"),
        (index != "int32", f"attention with {index} page tables (it takes int32)"),
        (value_size != head_size, "attention whose values have another head size than its keys"),
        (position_encoding, "attention that applies RoPE or ALiBi itself"),
        (any(variants), "attention with use_fp16_qk_reduction or use_token_head_sf"),
    ):
        if is_needed:
            refuse(what)
    kv_cache = _KV_CACHES.get(kv_cache, kv_cache)
    if reason := why_no_attention(dtype, kv_cache, head_size, bool(soft_cap)):
        raise MissingModuleError(reason)
    return load(attention_name(dtype, kv_cache, head_size, bool(soft_cap)))


class UnequalStrides:
    """Takes the place of the module that FlashInfer compiles when K and V differ in strides."""

    def build_and_load(self) -> NoReturn:
        refuse("attention for a K cache and a V cache whose strides differ")


@functools.cache
def load(name: str) -> Any:
    import torch
    import tvm_ffi

    capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
    if capability and (reason := why_not_on(capability)):
        raise MissingModuleError(reason)
    path = FOLDER / f"{name}.dll"
    if sys.platform == "win32":
        # tvm_ffi cannot open a path that is not ASCII, but it finds a loaded DLL by its name.
        ctypes.WinDLL(str(path))
        return tvm_ffi.load_module(path.name)
    return tvm_ffi.load_module(str(path))
