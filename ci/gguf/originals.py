"""Writes models with random weights, as transformers saves them, for llama.cpp to convert."""

import codecs
import contextlib
import importlib
import io
import json
import shutil
from pathlib import Path
from typing import Any

_PIECES = 384
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama", "rope_parameters": {"rope_theta": 5e5, **_LLAMA3}},
    "qwen2": {"model_type": "qwen2", "rope_parameters": {"rope_theta": 1e4, **_YARN}},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True},
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "sliding_window": 48,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    },
    "qwen3.5": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 4,
        "head_dim": 256,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [11, 11, 10],
            "mrope_interleaved": True,
        },
    },
}


def _write_small_tokenizer(folder: Path) -> None:
    sentencepiece = importlib.import_module("sentencepiece")
    with contextlib.redirect_stdout(io.StringIO()):
        text = codecs.decode(importlib.import_module("this").s, "rot13")
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text.splitlines()),
            model_writer=file,
            model_type="bpe",
            vocab_size=_PIECES,
            byte_fallback=True,
            minloglevel=2,
        )


def write_original(family: str, width: int, real_model: Path, folder: Path) -> Path:
    """Write a model in which every weight counts, so that a misplaced one changes the answer."""
    transformers = importlib.import_module("transformers")
    models = importlib.import_module("recipes.checks.vllm.random_models")
    folder.mkdir(parents=True)
    if family == "qwen3.5":  # the converter takes only a tokenizer that it knows
        for path in real_model.glob("tokenizer*.json"):
            shutil.copy(path, folder)
        words = json.loads((real_model / "config.json").read_bytes())["vocab_size"]
    else:
        _write_small_tokenizer(folder)
        words = _PIECES
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": max(32, width // 4)}
    sizes |= {"vocab_size": words, "max_position_embeddings": 2048}
    sizes |= {"query_pre_attn_scalar": sizes["head_dim"], "bos_token_id": 1, "eos_token_id": 2}
    if family == "qwen2":  # whose files cannot state the size of a head
        sizes["num_attention_heads"] = width // sizes["head_dim"]
        sizes["num_key_value_heads"] = sizes["num_attention_heads"] // 2
    config = transformers.AutoConfig.for_model(**sizes | FAMILIES[family])
    models.random_model(config).save_pretrained(folder)
    return folder
