"""Inputs from Windows users that need no GPU, each given to the vLLM function that receives it."""

import builtins
import contextlib
import ctypes
import io
import os
import runpy
import socket
from pathlib import Path
from typing import Any
from unittest.mock import patch

import harness
import user_files
from cases import run_cases
from harness import require
from user_files import USER, require_error


def compile_cache() -> None:
    """Inductor writes the path of each kernel into its generated code, as a comment."""
    from torch._inductor.codecache import PyCodeCache, get_path

    path = get_path("key", "py")[2]
    require(USER in path, f"Inductor's cache is not in the user's folder: {path!a}")
    module = PyCodeCache.load(f"# kernel path: {path}\nvalue = {USER!r}\n")
    require(module.value == USER, f"the generated code was read as {module.value!a}")


def json_in_cmd() -> None:
    from vllm import EngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    args = parser.parse_args(
        [
            *("--limit-mm-per-prompt", "{image:1}"),
            *("--compilation-config", "{cudagraph_capture_sizes:[1,2]}"),
            *("--hf-overrides", "'{rope:{type:yarn,factor:2}}'"),
        ]
    )
    read = args.limit_mm_per_prompt, args.compilation_config.cudagraph_capture_sizes
    require(read == ({"image": 1}, [1, 2]), f"the options became {read}")
    overrides = args.hf_overrides
    require(overrides == {"rope": {"type": "yarn", "factor": 2}}, f"the overrides are {overrides}")
    with contextlib.redirect_stderr(io.StringIO()) as output, contextlib.suppress(SystemExit):
        parser.parse_args(["--limit-mm-per-prompt", "{image:"])
    error = output.getvalue()[-400:]
    require("--limit-mm-per-prompt.KEY VALUE" in error, f"half an object gave {error!r}")


def three_bit_models() -> None:
    """A site may leave Humming out. vLLM calls this for each layer before it reads any weights."""
    from vllm.model_executor.layers.quantization.inc.config_parser import INCLayerConfig
    from vllm.model_executor.layers.quantization.inc.schemes import inc_wna16_scheme

    layer = INCLayerConfig(3, 128, True, "auto_round:auto_gptq", "auto", "int", True)
    build = inc_wna16_scheme._build_humming_linear_method
    with patch("vllm.utils.import_utils.has_humming", return_value=False):
        require_error(lambda: build(layer), ImportError, "Humming", "2, 3, 5, 6 or 7 bits", "AWQ")


def reserved_port() -> None:
    from vllm.entrypoints.launchers.launcher import create_server_socket

    def bind() -> object:
        return create_server_socket(("127.0.0.1", 8000), reuse_port=False)

    with patch.object(socket.socket, "bind", side_effect=ctypes.WinError(10013)):
        require_error(bind, SystemExit, "8000", "reserved", "--port")


def large_shards() -> None:
    """Every type reads as with the safetensors library, and the file is never mapped."""
    import torch
    from safetensors.torch import _TYPES, save_file
    from vllm.model_executor.model_loader.weight_utils import safetensors_weights_iterator

    data = torch.arange(96, dtype=torch.uint8).reshape(2, 48)
    stored = {name: (data % 2 if name == "BOOL" else data).view(t) for name, t in _TYPES.items()}
    stored |= {"packed": data.view(torch.float4_e2m1fn_x2), "empty": torch.empty(0, 3)}
    stored = {name: tensor.clone() for name, tensor in stored.items()} | {"one": torch.tensor(1.5)}
    path = Path("shard.safetensors")
    save_file(stored, path)

    def load() -> dict[str, Any]:
        return dict(safetensors_weights_iterator([str(path)], use_tqdm_on_load=False))

    def content(tensor: Any) -> object:
        return tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).tolist()

    loaded = load()
    require(loaded.keys() == stored.keys(), f"read {list(loaded)}")
    for name, tensor in loaded.items():
        require(content(tensor) == content(stored[name]), f"{name} was read wrongly")
        file_name = ctypes.create_unicode_buffer(1024)
        is_mapped = ctypes.windll.kernel32.K32GetMappedFileNameW(
            ctypes.c_void_p(-1), ctypes.c_void_p(tensor.data_ptr()), file_name, len(file_name)
        )
        require(not is_mapped, f"{name} lies in a mapping of {file_name.value!a}")
    with patch.object(torch, "empty", side_effect=RuntimeError("not enough memory")):
        require_error(load, MemoryError, "page file")


def disk_offloading() -> None:
    """Blocks are binary, and text mode would change these bytes."""
    from vllm.v1.kv_offload.cpu.shared_offload_region import SharedOffloadRegion
    from vllm.v1.kv_offload.tiering.fs.io import batch_load_block, batch_store_block

    block, read = b"\r\n\n\x1a" * 1024, bytearray(4096)
    paths = [str(Path("blocks", "one").absolute())]
    batch_store_block(paths, memoryview(block), [0], len(block), False)
    batch_load_block(paths, memoryview(read), [0], len(block), False)
    require(read == block, "a block changed on its way to the disk and back")
    region = SharedOffloadRegion("check", 2, 0, 4096, 4096)
    region.prefault(0, 8192)
    region.cleanup()
    require(not Path(region.mmap_path).exists(), "the shared region's file was left behind")


def blocked_triton() -> None:
    """Smart App Control blocks a DLL of Triton, and the log must say so."""
    from vllm.triton_utils import importing

    real_import = builtins.__import__

    def import_module(name: str, *arguments: Any, **options: Any) -> Any:
        if name == "triton.backends":
            raise ImportError("DLL load failed while importing libtriton: blocked")
        return real_import(name, *arguments, **options)

    with (
        patch.object(builtins, "__import__", import_module),
        patch("vllm.windows.advice.system_setting", return_value=1),
        patch("vllm.logger.init_logger") as init_logger,
    ):
        runpy.run_path(importing.__file__)
    log = str(init_logger().warning.call_args_list)
    require("libtriton: blocked" in log and "Smart App Control" in log, f"the log says {log}")


CASES = (
    *user_files.CASES,
    compile_cache,
    json_in_cmd,
    three_bit_models,
    reserved_port,
    large_shards,
    disk_offloading,
    blocked_triton,
)


def check() -> dict[str, object]:
    profile = Path(USER).absolute()
    profile.mkdir()
    os.environ.update(dict.fromkeys(("USERPROFILE", "TEMP", "TMP"), str(profile)))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(profile / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(Path("triton").absolute())
    return {"device": harness.prepare()} | run_cases(CASES)


if __name__ == "__main__":
    harness.run(check)
