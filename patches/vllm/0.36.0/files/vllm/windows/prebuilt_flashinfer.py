# SPDX-License-Identifier: Apache-2.0
"""What the FlashInfer wheel for Windows can serve. It was compiled ahead of time.

It holds sampling and paged attention, and compiles nothing else. So has_flashinfer(), on which
every other use depends, is false for it, and those two ask here.
"""

import functools
import importlib.util
import logging
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

ONLY_ATTENTION_AND_SAMPLING = (
    "this build of FlashInfer has only the modules for sampling and for the FLASHINFER backend"
)


@functools.cache
def is_installed() -> bool:
    """Does not import FlashInfer, which takes seconds and starts CUDA."""
    spec = importlib.util.find_spec("flashinfer")
    origin = spec.origin if spec else None
    return bool(origin and Path(origin).with_name("data").joinpath("prebuilt").is_dir())


def why_incomplete() -> str | None:
    """Why FlashInfer's other kernels are missing. A build for RTX 20 alone has no FlashInfer."""
    if is_installed():
        return ONLY_ATTENTION_AND_SAMPLING
    return None if importlib.util.find_spec("flashinfer") else "FlashInfer is not installed"


def skip_import() -> None:
    """Fail an optional import of a part that the wheel lacks, before FlashInfer's own import."""
    if is_installed():
        raise ImportError(ONLY_ATTENTION_AND_SAMPLING)


def worth_trying(
    backends: list[Any], kv_cache_dtype: str | None, capability: tuple[int, int]
) -> list[Any]:
    """The attention backends to consider, and so to import, where the user named none."""
    if not is_installed():
        return backends
    has_use = (kv_cache_dtype or "").startswith("fp8") and tuple(capability) >= (8, 0)
    kept = []
    for backend in backends:
        if backend.name == "FLASHINFER" and has_use:
            kept += [type(backend).TRITON_FLASHINFER, backend]
        elif "FLASHINFER" not in backend.name:
            kept.append(backend)
    return kept


def why_no_sampling(capability: tuple[int, int]) -> str | None:
    from flashinfer import prebuilt

    reason: str | None = prebuilt.why_not_on(capability) or prebuilt.why_no_sampling()
    return reason


def why_no_attention(
    head_size: int,
    dtype: Any,
    kv_cache_dtype: str | None,
    capability: tuple[int, int],
    vllm_config: Any,
) -> str | None:
    """None if the wheel has the module for these layers, or if another FlashInfer is installed."""
    if not is_installed():
        return None
    from flashinfer import prebuilt

    # The choice of a backend is not told about soft-capping, so it is read from the model.
    model = vllm_config.model_config if vllm_config else None
    soft_cap = bool(model and getattr(model.hf_text_config, "attn_logit_softcapping", None))
    reason: str | None = prebuilt.why_not_on(capability) or prebuilt.why_no_attention(
        str(dtype).removeprefix("torch."), kv_cache_dtype or "auto", head_size, soft_cap
    )
    if reason:
        _say_once(f"Attention will not run on FlashInfer, because {reason}.")
    return reason


@functools.cache
def _say_once(message: str) -> None:
    logger.info("%s", message)
