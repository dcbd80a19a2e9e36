"""The CPU platform, with the process layout of one GPU."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform


class PlainTorchPlatform(CpuPlatform):  # type: ignore[misc, unused-ignore]
    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        vllm_config.model_config.enforce_eager = True
        vllm_config.cache_config.block_size = 16
        vllm_config.cache_config.cpu_kvcache_space_bytes = 256 << 20
        vllm_config.parallel_config.worker_cls = "plain_torch_v0.worker.PlainTorchWorker"
        vllm_config.compilation_config.custom_ops = ["none"]
