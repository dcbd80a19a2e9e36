# SPDX-License-Identifier: Apache-2.0
"""For each architecture that is known to be right, transformers' configuration of a file."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from transformers.integrations.gguf import get_gguf_config

from .model_file import AGAIN, INSTEAD, ModelFile
from .registration import LLAMA

Config = dict[str, Any]


def _section(file: ModelFile, name: str = "") -> dict[str, Any]:
    """Give the architecture's keys that begin with `name`, without that beginning."""
    start = f"{file.metadata['general.architecture']}.{name}"
    return {k.removeprefix(start): v for k, v in file.metadata.items() if k.startswith(start)}


def _llama3_scaling(file: ModelFile, theta: float) -> Config:
    """Recognize Llama 3.1's scaling, of which the file has only each frequency's divisor."""
    tensor = file.tensors["rope_freqs.weight"]
    stored = np.fromfile(file.parts[tensor.part], np.float32, tensor.shape[0], offset=tensor.offset)
    factor, context, low, high = float(stored[-1]), 8192, 1.0, 4.0
    turns = context / (2 * math.pi * theta ** (np.arange(len(stored)) / len(stored)))
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    if not np.allclose(stored * ((1 - unscaled) / factor + unscaled), 1, atol=1e-3):
        raise file.refuse(f"scales its positions in a way that is not known. {INSTEAD}")
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": context,
    }


def _scaling(file: ModelFile, theta: float) -> Config:
    keys = _section(file, "rope.scaling.")
    kind = keys.pop("type", "linear" if "factor" in keys else "none")
    keys.pop("finetuned", None)
    factor, context = keys.pop("factor", 1.0), keys.pop("original_context_length", None)
    has_divisors = "rope_freqs.weight" in file.tensors
    if kind == "none":
        return _llama3_scaling(file, theta) if has_divisors else {"rope_type": "default"}
    if keys or has_divisors or kind not in ("linear", "yarn") or (kind == "yarn" and not context):
        raise file.refuse(f"scales its positions in a way that is not known ({kind}). {INSTEAD}")
    original = {"original_max_position_embeddings": context} if kind == "yarn" else {}
    return {"rope_type": kind, "factor": factor, **original}


def _dense(file: ModelFile, model_type: str, model_class: str) -> Config:
    keys = _section(file)
    heads, theta = keys["attention.head_count"], keys.get("rope.freq_base", 10000.0)
    head_size = keys.get("attention.key_length", keys["embedding_length"] // heads)
    if keys.get("rope.dimension_count", head_size) != head_size:
        raise file.refuse(f"rotates only a part of each attention head. {INSTEAD}")
    return {
        "model_type": model_type,
        "architectures": [model_class],
        "num_hidden_layers": keys["block_count"],
        "hidden_size": keys["embedding_length"],
        "intermediate_size": keys["feed_forward_length"],
        "num_attention_heads": heads,
        "num_key_value_heads": keys.get("attention.head_count_kv", heads),
        "head_dim": head_size,
        "max_position_embeddings": keys["context_length"],
        "rms_norm_eps": keys["attention.layer_norm_rms_epsilon"],
        "rope_parameters": {"rope_theta": theta, **_scaling(file, theta)},
    }


def _llama(file: ModelFile) -> Config:
    return _dense(file, "llama", LLAMA) | {
        "qkv_bias": "blk.0.attn_q.bias" in file.tensors,
        "attention_bias": "blk.0.attn_output.bias" in file.tensors,
    }


def _qwen3(file: ModelFile) -> Config:
    return _dense(file, "qwen3", "Qwen3ForCausalLM")


def _gemma3(file: ModelFile) -> Config:
    config, keys = _dense(file, "gemma3_text", "Gemma3ForCausalLM"), _section(file)
    layers, window = config["num_hidden_layers"], keys.get("attention.sliding_window")
    local = {"rope_type": "default", "rope_theta": keys.get("rope.freq_base_swa", 10000.0)}
    # The file does not hold these two. Every sixth layer sees the whole context, and only the
    # 27B model, which has 62 layers, does not scale its queries by the size of a head.
    is_local = [bool(window) and (n + 1) % 6 != 0 for n in range(layers)]
    share = config["hidden_size"] // config["num_attention_heads"]
    return config | {
        "layer_types": ["sliding_attention" if each else "full_attention" for each in is_local],
        "query_pre_attn_scalar": share if layers == 62 else config["head_dim"],
        "sliding_window": window or config["max_position_embeddings"],
        "final_logit_softcapping": keys.get("final_logit_softcapping"),
        "rope_parameters": {
            "full_attention": config["rope_parameters"],
            "sliding_attention": local,
        },
    }


def _qwen35(file: ModelFile) -> Config:
    config: Config = get_gguf_config(file.metadata, tuple(file.tensors))
    config["rope_parameters"] |= _scaling(file, config["rope_parameters"]["rope_theta"])
    return config


_CONFIGS: dict[str, Callable[[ModelFile], Config]] = {
    "llama": _llama,
    "qwen2": _llama,
    "qwen3": _qwen3,
    "qwen35": _qwen35,
    "gemma3": _gemma3,
}


def config_of(file: ModelFile) -> Config:
    """Give the model's config.json, or raise if its answers would not be known to be right."""
    name, keys = file.metadata["general.architecture"], _section(file)
    if name not in _CONFIGS:
        served = ", ".join(_CONFIGS)
        raise file.refuse(f"has the architecture {name}, and only {served} are served. {INSTEAD}")
    if keys.get("expert_count"):
        raise file.refuse(f"is a mixture of experts, which is not served from GGUF. {INSTEAD}")
    if keys.get("pooling_type") or not keys.get("attention.causal", True):
        raise file.refuse(f"is an embedding model, which is not served from GGUF. {INSTEAD}")
    try:
        config = _CONFIGS[name](file)
        config["vocab_size"] = file.tensors["token_embd.weight"].shape[0]
    except KeyError as key:
        raise file.refuse(f"is not a whole model: it lacks {key}. {AGAIN}") from None
    return config | {
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "dtype": "bfloat16",  # these models were trained in it, and some overflow in float16
        "bos_token_id": file.metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": file.metadata.get("tokenizer.ggml.eos_token_id"),
        "pad_token_id": None,
    }
