# SPDX-License-Identifier: Apache-2.0
"""Undoes what llama.cpp's converter did to the names, the order and the values of weights."""

import re
from typing import Any

import torch

_OUTSIDE_LAYERS = {
    "token_embd.weight": "model.embed_tokens.weight",
    "output_norm.weight": "model.norm.weight",
    "output.weight": "lm_head.weight",
}
_IN_A_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_ONLY_IN = {
    "gemma3": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
    "qwen35": {
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
        "ssm_a": "linear_attn.A_log",
        "ssm_dt.bias": "linear_attn.dt_bias",
    },
}
_LAYER = re.compile(r"blk\.(\d+)\.((\w+)(\.weight|\.bias)?)")
_MATRIX = re.compile(r"(_proj(_\w+)?|embed_tokens|lm_head)\.weight$")


def is_unused(name: str, config: dict[str, Any]) -> bool:
    """Tell whether a tensor is in the configuration already, or in a layer that drafts tokens."""
    layer = re.match(r"blk\.(\d+)\.", name)
    return int(layer[1]) >= config["num_hidden_layers"] if layer else name == "rope_freqs.weight"


def original_name(name: str, architecture: str) -> str | None:
    """Give a tensor's name in transformers, or None if the architecture has no such tensor."""
    if not (match := _LAYER.fullmatch(name)):
        return _OUTSIDE_LAYERS.get(name)
    layer, whole, stem, suffix = match.groups()
    names = _IN_A_LAYER | _ONLY_IN.get(architecture, {})
    found = names.get(whole) or (names[stem] + suffix if stem in names and suffix else None)
    return found and f"model.layers.{layer}.{found}"


def is_matrix(original: str) -> bool:
    """Tell whether this weight belongs to a linear layer or an embedding, and so stays packed."""
    return bool(_MATRIX.search(original))


def tiled_inputs(architecture: str, config: dict[str, Any]) -> dict[str, list[int]]:
    """Name the layers whose columns the converter reordered, each with the two sizes it swapped.

    Columns cannot be moved between blocks, so these layers reorder their input instead.
    """
    if architecture != "qwen35":
        return {}
    keys, values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    return {"out_proj": [keys, values // keys]} if values > keys else {}


def _swap_rows(weight: Any, *sizes: int) -> Any:
    """View the rows as having these four sizes, and swap the second and third."""
    return weight.unflatten(0, sizes).transpose(1, 2).flatten(0, 3)


def _restore_gated_delta_net(name: str, weight: Any, config: dict[str, Any]) -> Any:
    """The converter lists the first value head of each key head, then the second, and so on."""
    keys, values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    if name in ("norm.weight", "out_proj.weight"):
        return weight
    has_queries_and_keys = name in ("in_proj_qkv.weight", "conv1d.weight")
    first = 2 * keys * config["linear_key_head_dim"] if has_queries_and_keys else 0
    weight[first:] = _swap_rows(weight[first:], 1, values // keys, keys, -1)
    if name == "A_log":
        return torch.log(-weight)
    return weight[:, None] if name == "conv1d.weight" else weight


def restore(original: str, weight: Any, architecture: str, config: dict[str, Any]) -> Any:
    """Give a weight as it was before the conversion. A matrix may be rows of packed bytes."""
    if inside := original.partition(".linear_attn.")[2]:
        return _restore_gated_delta_net(inside, weight, config)
    if architecture in ("gemma3", "qwen35") and original.endswith("norm.weight"):
        return weight.float() - 1  # these models add the one when they run
    if architecture == "llama" and re.search(r"\.[qk]_proj\.", original):
        # The converter put the two numbers that rotate together side by side.
        return _swap_rows(weight, -1, config["head_dim"] // 2, 2, 1)
    return weight
