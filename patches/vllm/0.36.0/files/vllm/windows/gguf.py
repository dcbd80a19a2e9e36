# SPDX-License-Identifier: Apache-2.0
"""Hands a GGUF model to vllm-gguf-plugin, which no other model has to import."""

import importlib
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from .defaults import has_pc_defaults

# model.gguf, owner/Model-GGUF, and a repository or a folder with a type, as in owner/Model:Q4_K_M
_GGUF_NAME = re.compile(r"([._-]gguf|[^:]{2}:[\w-]+)$", re.IGNORECASE)


def is_gguf(model: str) -> bool:
    """Tell whether a model's name means a GGUF file. A folder with a config.json never does."""
    if os.path.isdir(model):  # noqa: PTH112 - Path.is_dir raises on some names
        files = [path.name.lower() for path in Path(model).iterdir()]
        return "config.json" not in files and any(name.endswith(".gguf") for name in files)
    if os.path.isfile(model) and not _GGUF_NAME.search(model):  # noqa: PTH113
        with Path(model).open("rb") as file:  # some programs keep models without a suffix
            return file.read(4) == b"GGUF"
    return "://" not in model and bool(_GGUF_NAME.search(model))


def open_gguf(args: Any) -> None:
    """If the model of vLLM's EngineArgs is in GGUF, change them so that vLLM can load it."""
    if not has_pc_defaults():
        return
    draft = args.speculative_config
    if isinstance(draft, dict) and is_gguf(str(draft.get("model"))):
        raise ValueError(
            f"{draft['model']} is a GGUF model, which cannot be the draft model. "
            "Use a safetensors version of it."
        )
    if not is_gguf(str(args.model)):
        return
    if not importlib.util.find_spec("vllm_gguf_plugin"):
        raise ValueError(
            f"{args.model} is a GGUF model, and the package vllm-gguf-plugin is not installed. "
            "Install vllm[extra-quant] from the index that vLLM came from."
        )
    importlib.import_module("vllm_gguf_plugin.arguments").use_gguf(args)
