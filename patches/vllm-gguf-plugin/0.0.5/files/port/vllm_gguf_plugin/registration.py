# SPDX-License-Identifier: Apache-2.0
"""Makes `gguf` a quantization and a load format of vLLM's.

The engine and each worker import this module when they unpickle their configuration, because that
holds a GGUFConfig.
"""

from collections.abc import Iterator
from typing import Any

import torch
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.models import ModelRegistry

# vLLM runs the name LlamaForCausalLM on transformers' code, which knows no quantized embedding.
LLAMA = "GGUFLlamaForCausalLM"


class GGUFConfig(QuantizationConfig):  # type: ignore[misc]
    """The types of a model's matrices, as `description` wrote them into its config.json."""

    def __init__(self, matrices: dict[str, Any], tiled_inputs: dict[str, list[int]]) -> None:
        super().__init__()
        self.matrices, self.tiled_inputs = matrices, tiled_inputs

    def get_name(self) -> str:
        return "gguf"

    def get_supported_act_dtypes(self) -> list[Any]:
        return [torch.float16, torch.bfloat16, torch.float32]

    @classmethod
    def get_min_capability(cls) -> int:
        return 75

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "GGUFConfig":
        return cls(config["matrices"], config["tiled_inputs"])

    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        from .layers import method_for

        return method_for(self, layer, prefix)


class GGUFLoader(BaseModelLoader):  # type: ignore[misc]
    def download_model(self, model_config: Any) -> None:
        """Do nothing: the file was downloaded when the arguments were read."""

    def get_all_weights(self, model_config: Any, model: Any) -> Iterator[tuple[str, Any]]:
        from .loader import read_weights

        return read_weights(model_config.model)

    def load_weights(self, model: Any, model_config: Any) -> None:
        from .loader import require_all_loaded

        loaded = model.load_weights(self.get_all_weights(model_config, model))
        require_all_loaded(model, loaded, model_config.model)


register_quantization_config("gguf")(GGUFConfig)
register_model_loader("gguf")(GGUFLoader)
ModelRegistry.register_model(LLAMA, "vllm.model_executor.models.llama:LlamaForCausalLM")
