"""vllm-gguf-plugin's extension loads, and its Triton kernels compile for the RTX cards."""

import importlib
import itertools
import json
import os
from functools import partial
from pathlib import Path

import cuda_device
import torch
from triton_attention import compile_launches, require

OPERATORS = ("_C_gguf::ggml_dequantize", "_C_gguf::ggml_mul_mat_vec_a8")
COLUMNS, MOST_TOKENS = 512, 64


def main() -> None:
    os.environ["TRITON_CACHE_DIR"] = str(Path("triton-cache").absolute())
    cuda_device.pretend()
    from gguf import GGML_QUANT_SIZES
    from vllm_gguf_plugin import blocks, kernels

    importlib.import_module("vllm_gguf_plugin._C_gguf")
    for operator in OPERATORS:
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(operator, "CUDA")
        require(has_kernel, f"{operator} has no CUDA kernel")
    oldest, *others = cuda_device.CARDS.values()
    x, compiled = torch.zeros(MOST_TOKENS, COLUMNS, dtype=torch.bfloat16), {}
    for kind, card in zip(blocks.DECODERS, itertools.cycle(others), strict=False):
        block, size = GGML_QUANT_SIZES[kind]
        weights = torch.zeros(64, COLUMNS // block * size, dtype=torch.uint8)
        compile_launches(oldest, partial(kernels.decode, weights, kind, COLUMNS, torch.float16))
        product, _ = compile_launches(card, partial(kernels.multiply, x, weights, kind))
        require("mma.sync" in product.asm["ptx"], f"{kind.name} uses no tensor cores")
        compiled[kind.name] = [oldest.sm, card.sm]
    print("RESULT", json.dumps(compiled))


if __name__ == "__main__":
    main()
