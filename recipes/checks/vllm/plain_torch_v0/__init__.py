"""A platform plugin for vLLM 0.7 that needs no GPU and no compiled kernels. For the checks only.

It replaces two kernels with plain torch. The server, scheduler and sampler are vLLM's own.
"""


def register() -> str:
    return "plain_torch_v0.platform.PlainTorchPlatform"
