"""Answer the device queries of NVML, torch and Triton as two RTX cards would.

Nothing here decides anything for vLLM, and nothing can run on these devices.
"""

import importlib
import importlib.metadata
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory: int
    shared_memory: int
    processors: int

    @property
    def sm(self) -> int:
        return self.capability[0] * 10 + self.capability[1]


CARDS = {
    "7.5": Card("NVIDIA GeForce RTX 2080 Ti", (7, 5), 11 << 30, 65_536, 68),
    "8.6": Card("NVIDIA GeForce RTX 3090", (8, 6), 24 << 30, 101_376, 82),
    "8.9": Card("NVIDIA GeForce RTX 4090", (8, 9), 24 << 30, 101_376, 128),
    "12.0": Card("NVIDIA GeForce RTX 5090", (12, 0), 32 << 30, 101_376, 170),
}
# With one, vLLM would refuse tensor parallelism merely for lack of a second.
COUNT = 2
UUID = "00000000-1111-2222-3333-444444444444"


def built_architectures() -> list[str]:
    """What the installed vLLM was compiled for, such as ["8.6", "8.9+PTX"]."""
    record = json.loads(importlib.metadata.distribution("vllm").read_text("winbuild.json") or "")
    return list(record["architectures"])


def capability_of(architecture: str) -> tuple[int, int]:
    major, minor = map(int, architecture.removesuffix("+PTX").split("."))
    return major, minor


def has_machine_code(card: Card, architectures: list[str]) -> bool:
    """Whether the build has code for exactly this architecture, and so its FP8 or FP4 kernels."""
    return card.capability in map(capability_of, architectures)


def is_served(card: Card, architectures: list[str]) -> bool:
    """Machine code runs on later GPUs of its major version, and PTX on every later GPU."""
    for architecture in architectures:
        major, minor = capability_of(architecture)
        portable = architecture.endswith("+PTX") or major == card.capability[0]
        if portable and (major, minor) <= card.capability:
            return True
    return False


def in_own_process(script: str, name: str, env: Mapping[str, str] | None = None) -> Any:
    """Run `script --card NAME`, and give what it prints after `CARD`.

    Libraries remember what they have learnt about the GPU, so each card needs a process.
    """
    command = [sys.executable, script, "--card", name]
    done = subprocess.run(command, input=b"", capture_output=True, env=env, check=False)
    sys.stdout.buffer.write(done.stdout + done.stderr)
    sys.stdout.buffer.flush()
    if done.returncode:
        raise SystemExit(f"the check failed as {CARDS[name].name} ({name})")
    return json.loads(done.stdout.rpartition(b"CARD ")[2].splitlines()[0])


def answer(target: object, **answers: object) -> None:
    """Make each named function of the target return a constant."""
    for name, value in answers.items():
        setattr(target, name, lambda *_args, _value=value, **_kwargs: _value)


def pretend_for_triton(card: Card) -> None:
    driver: Any = SimpleNamespace(utils=SimpleNamespace())
    answer(
        driver,
        get_current_device=0,
        get_current_stream=0,
        get_current_target=GPUTarget("cuda", card.sm, 32),
    )
    answer(driver.utils, get_device_properties={"max_shared_mem": card.shared_memory})
    triton.runtime.driver.set_active(driver)


def pretend_for_libraries(card: Card) -> None:
    """Install the answers of NVML, torch and Triton, and leave vLLM's platform unsettled."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    answer(
        importlib.import_module("vllm.third_party.pynvml"),
        nvmlInit=None,
        nvmlShutdown=None,
        nvmlSystemGetDriverVersion="580.88",
        nvmlDeviceGetCount=COUNT,
        nvmlDeviceGetHandleByIndex=0,
        nvmlDeviceGetName=card.name,
        nvmlDeviceGetCudaComputeCapability=card.capability,
        nvmlDeviceGetMemoryInfo=SimpleNamespace(total=card.memory, free=card.memory),
        nvmlSystemGetConfComputeState=SimpleNamespace(ccFeature=0),
    )
    # Dynamo sets itself up for CUDA on import, with calls that a CPU build of torch lacks.
    importlib.import_module("torch._dynamo")
    properties = SimpleNamespace(
        name=card.name,
        major=card.capability[0],
        minor=card.capability[1],
        total_memory=card.memory,
        multi_processor_count=card.processors,
        shared_memory_per_block_optin=card.shared_memory,
        is_integrated=False,
        uuid=UUID,
    )
    answer(
        torch.cuda,
        _is_compiled=True,
        _device_count_nvml=COUNT,
        is_available=True,
        is_current_stream_capturing=False,
        device_count=COUNT,
        current_device=0,
        get_device_name=card.name,
        get_device_capability=card.capability,
        get_device_properties=properties,
    )
    answer(torch._C, _cuda_getCurrentRawStream=0)
    if hasattr(torch, "accelerator"):
        answer(torch.accelerator, current_device_index=0, device_count=COUNT)

    pretend_for_triton(card)


def pretend(card: Card = CARDS["8.6"]) -> None:
    """Install the answers. Call this before anything asks vLLM for its platform."""
    pretend_for_libraries(card)
    # This import settles the platform, so it comes last.
    operators = importlib.import_module("vllm._custom_ops")
    answer(operators, get_max_shared_memory_per_block_device_attribute=card.shared_memory)
