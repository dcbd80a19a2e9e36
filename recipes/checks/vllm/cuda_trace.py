"""Record the GPU kernels that code calls on meta tensors, in place of running them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode

EXTENSIONS = ("_C", "_C_cache_ops", "_moe_C", "_vllm_fa2_C")
NEED_VALUES = ("aten::_local_scalar_dense", "aten::_unique2", "aten::allclose", "aten::equal")
# It needs the values of its sequence lengths, and calls none of vLLM's kernels.
PLAIN_ATTENTION = "vllm::torch_sdpa_wrapper"
CPU = torch.device("cpu")


def has_cuda_kernel(name: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA"))


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, kernels: set[str]) -> None:
        super().__init__()
        self.kernels = kernels

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if (
            op is torch.ops.aten._to_copy.default
            and args[0].is_meta
            and kwargs.get("device") == CPU
        ):
            # Weights are repacked on the host, where any values will do.
            return torch.zeros_like(args[0], **kwargs)
        if op.name() == "aten::isnan" and args[0].is_meta:  # a scale that was not loaded is NaN
            return torch.zeros_like(args[0], dtype=torch.bool, device=CPU)
        if op.name() in NEED_VALUES and args[0].is_meta:
            # Quantized models read their scales, and test whether those were loaded and agree.
            ones = (torch.ones_like(a, device=CPU) if torch.is_tensor(a) else a for a in args)
            return op(*ones, **kwargs)
        if op.name().startswith("aten::_scaled_mm"):
            self.kernels.add("aten::_scaled_mm")
        if op.namespace == "vllm" and has_cuda_kernel(op.name()) and op.name() != PLAIN_ATTENTION:
            # These operators are Python functions that go on to choose kernels.
            with self:
                cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
                return op.redispatch(cuda, *args, **kwargs)
        if op.namespace in EXTENSIONS and any(isinstance(a, torch.Tensor) for a in args):
            if not has_cuda_kernel(op.name()):
                raise SystemExit(f"{op.name()} is selected, but the wheel has no kernel for it")
            self.kernels.add(op.name())
            if not op._schema.returns:
                return None
            if op.name() == "_vllm_fa2_C::varlen_fwd":
                return [torch.empty_like(args[0]), args[0].new_empty(args[0].shape[1::-1])]
            if op.name() == "_moe_C::moe_wna16_marlin_gemm":
                # vLLM's own meta function for it lacks the last three arguments.
                named = dict(zip((a.name for a in op._schema.arguments), args, strict=False))
                return args[0].new_empty(named["size_m"] * named["top_k"], named["size_n"])
        return op(*args, **kwargs)


@contextmanager
def record() -> Iterator[set[str]]:
    """Yield the set that collects the names of compiled operators and Triton kernels."""
    kernels: set[str] = set()

    def launch(function: Any, *_args: Any, **_kwargs: Any) -> None:
        kernels.add(f"triton::{function.__name__}")

    with (
        patch.object(triton.JITFunction, "run", launch),
        # The meta device has no streams and no allocator.
        patch("vllm.utils.torch_utils._current_stream_tls"),
        patch.object(torch.accelerator, "empty_cache"),
        patch.object(torch.cuda, "device"),
        patch.object(torch.Tensor, "cuda", lambda tensor: tensor.to("meta")),
        patch("torch.fx.experimental._config.meta_nonzero_assume_all_nonzero", True),
        Recorder(kernels),
    ):
        yield kernels
