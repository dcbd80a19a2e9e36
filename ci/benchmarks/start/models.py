"""Shapes of larger models, which run with random weights and another model's tokenizer."""

import json
import shutil
from pathlib import Path
from typing import Any

QWEN3_8B: dict[str, Any] = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "float16",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
_THREE_BITS = {
    "quant_method": "auto-round",
    "bits": 3,
    "group_size": 128,
    "sym": True,
    "packing_format": "auto_round:auto_gptq",
}
SHAPES: dict[str, dict[str, object]] = {
    "8b-in-16-bits": QWEN3_8B,
    "8b-in-fp8": QWEN3_8B | {"quantization_config": _FP8},
    "8b-in-4-bits": QWEN3_8B | {"quantization_config": _GPTQ},
    "8b-in-3-bits": QWEN3_8B | {"quantization_config": _THREE_BITS},
    "hybrid": {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        "dtype": "bfloat16",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
    },
}


def write_shape(name: str, model: Path, folder: Path) -> Path:
    """Make a model's folder for `--load-format dummy`, with the tokenizer of `model`."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    given = json.loads((model / "config.json").read_bytes())
    config = {key: given[key] for key in ("vocab_size", "bos_token_id", "eos_token_id")}
    config |= {"max_position_embeddings": 4096, "tie_word_embeddings": False, **SHAPES[name]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
