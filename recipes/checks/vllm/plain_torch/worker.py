"""The CPU worker without NUMA set-up, on plain torch operations."""

from typing import Any

import torch
from vllm import _cpu_ops
from vllm.v1.utils import report_usage_stats
from vllm.v1.worker.cpu_worker import CPUWorker

from . import attention, batch

REPLACEMENTS = (
    attention.cpu_attn_get_scheduler_metadata,
    attention.cpu_attn_reshape_and_cache,
    attention.cpu_attention_with_kv_cache,
    batch.gather_block_table_cpu,
    batch.compute_slot_mapping_cpu,
    batch.prepare_prefill_inputs_cpu,
    batch.prepare_pos_seq_lens_cpu,
    batch.combine_sampled_and_draft_tokens_cpu,
    batch.gumbel_sample_cpu,
    batch.post_update_cpu,
)


class PlainTorchWorker(CPUWorker):  # type: ignore[misc, unused-ignore]
    def __init__(self, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        for function in REPLACEMENTS:
            setattr(_cpu_ops, function.__name__, function)
        if vllm_config.model_config.quantization == "gguf":
            from . import gguf_kernels

            gguf_kernels.replace()
        # Compiling for the CPU, unlike for a GPU, needs cl.exe.
        torch.compiler.set_stance("force_eager")
        super(CPUWorker, self).__init__(vllm_config, *args, **kwargs)

    def init_device(self) -> None:
        super().init_device()
        if self.rank == 0:  # as the GPU's worker does, and the CPU's does not
            report_usage_stats(self.vllm_config)

    def determine_available_memory(self) -> int:
        return int(self.cache_config.kv_cache_memory_bytes)
