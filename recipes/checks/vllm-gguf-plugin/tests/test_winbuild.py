"""Each way of multiplying gives what the gguf package's own decoding does, for every type."""

import gguf
import numpy as np
import pytest
import torch
from vllm_gguf_plugin import kernels
from vllm_gguf_plugin.description import PACKED

ROWS = 200  # which fills no whole number of tiles


def random_weights(kind, columns):
    """Give rows of random blocks, without those whose scale is huge or not a number."""
    block, size = gguf.GGML_QUANT_SIZES[kind]
    count = ROWS * columns // block
    blocks = np.random.default_rng(0).integers(0, 256, (40 * count, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(1)
    weights = blocks[(largest > 0.05) & (largest < 50)][:count].reshape(ROWS, -1)
    return torch.tensor(weights).cuda(), torch.tensor(gguf.dequantize(weights, kind)).cuda()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", PACKED)
def test_products_and_values(name, dtype, monkeypatch):
    kind = int(gguf.GGMLQuantizationType[name])
    columns = 768 if gguf.GGML_QUANT_SIZES[kind][0] == 256 else 576
    weights, values = random_weights(kind, columns)
    decoded = kernels.decode(weights, kind, columns, torch.float32)
    assert (decoded - values).abs().max() <= (0 if kind in kernels.DECODERS else 0.1)
    torch.manual_seed(0)
    for tokens in (1, 2, 8, 16, 17, 64, 65):
        x = torch.randn(tokens, columns, dtype=dtype, device="cuda")
        expected = x.float() @ values.T
        error = kernels.multiply(x, weights, kind) - expected
        assert error.norm() < 0.02 * expected.norm(), tokens
    monkeypatch.setattr(kernels, "_DECODED_AT_ONCE", 1)
    error = kernels.multiply(x, weights.repeat(3, 1), kind) - expected.repeat(1, 3)
    assert error.norm() < 0.02 * expected.repeat(1, 3).norm()
