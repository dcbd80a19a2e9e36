"""The cases of the model checks. A name is a family, then a format and options, joined by `+`."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from low_bits import FORMATS, quantize
from model_faults import halve_adapter, main_kernel
from random_models import FAMILIES, config_of, random_model
from safetensors.torch import load, save_file

OPTIONS: dict[str, dict[str, Any]] = {
    "fp8-kv": {"kv_cache_dtype": "fp8"},
    "fp8-on-load": {"quantization": "fp8"},
    "mtp": {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}},
    "ngram": {
        "speculative_config": {"method": "ngram", "num_speculative_tokens": 3}
        | {"prompt_lookup_min": 1, "prompt_lookup_max": 3}
    },
    "lora": {"enable_lora": True},
    "offload": {"cpu_offload_gb": 0.005},
    # What the recipes for GeForce cards in upstream's sdist set, beyond the above and sizes.
    "trtllm": {
        "attention_backend": "FLASHINFER",
        "attention_config": {"use_trtllm_attention": True},
        "block_size": 128,
    },
    "flashinfer-experts": {"moe_backend": "flashinfer_cutlass"},
}
# Two more formats are FP8 with a config that does not name the layers which stay in 16 bits. In the
# second, such a layer is one of three that vLLM joins.
_FORMATS = FORMATS | {
    "unlisted-fp8": replace(FORMATS["fp8"], others=None),
    "partly-fp8": replace(FORMATS["fp8"], others=None, layers=r".*(?<!\.k)_proj\.weight"),
}
# The slowest come first.
TEXT_CASES = (
    "qwen3.5+awq+mtp+fp8-kv",
    "qwen3.5+mtp",
    "qwen3.5-moe+fp8-kv+trtllm",
    "qwen3.5+fp8-kv",
    "qwen3.5+nvfp4+fp8-kv",
    *(f"gemma4-moe+{changes}" for changes in ("fp8", "nvfp4+fp8-kv")),
    *(f"qwen3-moe+{form}" for form in ("3-bit", "awq", "fp8", "nvfp4")),
    *reversed(FAMILIES),
    *(f"gemma4+{change}" for change in ("awq", "fp8-kv")),
    "gpt-oss+mxfp4",
    *(f"qwen3+{form}" for form in ("awq", "gptq", "autoround", "3-bit", "fp8", "nvfp4")),
    *(f"qwen3+{option}" for option in ("fp8-kv", "fp8-on-load", "lora", "ngram", "offload")),
    *(f"qwen3-moe+{change}" for change in ("flashinfer-experts", "unlisted-fp8")),
)
# By a part of a case's name: the first architecture that serves it, and what the refusal must say.
_REFUSALS = {
    "flashinfer-experts": (math.inf, "Leave out --moe-backend"),
    "unlisted-fp8": (math.inf, "no scales for model.layers.0.mlp.gate"),
    "partly-fp8": (math.inf, "no scales for model.layers.0.self_attn.qkv_proj"),
    "trtllm": (80, "FLASHINFER is not valid"),
    "mxfp4": (80, "Minimum capability: 80"),
    "qwen4": (80, "requires BF16"),
}
# Where vLLM rounds more than the reference's weights are rounded: from which architecture, to what.
_ROUNDINGS = {
    "nvfp4": (100, "FP4"),
    "fp8": (89, "FP8"),
    "compressed-fp8": (89, "FP8"),
    "fp8-kv": (0, "FP8"),
    "fp8-on-load": (0, "FP8"),
}
_LORA_RANK = 8


def refusal_of(name: str, architecture: int) -> str | None:
    """Give the words with which a card, such as 75, must refuse the case, if it must."""
    refusals = (_REFUSALS[part] for part in name.split("+") if part in _REFUSALS)
    return next((words for first, words in refusals if architecture < first), None)


@dataclass
class Case:
    model: Path
    reference: Path  # the same weights, as transformers reads them
    options: dict[str, Any] = field(default_factory=dict)
    fault: Callable[[Any], str] = main_kernel
    rounding: str = "16 bits"  # which limits apply
    adapter: Path | None = None


def _save(weights: dict[str, Any], file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    save_file(weights, file, metadata={"format": "pt"})


def _add_draft_head(folder: Path) -> None:
    """Add an MTP head that guesses from the last token, and give that token more weight."""
    weights = load((folder / "model.safetensors").read_bytes())
    weights["model.embed_tokens.weight"] *= 2.5
    norm, last = weights["model.norm.weight"], "model.layers.3."
    head = {
        name.replace(last, "mtp.layers.0."): weight * (0.2 if weight.ndim == 2 else 1)
        for name, weight in weights.items()
        if name.startswith(last)
    }
    head["mtp.fc.weight"] = torch.eye(len(norm), 2 * len(norm), dtype=norm.dtype)
    head["mtp.norm.weight"] = norm.clone()
    head |= {f"mtp.pre_fc_norm_{part}.weight": norm * 0 for part in ("hidden", "embedding")}
    _save(weights | head, folder / "model.safetensors")


def _write_adapter(model: Any, folder: Path) -> None:
    """Write a LoRA adapter as PEFT does, and add it to the weights of `model`."""
    targets = ("q_proj", "v_proj", "down_proj")
    tensors: dict[str, Any] = {}
    for name, layer in model.float().named_modules():
        if name.endswith(targets):
            down = (torch.randn(_LORA_RANK, layer.in_features) * layer.weight.std()).bfloat16()
            up = (torch.randn(layer.out_features, _LORA_RANK) * _LORA_RANK**-0.5 / 2).bfloat16()
            prefix = f"base_model.model.{name}"
            tensors |= {f"{prefix}.lora_A.weight": down, f"{prefix}.lora_B.weight": up}
            layer.weight += 2 * up.float() @ down.float()
    _save(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": _LORA_RANK, "lora_alpha": 2 * _LORA_RANK}
    text = json.dumps(config | {"target_modules": targets})
    (folder / "adapter_config.json").write_text(text, "utf-8")


def write_case(name: str, folder: Path, architecture: int) -> Case:
    family, *changes = name.split("+")
    if unknown := set(changes) - _FORMATS.keys() - OPTIONS.keys():
        known = ", ".join([*_FORMATS, *OPTIONS])
        raise SystemExit(f"{name}: {unknown.pop()} is no format or option. Use one of {known}.")
    original = folder.resolve() / "original"
    case = Case(original, original, {"skip_tokenizer_init": True})
    model = random_model(config_of(family, **{"mtp_num_hidden_layers": 1} if "mtp" in name else {}))
    model.save_pretrained(original)
    if "mtp" in changes:
        _add_draft_head(original)
    if "lora" in changes:
        case.adapter, case.reference = original.with_name("adapter"), original.with_name("merged")
        _write_adapter(model, case.adapter)
        model.save_pretrained(case.reference)
        case.fault = halve_adapter
    for change in changes:
        case.options |= OPTIONS.get(change, {})
        if change in _FORMATS:
            case.model, case.reference = original.with_name("rounded"), original.with_name("plain")
            quantize(original, _FORMATS[change], case.model, case.reference)
    roundings = (
        to for c, (first, to) in _ROUNDINGS.items() if c in changes and architecture >= first
    )
    case.rounding = next(roundings, case.rounding)
    return case
