"""vLLM selects FlashInfer for the modules that were built, and for nothing else.

As in checks/vllm/cuda_selection.py, only device queries are faked, and the models are built on
the meta device. FlashAttention 2 has no FP8 KV cache, so with one FlashInfer reads the prompts.
"""

import argparse
import inspect
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

import torch
from offline import error_of, forbid_programs_and_network, require

sys.path.append(str(Path(__file__).parents[1] / "vllm"))
import cuda_device
import cuda_models
import cuda_selection

# An RTX 30, and the RTX card on which vLLM would otherwise decode with XQA.
CARDS = ("8.6", "12.0")
GEMMA_2 = cuda_models.DECODER | {
    "architectures": ["Gemma2ForCausalLM"],
    "model_type": "gemma2",
    "hidden_act": "gelu_pytorch_tanh",
    "attn_logit_softcapping": 50.0,
}
# Each model, and the module that it needs with an FP8 KV cache.
MODELS = {
    "attention_bfloat16_kv_fp8_e4m3_head_128": cuda_models.LLAMA,
    "attention_float16_kv_fp8_e4m3_head_64": cuda_models.LLAMA
    | {"dtype": "float16", "head_dim": 64},
    "attention_bfloat16_kv_fp8_e4m3_head_512": cuda_models.LLAMA | {"head_dim": 512},
    "attention_bfloat16_kv_fp8_e4m3_head_256_soft_cap": GEMMA_2 | {"head_dim": 256},
    "attention_bfloat16_kv_fp8_e4m3_head_64_soft_cap": GEMMA_2 | {"head_dim": 64},
}


class Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


def backend_of(config: Any) -> str:
    layers = (m for m in cuda_selection.build(config).modules() if hasattr(m, "attn_backend"))
    return str(next(layers).attn_backend.get_name())


def check_attention(module: str, configs: list[Any], messages: Messages) -> str:
    """Check which attention backend vLLM selects.

    `configs` leave the backend open, and ask for FlashInfer.
    """
    from flashinfer import prebuilt

    backend = backend_of(configs[0])
    if module in prebuilt.manifest()["modules"]:
        require(backend == "TRITON_FLASHINFER", f"{module} was built, but vLLM selects {backend}")
        require(backend_of(configs[1]) == "FLASHINFER", "it is not selected when it is named")
    else:
        require("FLASHINFER" not in backend, f"vLLM selects FlashInfer, which lacks {module}")
        require(any(module in text for text in messages.texts), f"the log does not name {module}")
        error_of(lambda: backend_of(configs[1]), f"lacks the module {module}")
    return backend


def check_other_uses() -> int:
    """Ask every question about FlashInfer that vLLM can ask without arguments."""
    from vllm.utils import flashinfer

    questions = {
        name: function
        for name, function in inspect.getmembers(flashinfer, callable)
        if name.startswith(("has_flashinfer", "has_nvidia", "is_flashinfer", "supports_trtllm"))
        and all(p.default is not p.empty for p in inspect.signature(function).parameters.values())
        # These only read torch's version of CUDA, and a variable.
        and name not in ("has_flashinfer_jit_cache_wheels", "has_flashinfer_cubin")
    }
    affirmed = [name for name, question in questions.items() if question()]
    require(not affirmed, f"vLLM would use modules that were not built: {affirmed}")
    return len(questions)


def check_card(card: cuda_device.Card) -> dict[str, object]:
    for variable in ("VLLM_CACHE_ROOT", "FLASHINFER_WORKSPACE_BASE"):
        os.environ[variable] = str(Path("cache").absolute())
    os.environ["VLLM_HAS_FLASHINFER_CUBIN"] = "1"  # as upstream's recipes for RTX 50 set it
    cuda_device.pretend(card)
    from flashinfer import prebuilt
    from vllm.v1.attention import selector
    from vllm.v1.attention.backends import flashinfer as backend
    from vllm.v1.sample.ops.topk_topp_sampler import flashinfer_sampler_supported

    if reason := prebuilt.why_not_on(card.capability):
        return {"not checked": reason}
    cuda_device.answer(backend, _get_multi_ctas_kv_counter_buffer=None)  # it allocates GPU memory
    cuda_selection.start_worker()
    options = {"kv_cache_dtype": "fp8", "enforce_eager": True}
    configs = {
        module: [
            cuda_selection.configure(f"model-{number}", model, attention_backend=name, **options)
            for name in (None, "FLASHINFER")
        ]
        for number, (module, model) in enumerate(MODELS.items())
    }
    logging.getLogger("vllm").addHandler(messages := Messages())
    forbid_programs_and_network()
    facts: dict[str, object] = {}
    for module in MODELS:
        selector._cached_get_attn_backend.cache_clear()  # vLLM expects one model in a process
        facts[module] = check_attention(module, configs[module], messages)
    require(not flashinfer_sampler_supported(), "FlashInfer's sampler is selected unasked")
    os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = "0" if prebuilt.why_no_sampling() else "1"
    facts["sampler"] = flashinfer_sampler_supported()
    require(facts["sampler"] == (not prebuilt.why_no_sampling()), "the wrong sampler is selected")
    facts["other uses denied"] = check_other_uses()
    torch.distributed.destroy_process_group()
    return facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", choices=CARDS, help="default: each, in a process of its own")
    if card := parser.parse_args().card:
        print("CARD", json.dumps(check_card(cuda_device.CARDS[card])))
        return
    facts = {card: cuda_device.in_own_process(__file__, card) for card in CARDS}
    print("RESULT", json.dumps(facts))


if __name__ == "__main__":
    main()
