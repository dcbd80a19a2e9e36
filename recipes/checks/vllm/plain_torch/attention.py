"""Paged causal attention. A cache has the shape (blocks, heads, block size, head size)."""

from itertools import pairwise

import torch
from torch import Tensor


def cpu_attn_get_scheduler_metadata(**_: object) -> Tensor:
    return torch.empty(0)


def cpu_attn_reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *_: object,
    **__: object,
) -> None:
    tokens = (slot_mapping[: len(key)] >= 0).nonzero().flatten()
    slots, block_size = slot_mapping[tokens], key_cache.shape[2]
    key_cache[slots // block_size, :, slots % block_size] = key[tokens]
    value_cache[slots // block_size, :, slots % block_size] = value[tokens]


def cpu_attention_with_kv_cache(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    block_table: Tensor,
    sliding_window: int = -1,
    **_: object,
) -> None:
    block_size = key_cache.shape[2]
    for row, (start, end) in enumerate(pairwise(query_start_loc.tolist())):
        positions = torch.arange(int(seq_lens[row]))
        blocks, offsets = block_table[row, positions // block_size].long(), positions % block_size
        behind = positions[start - end :, None] - positions
        reach = sliding_window if sliding_window > 0 else len(positions)
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            key_cache[blocks, :, offsets].transpose(0, 1),
            value_cache[blocks, :, offsets].transpose(0, 1),
            attn_mask=(behind >= 0) & (behind < reach),
            scale=scale,
            enable_gqa=True,
        ).transpose(0, 1)
