"""Plants a fault in the arguments of the kernel that a case is there for.

The tensors change in place, so compiled code and CUDA graphs read the fault too.
"""

from typing import Any

import torch

# The layer that gets the fault, by a part of the case's name. The first that matches counts.
_LAYERS = {
    "vision": "merger.linear_fc2",
    "whisper": "encoder.layers.3.mlp.fc2",
    "embedding": ".output.dense",
    "moe": "routed_experts",
    "oss": "routed_experts",
    "qwen3-next": "routed_experts",
    "qwen4": "routed_experts",
    "": "down_proj",
}


def _misplace(tensor: Any, share: int) -> None:
    """Swap the halves of the tensor's first 1/`share`, as a wrong offset would."""
    data = (tensor if tensor.is_contiguous() else tensor.mT).view(-1).view(torch.uint8)
    part = data[: len(data) // share]
    part.copy_(part.roll(len(part) // 2))


def plant(name: str, model: Any) -> str:
    """Say what was changed."""
    modules = dict(model.named_modules())
    if "lora" in name:
        for module in modules.values():
            for tensor in getattr(module, "lora_b_stacked", ()):
                tensor *= 0.5
        return "the adapter's scale is halved"
    if name.partition("+")[0] == "qwen3.5":
        for module in modules.values():
            if hasattr(module, "A_log"):
                module.A_log.data += 2
        return "the delta net's state decays faster"
    ending = next(layer for part, layer in _LAYERS.items() if part in name)
    layers = [module for path, module in modules.items() if path.endswith(ending)]
    share = 2 if "experts" in ending else 4  # a token meets only some of the experts
    for layer in layers:
        _misplace(max(layer.parameters(), key=lambda weight: weight.nbytes).data, share)
    return f"1/{share} of the weights of {len(layers)} layers {ending} is misplaced"
