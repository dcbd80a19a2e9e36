"""Writes a GGUF file with Qwen3-8B's layers and random blocks, in the types of Q4_K_M.

Speed does not depend on the values, and converting a real model would take 16 GB and minutes.
"""

import functools
import importlib
import json
from pathlib import Path
from typing import Any

from ..start.models import QWEN3_8B

_HIDDEN, _INNER = QWEN3_8B["hidden_size"], QWEN3_8B["intermediate_size"]
_LAYERS, _HEAD = QWEN3_8B["num_hidden_layers"], QWEN3_8B["head_dim"]
_KEYS = QWEN3_8B["num_key_value_heads"] * _HEAD
_MATRICES = {
    "attn_q": (_HIDDEN, _HIDDEN),
    "attn_k": (_KEYS, _HIDDEN),
    "attn_v": (_KEYS, _HIDDEN),
    "attn_output": (_HIDDEN, _HIDDEN),
    "ffn_gate": (_INNER, _HIDDEN),
    "ffn_up": (_INNER, _HIDDEN),
    "ffn_down": (_HIDDEN, _INNER),
}
_NORMS = {"attn_norm": _HIDDEN, "ffn_norm": _HIDDEN, "attn_q_norm": _HEAD, "attn_k_norm": _HEAD}
# The size of a block, and the place and the values of its 16-bit scales.
_BLOCKS = {"Q4_K": (144, 0, [1e-4, 7.5e-4]), "Q6_K": (210, 208, [1e-5])}


@functools.cache
def _blocks(kind: str, rows: int, columns: int) -> Any:
    numpy, (size, place, values) = importlib.import_module("numpy"), _BLOCKS[kind]
    blocks = numpy.random.default_rng(0).integers(0, 256, (rows, columns // 256, size), "uint8")
    blocks[:, :, place : place + 2 * len(values)] = numpy.array(values, "float16").view("uint8")
    return blocks.reshape(rows, -1)


def _add_tokenizer(writer: Any, model: Path) -> list[str]:
    tokenizer = json.loads((model / "tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens := sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if number in special else 1 for number in range(len(vocabulary))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    return tokens


def write_gguf(model: Path, path: Path) -> None:
    """Write the file, with the tokenizer of `model`, which is SmolLM2's folder."""
    gguf, numpy = map(importlib.import_module, ("gguf", "numpy"))
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_block_count(_LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(_HIDDEN)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(_HIDDEN // _HEAD)
    writer.add_head_count_kv(_KEYS // _HEAD)
    writer.add_key_length(_HEAD)
    writer.add_value_length(_HEAD)
    writer.add_layer_norm_rms_eps(1e-6)
    tokens = _add_tokenizer(writer, model)

    def add(name: str, has_more_bits: bool, *shape: int) -> None:
        kind = "Q6_K" if has_more_bits else "Q4_K"
        data = _blocks(kind, *shape)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType[kind])

    add("token_embd", False, len(tokens), _HIDDEN)
    # Some builds of llama.cpp's server fail on half a character, so no such token is ever best.
    _blocks("Q6_K", len(tokens), _HIDDEN)[[not token.isascii() for token in tokens]] = 0
    add("output", True, len(tokens), _HIDDEN)
    writer.add_tensor("output_norm.weight", numpy.ones(_HIDDEN, "float32"))
    for layer in range(_LAYERS):
        for name, shape in _MATRICES.items():
            # Q4_K_M has these two in 6 bits in half of the layers.
            add(f"blk.{layer}.{name}", name in ("attn_v", "ffn_down") and layer % 2 == 0, *shape)
        for name, size in _NORMS.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", numpy.ones(size, "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
