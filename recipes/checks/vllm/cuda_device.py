"""Answer the device queries of NVML, torch and Triton as two sm_86 GPUs would.

Nothing here decides anything for vLLM, and nothing can run on these devices.
"""

import importlib
import os
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

NAME = "NVIDIA GeForce RTX 3090"
CAPABILITY = (8, 6)
MEMORY = 24 << 30
SHARED_MEMORY = 101_376
PROCESSORS = 82
# With one, vLLM would refuse tensor parallelism merely for lack of a second.
COUNT = 2


def answer(target: object, **answers: object) -> None:
    """Make each named function of the target return a constant."""
    for name, value in answers.items():
        setattr(target, name, lambda *_args, _value=value, **_kwargs: _value)


def pretend() -> None:
    """Install the answers. Call this before anything asks vLLM for its platform."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    answer(
        importlib.import_module("vllm.third_party.pynvml"),
        nvmlInit=None,
        nvmlShutdown=None,
        nvmlDeviceGetCount=COUNT,
        nvmlDeviceGetHandleByIndex=0,
        nvmlDeviceGetName=NAME,
        nvmlDeviceGetCudaComputeCapability=CAPABILITY,
        nvmlDeviceGetMemoryInfo=SimpleNamespace(total=MEMORY, free=MEMORY),
        nvmlSystemGetConfComputeState=SimpleNamespace(ccFeature=0),
    )
    # Dynamo sets itself up for CUDA on import, with calls that a CPU build of torch lacks.
    importlib.import_module("torch._dynamo")
    properties = SimpleNamespace(
        name=NAME,
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        total_memory=MEMORY,
        multi_processor_count=PROCESSORS,
        shared_memory_per_block_optin=SHARED_MEMORY,
        is_integrated=False,
    )
    answer(
        torch.cuda,
        _is_compiled=True,
        _device_count_nvml=COUNT,
        is_available=True,
        is_current_stream_capturing=False,
        device_count=COUNT,
        current_device=0,
        get_device_name=NAME,
        get_device_capability=CAPABILITY,
        get_device_properties=properties,
    )
    if hasattr(torch, "accelerator"):
        answer(torch.accelerator, current_device_index=0, device_count=COUNT)

    driver: Any = SimpleNamespace(utils=SimpleNamespace())
    answer(
        driver,
        get_current_device=0,
        get_current_stream=0,
        get_current_target=GPUTarget("cuda", CAPABILITY[0] * 10 + CAPABILITY[1], 32),
    )
    answer(driver.utils, get_device_properties={"max_shared_mem": SHARED_MEMORY})
    triton.runtime.driver.set_active(driver)

    # This import settles the platform, so it comes last.
    operators = importlib.import_module("vllm._custom_ops")
    answer(operators, get_max_shared_memory_per_block_device_attribute=SHARED_MEMORY)
