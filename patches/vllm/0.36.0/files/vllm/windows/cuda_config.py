# SPDX-License-Identifier: Apache-2.0
"""What the CUDA platform refuses on Windows, and the defaults that differ there."""

import functools
import logging
import multiprocessing
import sys
import tempfile
from pathlib import Path
from typing import Any

from . import prebuilt_flashinfer
from .caches import remove_damaged_folders
from .compiling import cache_path_is_too_long, let_inductor_write_any_path
from .defaults import has_pc_defaults

logger = logging.getLogger(__name__)


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def refuse_modes_that_need_nccl(parallel_config: Any) -> None:
    """Of the ways to use several GPUs, only a pipeline on one machine works without NCCL."""
    gpus = parallel_config.world_size_across_dp
    if gpus > parallel_config.pipeline_parallel_size:
        raise ValueError(
            "Tensor, context and data parallelism are not available on Windows, where there is no "
            f"NCCL. To spread one model over {gpus} GPUs, use --pipeline-parallel-size {gpus} and "
            "leave the other parallel sizes at 1. For several copies of a model, start one server "
            "for each GPU, choosing it with CUDA_VISIBLE_DEVICES."
        )
    if parallel_config.nnodes > 1:
        raise ValueError(
            "A pipeline over several machines is not available on Windows. Leave --nnodes at 1."
        )


def _refuse_other_kernels_of_flashinfer(vllm_config: Any) -> None:
    """Upstream's recipes for GeForce cards name some."""
    chosen = {
        "--moe-backend": vllm_config.kernel_config.moe_backend,
        "--linear-backend": vllm_config.kernel_config.linear_backend,
        "moe_backend in --speculative-config": getattr(
            vllm_config.speculative_config, "moe_backend", None
        ),
    }
    for option, backend in chosen.items():
        if str(backend).startswith("flashinfer") and (why := prebuilt_flashinfer.why_incomplete()):
            raise ValueError(
                f"{backend} is not available: {why}. "
                f"Leave out {option}, and vLLM selects Marlin, CUTLASS or Triton."
            )


def can_store_fp8_on_any_gpu(kv_cache_dtype: str) -> bool:
    """Whether Triton converts this type of KV cache in software where the GPU cannot."""
    return sys.platform == "win32" and kv_cache_dtype in ("fp8", "fp8_e4m3")


def _why_flash_attention_cannot_run(platform: Any) -> str | None:
    from vllm.v1.attention.backends.fa_utils import CUDA_FLASH_ATTN_MISSING_REASON

    if not platform.has_device_capability(80):
        return "FlashAttention needs an RTX 30 card or newer"
    return CUDA_FLASH_ATTN_MISSING_REASON  # type: ignore[no-any-return]


def _check_attention(platform: Any, model_config: Any) -> None:
    if not (reason := _why_flash_attention_cannot_run(platform)):
        return
    if model_config and model_config.use_mla:
        raise ValueError(
            "This model uses multi-head latent attention, whose prefill needs FlashAttention. "
            f"{reason}. With VLLM_MLA_DISABLE=1, models of the DeepSeek-V2 kind use ordinary "
            "attention and a larger KV cache."
        )
    if platform.has_device_capability(80):
        _warn_once(f"{reason}. Another attention backend is used.")
    else:
        _warn_once(
            "Attention runs on Triton, which does not use the tensor cores of GPUs before RTX 30. "
            "Long prompts will be slow on this one."
        )


def _compile_only_with_a_usable_cache(compilation_config: Any) -> None:
    from vllm.config.compilation import CompilationMode
    from vllm.envs import VLLM_CACHE_ROOT

    # Again, for a program that chose its cache folder after it imported vLLM.
    let_inductor_write_any_path()
    if compilation_config.mode is None and cache_path_is_too_long(VLLM_CACHE_ROOT):
        _warn_once(
            f"Running without torch.compile: the path of the cache folder {VLLM_CACHE_ROOT} "
            "is too long while long paths are turned off in Windows. "
            "Set VLLM_CACHE_ROOT to a short path such as C:\\vllm to use it."
        )
        compilation_config.mode = CompilationMode.NONE


@functools.cache
def _repair_compile_caches() -> None:
    from vllm.envs import VLLM_CACHE_ROOT

    if multiprocessing.parent_process() is None:  # once is enough for all of a server's processes
        remove_damaged_folders(Path(VLLM_CACHE_ROOT, "torch_compile_cache"))
        for cache in Path(tempfile.gettempdir()).glob("torchinductor_*"):
            remove_damaged_folders(cache)


def apply_defaults(platform: Any, vllm_config: Any) -> None:
    """Raise before any weights are loaded, or fill in what the user left open."""
    if not has_pc_defaults():
        return
    refuse_modes_that_need_nccl(vllm_config.parallel_config)
    _refuse_other_kernels_of_flashinfer(vllm_config)
    _check_attention(platform, vllm_config.model_config)
    _compile_only_with_a_usable_cache(vllm_config.compilation_config)
    _repair_compile_caches()
    # The extensible KV cache takes all the memory that is free after warm-up. The driver would
    # answer the desktop's next allocation by paging, without an error.
    if vllm_config.cache_config.enable_extensible_kv_cache is None:
        vllm_config.cache_config.enable_extensible_kv_cache = False
