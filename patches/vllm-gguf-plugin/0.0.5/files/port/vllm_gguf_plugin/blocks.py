# SPDX-License-Identifier: Apache-2.0
# mypy: disable-error-code="untyped-decorator"
"""Decodes GGUF's blocks inside a Triton kernel, as they are stored and to their exact values.

Each decoder takes `rows`, a pointer to the start of each row, and `tile`, the number of a run of
256 columns. It returns those weights in float32, with axes that flatten to the columns' order.
A row of 32-weight blocks may end inside a tile. Its last block is then read again in place of
those that it lacks.

Bits are moved in words of four bytes, for four weights at once, because a GPU has few units for
integers. `_bytes` then makes two further axes of each word.
"""

import triton
import triton.language as tl
from gguf import GGMLQuantizationType as WeightType

TILE = tl.constexpr(256)
_EACH_BYTE = tl.constexpr(0x01010101)
# IQ4's 16 values, each plus 128, from the lowest byte up.
_IQ4_LOW = tl.constexpr(0x766A5D4F3F2D1801)
_IQ4_HIGH = tl.constexpr(0xF1D9C5B5A6998D81)


@triton.jit
def _axis(size: tl.constexpr, later_axes: tl.constexpr) -> tl.tensor:
    """Count to `size` along an axis that has this many axes after it."""
    numbers = tl.arange(0, size)
    for _ in tl.static_range(later_axes):
        numbers = tl.expand_dims(numbers, -1)
    return numbers


@triton.jit
def _load(pointer: tl.tensor, dtype: tl.constexpr = tl.uint8) -> tl.tensor:
    return tl.load(pointer.to(tl.pointer_type(dtype))).to(tl.int32)


@triton.jit
def _half(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer.to(tl.pointer_type(tl.float16))).to(tl.float32)


@triton.jit
def _words(start: tl.tensor, count: tl.constexpr) -> tl.tensor:
    """Read words from an address that is a multiple of four."""
    return tl.load(start.to(tl.pointer_type(tl.int32)) + tl.arange(0, count))


@triton.jit
def _unaligned_words(start: tl.tensor, count: tl.constexpr) -> tl.tensor:
    """Read words from an address that is a multiple of two."""
    halves = start.to(tl.pointer_type(tl.uint16)) + 2 * tl.arange(0, count)
    return tl.load(halves).to(tl.int32) | (tl.load(halves + 1).to(tl.int32) << 16)


@triton.jit
def _bits(words: tl.tensor, first: tl.tensor, count: tl.constexpr) -> tl.tensor:
    """Take `count` bits of each byte, from its bit `first` up."""
    return (words >> first) & (((1 << count) - 1) * _EACH_BYTE)


@triton.jit
def _minus(word: tl.tensor, offset: tl.constexpr, byte: tl.constexpr = 0) -> tl.tensor:
    """Give a byte of `word` less `offset`, as a float.

    One instruction makes it the lowest byte of the float 2**23, which is faster than converting.
    """
    order = tl.full((), 0x3004 + byte, tl.int32)
    number = tl.inline_asm_elementwise(
        "prmt.b32 $0, 0x4B000000, $1, $2;", "=r,r,r", [word, order], tl.int32, is_pure=True, pack=1
    )
    return number.to(tl.float32, bitcast=True) - (2.0**23 + offset)


@triton.jit
def _in_order(
    first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor
) -> tl.tensor:
    return tl.join(tl.join(first, third), tl.join(second, fourth))


@triton.jit
def _bytes(
    words: tl.tensor, offset: tl.constexpr, scale: tl.tensor, minimum: tl.tensor = 0.0
) -> tl.tensor:
    """Give `scale * (byte - offset) - minimum` for each byte of the words."""
    return _in_order(
        scale * _minus(words, offset) - minimum,
        scale * _minus(words, offset, 1) - minimum,
        scale * _minus(words, offset, 2) - minimum,
        scale * _minus(words, offset, 3) - minimum,
    )


@triton.jit
def _iq4_value(number: tl.tensor) -> tl.tensor:
    values = tl.where((number & 8) == 0, tl.full((), _IQ4_LOW, tl.uint64), _IQ4_HIGH)
    return _minus((values >> ((number & 7) * 8).to(tl.uint64)).to(tl.int32), 128)


@triton.jit
def _iq4_bytes(words: tl.tensor, scale: tl.tensor) -> tl.tensor:
    words = words >> (4 * _axis(2, 1))
    return _in_order(
        scale * _iq4_value(words),
        scale * _iq4_value(words >> 8),
        scale * _iq4_value(words >> 16),
        scale * _iq4_value(words >> 24),
    )


@triton.jit
def _nibbles(words: tl.tensor) -> tl.tensor:
    """Give the low halves of the bytes, and then their high halves."""
    return _bits(words, 4 * _axis(2, 1), 4)


