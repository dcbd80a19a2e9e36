"""The extension loads, registers its operator for CUDA, and checks a call's arguments."""

import importlib
import json
import sys

import torch

OPERATOR = "_vllm_fa2_C::varlen_fwd"


def refusal(q: torch.Tensor) -> str:
    """Enter the CUDA kernel with tensors on the CPU, which it refuses before it needs a driver."""
    tensors = (q, q, q, None, q, q, None, None, None, None)
    options = (1, 1, 0.0, 1.0, False, True, -1, -1, 0.0, False, 0, None)
    cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    try:
        torch.ops._vllm_fa2_C.varlen_fwd.default.redispatch(cuda, *tensors, *options)
    except RuntimeError as error:
        return str(error)
    return ""


def main() -> None:
    importlib.import_module("vllm_flash_attn")
    if not torch._C._dispatch_has_kernel_for_dispatch_key(OPERATOR, "CUDA"):
        sys.exit(f"{OPERATOR} has no CUDA kernel")
    expected = {
        "needs float16 or bfloat16": torch.empty(1, 1, 64),
        "up to 256, not 260": torch.empty(1, 1, 260, dtype=torch.float16),
        "must be on a GPU": torch.empty(1, 1, 64, dtype=torch.float16),
    }
    for words, q in expected.items():
        if words not in (message := refusal(q)):
            sys.exit(f"{OPERATOR} should have said {words!r}, and said {message!r}")
    print("RESULT", json.dumps({"operator": OPERATOR, "refusals": len(expected)}))


if __name__ == "__main__":
    main()
