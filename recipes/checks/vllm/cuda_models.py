"""Small configurations of real architectures. They have no weights."""

from typing import Any

DECODER: dict[str, Any] = {
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "max_position_embeddings": 2048,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA = DECODER | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}

CONFIGS: dict[str, dict[str, Any]] = {
    "llama": LLAMA,
    "qwen2.5-vl": DECODER
    | {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        "vision_config": {
            "depth": 2,
            "fullatt_block_indexes": [1],
            "hidden_size": 320,
            "intermediate_size": 640,
            "num_heads": 4,
            "out_hidden_size": 512,
        },
    },
    "moe": DECODER
    | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "moe_intermediate_size": 256,
        "num_experts": 8,
        "num_experts_per_tok": 2,
    },
    "awq": LLAMA
    | {
        "dtype": "float16",
        "quantization_config": {
            "quant_method": "awq",
            "bits": 4,
            "group_size": 128,
            "version": "gemm",
            "zero_point": True,
        },
    },
}

_FP8_TENSORS = {"num_bits": 8, "type": "float", "symmetric": True}
_FP4_TENSORS = {
    "num_bits": 4,
    "type": "float",
    "symmetric": True,
    "strategy": "tensor_group",
    "group_size": 16,
}


def _compressed(form: str, weights: dict[str, Any], activations: dict[str, Any]) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
    }


_FP8_BLOCKS = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
_NVFP4 = _compressed("nvfp4-pack-quantized", _FP4_TENSORS, _FP4_TENSORS | {"dynamic": "local"})

# Models whose kernels differ from one GPU generation to the next.
BY_GENERATION: dict[str, dict[str, Any]] = {
    "fp16": LLAMA | {"dtype": "float16"},
    "fp8": LLAMA
    | {
        "quantization_config": _compressed(
            "float-quantized",
            _FP8_TENSORS | {"strategy": "channel"},
            _FP8_TENSORS | {"strategy": "token", "dynamic": True},
        )
    },
    "fp8-blocks": LLAMA | {"quantization_config": _FP8_BLOCKS},
    "fp8-moe": CONFIGS["moe"] | {"quantization_config": _FP8_BLOCKS},
    "nvfp4": LLAMA | {"quantization_config": _NVFP4},
    "nvfp4-moe": CONFIGS["moe"] | {"quantization_config": _NVFP4},
}

# Its prefill needs FlashAttention.
LATENT_ATTENTION = DECODER | {
    "architectures": ["DeepseekV2ForCausalLM"],
    "model_type": "deepseek_v2",
    "kv_lora_rank": 512,
    "num_key_value_heads": 4,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "first_k_dense_replace": 1,  # its shared experts would need a CUDA stream
}
