# SPDX-License-Identifier: Apache-2.0
# mypy: disable-error-code="untyped-decorator"
"""Multiplies by weights in GGUF's blocks, in the way that suits the number of tokens.

| Tokens | Way |
|---|---|
| One, or a few if the next way is not open | The plugin's CUDA kernel, which is llama.cpp's |
| Up to 64, from RTX 30 on | A Triton kernel that decodes the blocks for the tensor cores |
| More | Decoding some rows at a time, and cuBLAS |

vLLM's Marlin kernels cannot take these weights unchanged: they have no minimum for each group,
which Q4_K and Q5_K need, and no groups of 16, which Q6_K needs.
"""

import functools
import importlib
from typing import Any

import torch
import triton
import triton.language as tl
from gguf import GGML_QUANT_SIZES
from vllm.platforms import current_platform

from .blocks import DECODERS, TILE

FLOAT = -1  # in place of a type of GGUF's: the weights have the type of the input
_FEW_TOKENS = 8
_TOKEN_TILES = (16, 32, 64)
_ROWS = tl.constexpr(64)
_DECODED_ROWS = tl.constexpr(4)
_ADDED = tl.constexpr(512)
_DECODED_AT_ONCE = 1 << 26  # weights. It bounds the memory that a step needs


@triton.jit
def _tile(
    rows: tl.tensor, tile: tl.tensor, columns: tl.tensor, decoder: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Give a tile's weights, and the numbers of its columns."""
    values = tl.reshape(decoder(rows, tile, columns), (rows.shape[0], TILE))
    return values, tile * TILE + tl.arange(0, TILE)[None, :]


@triton.jit(do_not_specialize=["tokens", "outputs", "stride", "tiles_each"])
def _partial_products(
    x: tl.tensor,
    weights: tl.tensor,
    partial: tl.tensor,
    tokens: tl.tensor,
    outputs: tl.tensor,
    columns: tl.tensor,
    stride: tl.tensor,
    tiles_each: tl.tensor,
    decoder: tl.constexpr,
    alignment: tl.constexpr,
    token_tile: tl.constexpr,
) -> None:
    row, share = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS), tl.program_id(1)
    rows = weights + tl.minimum(row, outputs - 1).to(tl.int64) * stride * alignment
    token, first = tl.arange(0, token_tile), share * tiles_each
    total = tl.zeros((_ROWS, token_tile), tl.float32)
    for tile in range(first, tl.minimum(first + tiles_each, tl.cdiv(columns, TILE))):
        values, column = _tile(rows, tile, columns, decoder)
        is_input = (token[:, None] < tokens) & (column < columns)
        inputs = tl.load(x + token[:, None] * columns + column, is_input, 0.0)
        total = tl.dot(values.to(inputs.dtype), tl.trans(inputs), total)
    place = (share * tokens + token[None, :]) * outputs + row[:, None]
    tl.store(partial + place, total, (token[None, :] < tokens) & (row[:, None] < outputs))


@triton.jit(do_not_specialize=["size", "shares"])
def _add(partial: tl.tensor, y: tl.tensor, size: tl.tensor, shares: tl.tensor) -> None:
    place = tl.program_id(0) * _ADDED + tl.arange(0, _ADDED)
    total = tl.zeros((_ADDED,), tl.float32)
    for share in range(shares):
        total += tl.load(partial + share * size + place, place < size)
    tl.store(y + place, total, place < size)


@triton.jit(do_not_specialize=["outputs", "stride"])
def _decode(
    weights: tl.tensor,
    y: tl.tensor,
    outputs: tl.tensor,
    columns: tl.tensor,
    stride: tl.tensor,
    decoder: tl.constexpr,
    alignment: tl.constexpr,
) -> None:
    tiles = tl.cdiv(columns, TILE)
    row = tl.program_id(0) // tiles * _DECODED_ROWS + tl.arange(0, _DECODED_ROWS)
    rows = weights + tl.minimum(row, outputs - 1).to(tl.int64) * stride * alignment
    values, column = _tile(rows, tl.program_id(0) % tiles, columns, decoder)
    place = row[:, None].to(tl.int64) * columns + column
    tl.store(y + place, values, (row[:, None] < outputs) & (column < columns))


