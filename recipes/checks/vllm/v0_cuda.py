"""With vLLM 0.7's CUDA platform selected, attention is xformers' and its kernels are there."""

import ctypes
import importlib
import importlib.metadata
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import cuda_device
import harness
import torch
from harness import CheckError, require
from packaging.requirements import Requirement

OPERATORS = {
    "vllm._C": ("_C::paged_attention_v1", "_C::cutlass_scaled_mm"),
    "vllm._moe_C": ("_moe_C::topk_softmax",),
    "xformers": ("xformers::efficient_attention_forward_cutlass",),
}
# vLLM 0.7 compiles and selects Marlin only from compute capability 8.0 on.
MARLIN_OPERATORS = {
    "vllm._C": ("_C::gptq_marlin_gemm",),
    "vllm._moe_C": ("_moe_C::marlin_gemm_moe",),
}


def load_cuda_runtime() -> None:
    """Load it as CUDA torch does. vLLM's GPU worker looks for it among the loaded DLLs."""
    if torch.version.cuda:
        return
    for folder in os.environ["WINBUILD_DLL_PATH"].split(";"):
        for dll in Path(folder).glob("cudart64_*.dll"):
            ctypes.CDLL(str(dll))


def _require_dependency(name: str) -> None:
    """verify installs every package of the index by name, and a user only vLLM."""
    declared = map(Requirement, importlib.metadata.requires("vllm") or ())
    needed = {r.name for r in declared if not r.marker or r.marker.evaluate({"extra": ""})}
    require(name in needed, f"pip install vllm would not bring {name}")


def _require_kernels(operators_of: Mapping[str, tuple[str, ...]]) -> None:
    for module, operators in operators_of.items():
        importlib.import_module(module)
        for operator in operators:
            has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(operator, "CUDA")
            require(has_kernel, f"{module} registers no CUDA kernel for {operator}")


def _require_refusal(configure: Callable[[], object], reason: str) -> None:
    try:
        configure()
    except ValueError as error:
        require(reason in str(error), f"refused for another reason: {error}")
    else:
        raise CheckError(f"not refused, although {reason}")


def _prefill_operator(dtype: torch.dtype) -> Any:
    """What xformers picks for the shapes and the mask that vLLM gives it."""
    from xformers.ops.fmha import Inputs, attn_bias, dispatch

    on_gpu = type("OnGpu", (torch.Tensor,), {"device": torch.device("cuda", 0)})
    query = torch.empty(1, 64, 8, 4, 128, dtype=dtype).as_subclass(on_gpu)
    mask = attn_bias.BlockDiagonalCausalMask.from_seqlens([40, 24], device=torch.device("cpu"))
    # With CPU torch, xformers would take the GPU for AMD's.
    with mock.patch.object(torch.version, "cuda", torch.version.cuda or "12.1"):
        return dispatch._dispatch_fw(Inputs(query, query, query, attn_bias=mask), False)


def check() -> dict[str, object]:
    load_cuda_runtime()
    if not torch.cuda.is_available():
        cuda_device.pretend()
    from vllm import EngineArgs
    from vllm.attention import get_attn_backend
    from vllm.platforms import current_platform

    require(current_platform.is_cuda(), f"the platform is {type(current_platform).__name__}")
    _require_dependency("xformers")
    _require_kernels(OPERATORS)
    has_marlin = max(map(cuda_device.capability_of, cuda_device.built_architectures())) >= (8, 0)
    if has_marlin:
        _require_kernels(MARLIN_OPERATORS)
    model = harness.model_folder()
    config = EngineArgs(model, dtype="float16").create_engine_config()
    worker = config.parallel_config.worker_cls
    importlib.import_module(worker.rpartition(".")[0])
    importlib.import_module("vllm.worker.multi_step_worker")
    allocator = importlib.import_module("vllm.device_allocator.cumem")
    require(allocator.cumem_available and allocator.lib_name, "the sleep-mode allocator is absent")
    for dtype in (torch.float16, torch.bfloat16):
        for cache in ("auto", "fp8"):
            backend = get_attn_backend(128, dtype, cache, 16, False).get_name()
            require(backend == "XFORMERS", f"attention for {dtype}, {cache} is {backend}")
        operator = _prefill_operator(dtype)
        require(operator.NAME == "cutlassF", f"xformers would run {operator.NAME}")
    _require_refusal(EngineArgs(model, tensor_parallel_size=2).create_engine_config, "no NCCL")
    return {"worker": worker, "attention": backend, "prefill": operator.NAME, "marlin": has_marlin}


if __name__ == "__main__":
    harness.run(check)
