"""Humming compiles 3-bit kernels for each RTX generation, on a PC without a C++ compiler.

Only the answers about the card are faked. Humming's own rules choose the kernels, NVRTC compiles
them, and Humming's launcher reads them. The last card belongs to a user whose name has letters
that the code page lacks, and whose profile holds only what a bundle has of NVIDIA's packages.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "vllm"))
from cuda_device import CARDS, answer, in_own_process
from user_profile import USER, link_or_copy

# Megabytes of L2 cache, the memory's GB/s, and the tensor cores' TFLOP/s as Humming counts them.
SPEEDS = {
    "7.5": (5.5, 616, 54),
    "8.6": (6, 936, 71),
    "8.9": (72, 1008, 165),
    "12.0": (96, 1792, 419),
}
LAYER = {
    "shape_n": 4096,
    "shape_k": 4096,
    "b_dtype": "uint3",
    "a_dtype": "float16",
    "c_dtype": "float16",
    "weight_scale_group_size": 128,
}
TOKENS = (1, 512)
NOT_IN_A_BUNDLE = ("cub", "thrust", "lib", "cudart64_*.dll", "nvrtc64_*.alt.dll")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SystemExit(problem)


def pretend(name: str) -> None:
    import torch

    torch.version.cuda = torch.version.cuda or "13.0"
    answer(torch.cuda, current_device=0, device=contextlib.nullcontext())
    from humming.utils import device

    card, (cache, bandwidth, operations) = CARDS[name], SPEEDS[name]
    answers = SimpleNamespace(
        index=0,
        name=card.name,
        is_ppu=False,
        sm_count=card.processors,
        sm_major=card.capability[0],
        sm_version=card.sm,
        max_registers_per_sm=65_536,
        l2_cache_size=int(cache * 2**20),
        memory_bandwidth_gbps=bandwidth,
        tensorcore_tops={"float16": operations},
    )
    answer(device._get_device_info_extension(), _DeviceInfo=answers)


def require_installed_compiler(command_file: Path) -> None:
    """NVRTC and the headers come from this Python's packages, and from no toolkit."""
    words = json.loads(command_file.read_bytes())
    headers = [word.removeprefix("-I") for word in words if word.startswith("-I")]
    for path in map(Path, [words[words.index("--nvrtc-path") + 1], *headers]):
        require({"humming", "cu13"} & set(path.parts), f"it compiles with {path}")


def compile_for(name: str) -> dict[str, int]:
    """Compile the kernels that repack the weights and multiply by them, and give their sizes."""
    pretend(name)
    from humming.kernel.humming import HummingKernel
    from humming.kernel.repack_weight import RepackWeightKernel
    from humming.tune import get_heuristics_config
    from humming.utils import cubin

    kernels: dict[str, Any] = {
        "repack": RepackWeightKernel(weight_bits=3, activation_bits=16, is_weight_packed=True)
    }
    for tokens in TOKENS:
        tuning = get_heuristics_config(LAYER, tokens)
        table = HummingKernel.prepare_kernels(LAYER, tuning_config=tuning)
        kernels[f"{tokens} tokens"] = kernel = HummingKernel._id2kernel[int(table[2])]
        kernel.assert_smem_size_matches_estimate()
        require(kernel.estimated_smem_size <= CARDS[name].shared_memory, "it does not fit the card")
    require_installed_compiler(Path(kernel.kernel_filename).with_name("cmdline.json"))
    sizes = {}
    for purpose, kernel in kernels.items():
        code = Path(kernel.kernel_filename).read_bytes()
        require(f"sm_{CARDS[name].sm}".encode() in code, f"{purpose}: it is not for {name}")
        require(cubin.get_cubin_kernel_names(kernel.kernel_filename), f"{purpose}: it is empty")
        sizes[purpose] = len(code)
    if name == "12.0":  # where Humming edits some kernels after compiling them
        cubin.patch_cubin(kernel.kernel_filename, "cvt_e3m4", dry_run=True)
    return sizes


def install_in(profile: Path) -> str:
    for package in ("humming", "nvidia"):
        spec: Any = importlib.util.find_spec(package)
        [folder] = spec.submodule_search_locations
        ignore = shutil.ignore_patterns(*NOT_IN_A_BUNDLE) if package == "nvidia" else None
        target = profile / "packages" / package
        shutil.copytree(folder, target, ignore=ignore, copy_function=link_or_copy)
    return str(profile / "packages")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", choices=CARDS, help="default: each, in a process of its own")
    if card := parser.parse_args().card:
        print("CARD", json.dumps(compile_for(card)))
        return
    env = {key: value for key, value in os.environ.items() if key != "CXX"}
    folders = env["PATH"].split(os.pathsep)
    env["PATH"] = os.pathsep.join(path for path in folders if not shutil.which("cl", path=path))
    facts = {}
    for name in CARDS:
        profile = Path(USER if name == "12.0" else "user").resolve()
        if name == "12.0":
            env["PYTHONPATH"] = os.pathsep.join([install_in(profile), env.get("PYTHONPATH", "")])
        facts[name] = in_own_process(__file__, name, env | {"USERPROFILE": str(profile)})
    print("RESULT", json.dumps(facts))


if __name__ == "__main__":
    main()
