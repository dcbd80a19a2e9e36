# SPDX-License-Identifier: Apache-2.0
"""Divides attention between Triton, which decodes, and FlashInfer, which reads prompts.

With an FP8 KV cache, FlashInfer reads a long prompt faster, and decodes one stream more slowly.
"""

from typing import Any

_TRITON, _FLASHINFER = 0, 1
_SHORT_PROMPT = 32


class PromptRouting:
    """The routing policy of a composite backend."""

    capture_variant = _TRITON

    def __init__(self, _layer_names: list[str], vllm_config: Any) -> None:
        # Each step that replays a CUDA graph must select the backend that was captured.
        self._longest = max(_SHORT_PROMPT, 1 + 2 * vllm_config.num_speculative_tokens)

    def select(self, metadata: Any) -> int:
        return _FLASHINFER if metadata.max_query_len > self._longest else _TRITON

    @staticmethod
    def get_cudagraph_support(_vllm_config: Any, _kv_cache_spec: Any) -> Any:
        from vllm.v1.attention.backend import AttentionCGSupport

        return AttentionCGSupport.UNIFORM_BATCH

    @staticmethod
    def variant_uses_mm_prefix(_variant: int) -> bool:
        return True
