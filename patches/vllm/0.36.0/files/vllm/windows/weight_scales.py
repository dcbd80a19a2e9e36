# SPDX-License-Identifier: Apache-2.0
"""Refuses a checkpoint that has ordinary weights for a layer which its config calls quantized.

Weights of 8 bits have the shape of ordinary ones, so those load without an error. The layer then
multiplies them by scales that nothing has set. Packed formats fail on their shapes instead.
"""

from collections.abc import Collection
from typing import Any

_MOST_NAMED = 3


def _lacks_scales(path: str, layer: Any, loaded: Collection[str]) -> bool:
    if getattr(getattr(layer, "quant_method", None), "uses_meta_device", False):
        return False  # vLLM quantizes this layer itself
    own = dict(layer.named_parameters(recurse=False))
    weights = [name for name in own if name.endswith("weight") and own[name].element_size() == 1]
    scales = [name for name in own if "weight_scale" in name]
    # A layer that got nothing at all may be one that the model never runs.
    got_weights, got_scales = (any(f"{path}.{n}" in loaded for n in ns) for ns in (weights, scales))
    return got_weights and bool(scales) and not got_scales


def require_scales(model: Any, loaded: Collection[str], model_name: str) -> None:
    """`loaded` has the names of the parameters that the checkpoint filled."""
    layers = [path for path, layer in model.named_modules() if _lacks_scales(path, layer, loaded)]
    if layers:
        more = f" and {len(layers) - _MOST_NAMED} more" * (len(layers) > _MOST_NAMED)
        raise ValueError(
            f"{model_name} has weights but no scales for {', '.join(layers[:_MOST_NAMED])}{more}, "
            "although the quantization_config in its config.json says that those layers are "
            "quantized. The model would give wrong text. Add them to the layers that the "
            "quantization_config leaves out (modules_to_not_convert, ignored_layers or ignore), "
            "or download the model again."
        )
