# SPDX-License-Identifier: Apache-2.0
"""Compiles a kernel of Qwen's hybrid models that upstream leaves to the first long prompt."""

from collections.abc import Iterable
from typing import Any


def _exports(layer: Any) -> bool:
    return getattr(layer, "_checkpoint_exporter", None) is not None and layer._exports_checkpoints


def compile_checkpoint_kernel(layers: Iterable[Any], conv_state: Any, dtype: Any) -> None:
    """Export a checkpoint of the prefix cache for the null block, which stores nothing."""
    import torch
    from vllm.model_executor.layers.mamba.checkpoint import MambaPrefillCheckpointMetadata
    from vllm.v1.attention.backends.utils import NULL_BLOCK_ID

    if (layer := next((each for each in layers if _exports(each)), None)) is None:
        return
    device, (shape, state_dtype) = conv_state.device, layer._checkpoint_buffer_spec
    offsets = torch.zeros(1, dtype=torch.int32, device=device)
    layer._checkpoint_exporter.export(
        MambaPrefillCheckpointMetadata(offsets, torch.full_like(offsets, NULL_BLOCK_ID)),
        raw_qkv=torch.zeros(1, conv_state.shape[1], dtype=dtype, device=device),
        conv_state=conv_state,
        recurrent_checkpoint=torch.zeros(1, *shape[1:], dtype=state_dtype, device=device),
        recurrent_state=layer.kv_cache[1],
        cu_seqlens=torch.zeros(2, dtype=torch.int32, device=device),
    )
