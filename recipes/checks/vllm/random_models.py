"""Small models of real families, with their real head sizes and with random weights."""

import math
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 1024
_SIZES: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
_HYBRID = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
_HYBRID_EXPERTS = {"shared_expert_intermediate_size": 256, **_HYBRID, **_EXPERTS}
_GEMMA = {
    "num_hidden_layers": 6,
    "head_dim": 256,
    "sliding_window": 48,
    "tie_word_embeddings": True,
}
_GEMMA4 = {
    "model_type": "gemma4_text",
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": VOCABULARY,
    **_GEMMA,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama"},
    "qwen3": {"model_type": "qwen3"},
    "qwen3-moe": {"model_type": "qwen3_moe", **_EXPERTS},
    "qwen3.5": {"model_type": "qwen3_5_text", **_HYBRID},
    "qwen3.5-moe": {"model_type": "qwen3_5_moe_text", **_HYBRID_EXPERTS},
    "qwen3-next": {"model_type": "qwen3_next", **_HYBRID_EXPERTS},
    "qwen4": {
        "model_type": "qwen4_exp_text",
        "output_gate_type": "sigmoid",
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 2048,
        "indexer_compress_ratio": 4,
        **_HYBRID_EXPERTS,
    },
    "gemma3": {"model_type": "gemma3_text", **_GEMMA},
    "gemma4": _GEMMA4,
    "gemma4-moe": {"enable_moe_block": True, "top_k_experts": 2, **_GEMMA4, **_EXPERTS},
    "gpt-oss": {
        "model_type": "gpt_oss",
        "head_dim": 64,
        "num_attention_heads": 8,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "intermediate_size": 512,
        "sliding_window": 48,
        "max_position_embeddings": 131072,
    },
}
_LOGIT_SPREAD = 1.5
# The size of a matrix's outputs, where it is not that of its inputs.
_GAINS = {"down_proj": 0.5, "out_proj": 0.5, "o_proj": 1.5, "lm_head": _LOGIT_SPREAD}


def config_of(family: str, **changes: Any) -> Any:
    """Any other name is taken for a `model_type` of transformers."""
    return AutoConfig.for_model(**_SIZES | FAMILIES.get(family, {"model_type": family}) | changes)


def _inputs_of(name: str, weight: Any, model_type: str) -> int:
    if ".experts." in name:
        return int(weight.shape[-2 if model_type == "gpt_oss" else -1])
    return math.prod(weight.shape[1:])


def randomize(model: Any) -> Any:
    """Give weights that all count, and that amplify rounding no more than trained ones do.

    With transformers' initial values a delta net forgets its state at once, and Gemma 4 attends
    so sharply that bfloat16 and float32 disagree.
    """
    config = model.requires_grad_(False).config.get_text_config()
    root = config.hidden_size**0.5
    embedding = 2 / root if config.model_type.startswith("gemma") else 0.5  # Gemma scales it up
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.uniform_(0.01, 0.2).log_()
        elif weight.ndim == 1 or name.endswith("bias"):
            weight += (0.05 if name.endswith("bias") else 0.2) * torch.randn_like(weight)
        elif "embed_tokens" in name:
            weight.normal_(0, embedding)
        else:
            gain = next((gain for part, gain in _GAINS.items() if f".{part}" in f".{name}"), 1)
            weight.normal_(0, gain * _inputs_of(name, weight, config.model_type) ** -0.5)
        if config.model_type == "gemma4_text" and name.endswith("k_norm.weight"):
            weight *= len(weight) ** -0.5
    if config.tie_word_embeddings:  # without the signs, it would only repeat its last token
        norm = model.get_decoder().norm
        offset = float(norm.weight.mean() < 0.5)  # some families store it less 1
        factors = torch.randn_like(norm.weight).sign() * _LOGIT_SPREAD / (embedding * root)
        norm.weight.copy_((norm.weight + offset) * factors - offset)
    return model.eval().to(torch.bfloat16)


def random_model(config: Any, kind: Any = AutoModelForCausalLM) -> Any:
    torch.manual_seed(0)
    return randomize(kind.from_config(config))
