# SPDX-License-Identifier: Apache-2.0
"""Checks and completes vLLM's EngineArgs, which every way of starting a model goes through."""

import importlib
from typing import Any

from .cards import note_cards_in_use, why_no_card_is_usable
from .defaults import has_pc_defaults
from .gguf import open_gguf
from .paths import find_model


def find_models(args: Any) -> None:
    """Replace each model's path by the one that the user meant, or raise if there is none."""
    for name in ("model", "tokenizer", "hf_config_path"):
        if isinstance(given := getattr(args, name), str):
            setattr(args, name, find_model(given))
    draft = args.speculative_config
    if isinstance(draft, dict) and "\\" in repr(draft.get("model")):  # others may name a method
        args.speculative_config = draft | {"model": find_model(str(draft["model"]))}
    open_gguf(args)


def refuse_without_gpu() -> None:
    """Raise on Windows, with the reason why vLLM has found no GPU."""
    if has_pc_defaults():
        nvml = importlib.import_module("vllm.third_party.pynvml")
        raise ValueError(why_no_card_is_usable(nvml) or "vLLM finds no GPU that it can use.")


def choose_cards(args: Any, platform: Any) -> None:
    """Raise if there is no GPU, and otherwise make vLLM judge those that will hold the model."""
    if not has_pc_defaults():
        return
    if platform.is_unspecified():
        refuse_without_gpu()
    if platform.is_cuda():
        stages = range(min(args.pipeline_parallel_size, platform.device_count()))
        numbers = args._resolve_device_ids() or map(
            platform.visible_device_id_to_physical_device_id, stages
        )
        note_cards_in_use(numbers)
        getattr(platform.get_device_capability, "cache_clear", lambda: None)()
