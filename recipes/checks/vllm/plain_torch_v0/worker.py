"""The CPU worker, with its paged KV cache read and written by plain torch."""

from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops
from vllm.worker.cpu_worker import CPUWorker


def _by_slot(cache: Tensor, like: Tensor) -> Tensor:
    """Nothing else reads the cache, so its layout is free: one row for each slot."""
    return cache.view(-1, cache.shape[1], like.shape[-1])


def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, *_: object
) -> None:
    _by_slot(key_cache, key)[slots] = key
    _by_slot(value_cache, value)[slots] = value


def paged_attention_v1(out: Tensor, query: Tensor, *arguments: Any) -> None:
    key_cache, value_cache, kv_heads, scale, block_tables, lengths, block_size = arguments[:7]
    for row, length in enumerate(lengths.tolist()):
        positions = torch.arange(length)
        slots = block_tables[row, positions // block_size] * block_size + positions % block_size
        keys, values = (
            _by_slot(cache, query)[slots].repeat_interleave(query.shape[1] // kv_heads, 1)
            for cache in (key_cache, value_cache)
        )
        weights = (torch.einsum("hd,thd->ht", query[row], keys) * scale).softmax(-1)
        out[row] = torch.einsum("ht,thd->hd", weights, values)


class PlainTorchWorker(CPUWorker):  # type: ignore[misc, unused-ignore]
    def init_device(self) -> None:
        for function in (reshape_and_cache, paged_attention_v1):
            setattr(_custom_ops, function.__name__, function)
        if not hasattr(torch.ops._C, "silu_and_mul"):  # the layer looks it up, and never calls it
            torch.library.define("_C::silu_and_mul", "(Tensor! out, Tensor input) -> ()")
        super().init_device()
