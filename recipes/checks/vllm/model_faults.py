"""Faults in the arguments of a model's kernels. Each plants itself, and says what it changed.

The tensors change in place, so compiled code and CUDA graphs read the fault too.
"""

from typing import Any

import torch

_EXPERTS = "routed_experts"


def misplace_weights(ending: str, model: Any, share: int = 4) -> str:
    """Swap the halves of the first 1/`share` of some layers' weights, as a wrong offset would."""
    layers = [module for path, module in model.named_modules() if path.endswith(ending)]
    for layer in layers:
        tensor = max(layer.parameters(), key=lambda weight: weight.nbytes).data
        data = (tensor if tensor.is_contiguous() else tensor.mT).view(-1).view(torch.uint8)
        part = data[: len(data) // share]
        part.copy_(part.roll(len(part) // 2))
    return f"1/{share} of the weights of {len(layers)} layers {ending} is misplaced"


def halve_adapter(model: Any) -> str:
    for module in model.modules():
        for tensor in getattr(module, "lora_b_stacked", ()):
            tensor *= 0.5
    return "the adapter's scale is halved"


def main_kernel(model: Any) -> str:
    """Spoil what sets a text model apart: its experts, or else its delta net, or else its MLP."""
    if any(path.endswith(_EXPERTS) for path, _ in model.named_modules()):
        return misplace_weights(_EXPERTS, model, share=2)  # a token meets only some of the experts
    if decays := [module.A_log for module in model.modules() if hasattr(module, "A_log")]:
        for decay in decays:
            decay.data += 2
        return "the delta net's state decays faster"
    return misplace_weights("down_proj", model)
