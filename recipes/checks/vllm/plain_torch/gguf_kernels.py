"""Puts the gguf package's own decoding in place of vllm-gguf-plugin's kernels."""

import importlib
from typing import Any

import gguf
import torch


def _decode(weights: Any, kind: int, columns: int, dtype: Any) -> Any:
    if kind == importlib.import_module("vllm_gguf_plugin.kernels").FLOAT:
        return weights.view(dtype)
    return torch.tensor(gguf.dequantize(weights.numpy(), kind), dtype=dtype).view(-1, columns)


def _multiply(x: Any, weights: Any, kind: int) -> Any:
    return x @ _decode(weights, kind, x.shape[1], x.dtype).T


def replace() -> None:
    kernels = importlib.import_module("vllm_gguf_plugin.kernels")
    vars(kernels).update(decode=_decode, multiply=_multiply)