@triton.jit
def _small_blocks(
    rows: tl.tensor, tile: tl.tensor, columns: tl.tensor, size: tl.constexpr
) -> tl.tensor:
    numbers = tl.minimum(tile * 8 + _axis(8, 2), columns // 32 - 1)
    return rows[:, None, None, None] + numbers * size


@triton.jit
def q4_0(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = _small_blocks(rows, tile, columns, 18)
    return _bytes(_nibbles(_unaligned_words(block + 2, 4)), 8, _half(block))


@triton.jit
def q5_0(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = _small_blocks(rows, tile, columns, 22)
    four_bits = (_load(block + 2 + 2 * _axis(2, 1), tl.uint16) >> (4 * _axis(4, 0))) & 15
    fifth = _bits(four_bits * 0x00204081, 0, 1)  # the product has bit n at 8 * n
    return _bytes(_nibbles(_unaligned_words(block + 6, 4)) | (fifth << 4), 16, _half(block))


@triton.jit
def q8_0(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = _small_blocks(rows, tile, columns, 34)
    return _bytes(~_unaligned_words(block + 2, 8) ^ (127 * _EACH_BYTE), 128, _half(block))


@triton.jit
def iq4_nl(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = _small_blocks(rows, tile, columns, 18)
    return _iq4_bytes(_unaligned_words(block + 2, 4), _half(block))


@triton.jit
def iq4_xs(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block, group = rows[:, None, None, None] + tile * 136, _axis(8, 2)
    low = (_load(block + 4, tl.int32) >> (4 * group)) & 15
    high = (_load(block + 2, tl.uint16) >> (2 * group)) & 3
    scale = _half(block) * _minus(low | (high << 4), 32)
    return _iq4_bytes(_words(block + 8 + 16 * group, 4), scale)


@triton.jit
def _with_scale_and_minimum(block: tl.tensor, words: tl.tensor) -> tl.tensor:
    """Apply the 6-bit scale and minimum that Q4_K and Q5_K have for each 32 weights."""
    group = 2 * _axis(4, 2) + _axis(2, 1)
    first, second = _load(block + 4, tl.int32), _load(block + 8, tl.int32)
    third = _load(block + 12, tl.int32)
    scales = _bits(third, 0, 4) | (_bits(first, 6, 2) << 4)
    minimums = _bits(third, 4, 4) | (_bits(second, 6, 2) << 4)
    scale = tl.where(group < 4, _bits(first, 0, 6), scales) >> (8 * (group % 4))
    minimum = tl.where(group < 4, _bits(second, 0, 6), minimums) >> (8 * (group % 4))
    return _bytes(words, 0, _half(block) * _minus(scale, 0), _half(block + 2) * _minus(minimum, 0))


@triton.jit
def q4_k(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = rows[:, None, None, None] + tile * 144
    return _with_scale_and_minimum(block, _nibbles(_words(block + 16 + 32 * _axis(4, 2), 8)))


@triton.jit
def q5_k(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = rows[:, None, None, None] + tile * 176
    fifth = _bits(_words(block + 16, 8), 2 * _axis(4, 2) + _axis(2, 1), 1)
    low = _nibbles(_words(block + 48 + 32 * _axis(4, 2), 8))
    return _with_scale_and_minimum(block, low | (fifth << 4))


@triton.jit
def q3_k(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = rows[:, None, None, None, None] + tile * 110
    half, quarter, part = _axis(2, 3), _axis(4, 2), _axis(2, 1)
    low = _bits(_unaligned_words(block + 32 + 32 * half + 16 * part, 4), 2 * quarter, 2)
    third = _bits(_unaligned_words(block + 16 * part, 4), 4 * half + quarter, 1)
    group = 8 * half + 2 * quarter + part
    scale_low = (_load(block + 96 + group % 8) >> (4 * half)) & 15
    scale_high = (_load(block + 104 + group % 4) >> (2 * (group // 4))) & 3
    scale = _half(block + 108) * _minus(scale_low | (scale_high << 4), 32)
    return _bytes(low | (third << 2), 4, scale)


@triton.jit
def q6_k(rows: tl.tensor, tile: tl.tensor, columns: tl.tensor) -> tl.tensor:
    block = rows[:, None, None, None, None, None] + tile * 210
    half, nibble, side, part = _axis(2, 4), _axis(2, 3), _axis(2, 2), _axis(2, 1)
    quarter = 2 * nibble + side
    low = _bits(_unaligned_words(block + 64 * half + 32 * side + 16 * part, 4), 4 * nibble, 4)
    high = _bits(_unaligned_words(block + 128 + 32 * half + 16 * part, 4), 2 * quarter, 2)
    scale = _minus(_load(block + 192 + 8 * half + 2 * quarter + part) ^ 128, 128)
    return _bytes(low | (high << 4), 32, _half(block + 208) * scale)


DECODERS = {
    WeightType.Q4_0: q4_0,
    WeightType.Q5_0: q5_0,
    WeightType.Q8_0: q8_0,
    WeightType.Q3_K: q3_k,
    WeightType.Q4_K: q4_k,
    WeightType.Q5_K: q5_k,
    WeightType.Q6_K: q6_k,
    WeightType.IQ4_NL: iq4_nl,
    WeightType.IQ4_XS: iq4_xs,
}
