"""What the serving checks share: the model, the device, and how a check reports."""

import importlib.metadata
import io
import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

# vLLM 0.7 has the earlier engine, V0.
IS_V0 = importlib.metadata.version("vllm").startswith("0.7.")
# float32 keeps greedy tokens comparable with transformers. The sizes leave room for a desktop.
ENGINE_OPTIONS: dict[str, str | int | float] = {
    "dtype": "float32",
    "max_model_len": 512,
    "max_num_seqs": 16,
    "gpu_memory_utilization": 0.4,
    **({"swap_space": 0} if IS_V0 else {"kv_cache_memory_bytes": 256 << 20}),
}
NOTES: list[str] = []  # shown if the check fails


class CheckError(Exception):
    """vLLM did not behave as it must."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise CheckError(reason)


def model_folder() -> str:
    folder = os.environ.get("WINBUILD_MODEL", "")
    require(Path(folder, "config.json").is_file(), "WINBUILD_MODEL must name a model's folder")
    return folder


def attention_backends(model: Any) -> set[str]:
    """List the names of the backends for decoding and, with latent attention, for prefill."""
    names = ("attn_backend", "prefill_backend")
    backends = (getattr(module, name, None) for module in model.modules() for name in names)
    return {getattr(each, "name", None) or each.get_name() for each in backends if each}


def prepare(gpus: int = 1) -> str:
    """Set up this process and its children for vLLM, and name the device they will use."""
    os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1")
    import torch

    if torch.cuda.is_available() and torch.cuda.device_count() >= gpus:
        return "cuda"
    _install_plugin(Path("plugin").resolve())
    return "plain-torch"


def _install_plugin(folder: Path) -> None:
    source = Path(__file__).with_name("plain_torch_v0" if IS_V0 else "plain_torch")
    shutil.copytree(source, folder / source.name, dirs_exist_ok=True)
    info = folder / "plain_torch-1.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_bytes(b"Metadata-Version: 2.1\nName: plain-torch\nVersion: 1\n")
    (info / "entry_points.txt").write_bytes(
        f"[vllm.platform_plugins]\nplain_torch = {source.name}:register\n".encode()
    )
    sys.path.insert(0, str(folder))
    paths = [str(folder), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def run(check: Callable[[], Mapping[str, object]]) -> None:
    """Run a check, and print its facts or exit with the reason why it failed."""
    try:
        facts = check()
    except Exception as error:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        print(*NOTES, f"FAILED: {error}", sep="\n")
        if not isinstance(error, CheckError):
            raise
        sys.exit(1)
    print("RESULT", json.dumps(facts), flush=True)
