# SPDX-License-Identifier: Apache-2.0
"""Refuses a checkpoint that has ordinary weights for a layer which its config calls quantized.

Weights of 8 bits have the shape of ordinary ones, so those load without an error. The layer then
multiplies them by scales that nothing has set. Packed formats fail on their shapes instead.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

_MOST_NAMED = 3


def _names(layer: Any) -> tuple[list[str], list[str]]:
    """Name a layer's 8-bit weights and their scales, if the checkpoint must bring both."""
    own = dict(layer.named_parameters(recurse=False))
    scales = [name for name in own if "weight_scale" in name]
    if not scales or getattr(getattr(layer, "quant_method", None), "uses_meta_device", False):
        return [], []  # it is not quantized, or vLLM quantizes it itself
    return [n for n in own if n.endswith("weight") and own[n].element_size() == 1], scales


def _lacks_all_scales(path: str, layer: Any, loaded: Collection[str]) -> bool:
    got_weights, got_scales = (any(f"{path}.{n}" in loaded for n in ns) for ns in _names(layer))
    # A layer that got nothing at all may be one that the model never runs.
    return got_weights and not got_scales


def _noting_sizes(loader: Callable[..., Any], sizes: set[int]) -> Callable[..., Any]:
    @functools.wraps(loader)
    def load(param: Any, loaded_weight: Any, *args: Any, **options: Any) -> Any:
        sizes.add(loaded_weight.element_size())
        return loader(param, loaded_weight, *args, **options)

    return load


def load_requiring_scales(model: Any, weights: Iterable[Any], model_name: str) -> Any:
    """Call `model.load_weights`, and return the names of the parameters that it filled."""
    layers = dict(model.named_modules())
    # vLLM joins layers, such as a block's experts. The scales of one part then hide that another
    # has none, so the sizes of the parts' numbers are noted as they arrive.
    sizes: dict[str, set[int]] = {path: set() for path in layers}
    watched = [
        (path, weight, weight.weight_loader)
        for path, layer in layers.items()
        if getattr(layer, "shared_expert_online_loader", None) is None  # it takes both sizes
        for weight in (getattr(layer, name) for name in _names(layer)[0])
        if hasattr(weight, "weight_loader")
    ]
    for path, weight, loader in watched:
        weight.weight_loader = _noting_sizes(loader, sizes[path])
    try:
        loaded = model.load_weights(weights)
    finally:
        for _, weight, loader in reversed(watched):  # tied layers share a weight
            weight.weight_loader = loader
    wrong = [
        path
        for path, layer in layers.items()
        if {1} < sizes[path] or _lacks_all_scales(path, layer, loaded or ())
    ]
    if wrong:
        more = f" and {len(wrong) - _MOST_NAMED} more" * (len(wrong) > _MOST_NAMED)
        raise ValueError(
            f"{model_name} has weights but no scales for {', '.join(wrong[:_MOST_NAMED])}{more}, "
            "or for a part of such a layer, although the quantization_config in its config.json "
            "says that those layers are quantized. The model would give wrong text. Download it "
            "again. If a whole layer is meant to stay in 16 bits, add it to those that the "
            "quantization_config leaves out (modules_to_not_convert, ignored_layers or ignore)."
        )
    return loaded
