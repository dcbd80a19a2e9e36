# SPDX-License-Identifier: Apache-2.0
"""Reads the weights that a folder of `description` lists, one at a time."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch

from .conversion import restore
from .description import FLOATS, WEIGHTS, stamps
from .model_file import AGAIN, GGUFError, Tensor


def _read(path: Path, tensor: Tensor) -> Any:
    """Give a weight of floats, or rows of packed bytes."""
    data = torch.empty(tensor.size, dtype=torch.uint8, device="cpu")
    with path.open("rb") as file:
        file.seek(tensor.offset)
        if file.readinto(data.numpy()) != tensor.size:
            raise GGUFError(path, f"is cut off. {AGAIN}")
    if tensor.kind in FLOATS:
        return data.view(getattr(torch, FLOATS[tensor.kind])).view(tensor.shape)
    return data.view(tensor.shape[0], -1)


def read_weights(folder: str) -> Iterator[tuple[str, Any]]:
    """Give each weight under its name in transformers."""
    listed = json.loads(Path(folder, WEIGHTS).read_bytes())
    config = json.loads(Path(folder, "config.json").read_bytes())
    parts = [Path(name) for name, *_ in listed["parts"]]
    if stamps(parts) != listed["parts"]:
        raise GGUFError(parts[0], "has changed since vLLM started. Start it again.")
    for name, fields in listed["weights"].items():
        tensor = Tensor(**fields)
        yield name, restore(name, _read(parts[tensor.part], tensor), listed["architecture"], config)


def require_all_loaded(model: Any, loaded: Collection[str], folder: str) -> None:
    """Raise if the file lacks a weight. vLLM checks that only for models that are not quantized."""
    names: dict[int, list[str]] = {}  # tied weights have two
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(name)
    for each in names.values():
        if not any(name in loaded for name in each):
            file = json.loads(Path(folder, WEIGHTS).read_bytes())["parts"][0][0]
            raise GGUFError(file, f"is not a whole model: it lacks {each[0]}. {AGAIN}")