@functools.cache
def _cuda() -> Any:
    importlib.import_module("vllm_gguf_plugin._C_gguf")
    return torch.ops._C_gguf


def _reading(weights: Any, kind: int) -> dict[str, Any]:
    """Give a kernel's arguments for these weights. It reads aligned rows in wider loads."""
    size = GGML_QUANT_SIZES[kind][1]
    alignment = min(16, size & -size)
    stride = weights.stride(0) // alignment
    return {"decoder": DECODERS[kind], "alignment": alignment, "stride": stride}


def decode(weights: Any, kind: int, columns: int, dtype: Any) -> Any:
    """Give the values of rows of bytes."""
    if kind == FLOAT:
        return weights.view(dtype)
    count = len(weights)
    if kind not in DECODERS:
        return _cuda().ggml_dequantize(weights, kind, count, columns, dtype)
    y = weights.new_empty((count, columns), dtype=dtype)
    programs = triton.cdiv(count, _DECODED_ROWS.value) * triton.cdiv(columns, TILE.value)
    _decode[(programs,)](weights, y, count, columns, **_reading(weights, kind), num_warps=1)
    return y


@functools.cache
def _uses_tensor_cores(kind: int, dtype: Any) -> bool:
    """Triton does not use those of RTX 20 cards."""
    return kind in DECODERS and dtype.itemsize == 2 and current_platform.has_device_capability(80)


def _on_tensor_cores(x: Any, weights: Any, kind: int) -> Any:
    """Divide the columns into shares, so that even a small matrix keeps every processor busy."""
    (tokens, columns), outputs = x.shape, len(weights)
    blocks, tiles = triton.cdiv(outputs, _ROWS.value), triton.cdiv(columns, TILE.value)
    wanted = 2 * torch.cuda.get_device_properties(x.device).multi_processor_count / blocks
    tiles_each = triton.cdiv(tiles, max(1, round(wanted)))
    shares = triton.cdiv(tiles, tiles_each)
    partial = x.new_empty((shares, tokens, outputs), dtype=torch.float32)
    _partial_products[blocks, shares](
        *(x, weights, partial, tokens, outputs, columns),
        tiles_each=tiles_each,
        token_tile=next(size for size in _TOKEN_TILES if tokens <= size),
        num_stages=1,
        **_reading(weights, kind),
    )
    y = x.new_empty((tokens, outputs))
    _add[(triton.cdiv(y.numel(), _ADDED.value),)](partial, y, y.numel(), shares)
    return y


def multiply(x: Any, weights: Any, kind: int) -> Any:
    """Give `x` times the transposed values of `weights`. `x` must be contiguous."""
    (tokens, columns), outputs = x.shape, len(weights)
    if kind == FLOAT:
        return x @ weights.view(x.dtype).T
    if 1 < tokens <= _TOKEN_TILES[-1] and _uses_tensor_cores(kind, x.dtype):
        return _on_tensor_cores(x, weights, kind)
    if 0 < tokens <= _FEW_TOKENS:
        return _cuda().ggml_mul_mat_vec_a8(weights, x, kind, outputs)
    y = x.new_empty((tokens, outputs))
    step = max(1, _DECODED_AT_ONCE // columns // 256) * 256
    for rows, products in zip(weights.split(step), y.split(step, 1), strict=True):
        torch.mm(x, decode(rows, kind, columns, x.dtype).T, out=products)
    return y


@functools.cache
def compile_for(kind: int, dtype: Any, device: Any) -> None:
    """Compile the kernels of a type now. Otherwise a request would wait for some of them."""
    if kind in DECODERS:
        block, size = GGML_QUANT_SIZES[kind]
        weights = torch.zeros(16, TILE.value // block * size, dtype=torch.uint8, device=device)
        for tokens in (*_TOKEN_TILES, _TOKEN_TILES[-1] + 1):
            multiply(torch.zeros(tokens, TILE.value, dtype=dtype, device=device), weights, kind)
