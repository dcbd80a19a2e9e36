"""Check that what vLLM selects on an RTX card is in the wheel, and that the rest is refused.

Only device queries are faked. The models are built on the meta device and run one forward
pass there, which goes through vLLM's real choice of kernels but computes nothing.

With --every-card it checks each RTX generation that the wheel serves, with quantized models and
the cases of cuda_windows.py too. Without it, it checks sm_86, as recipes before 0.36.0 expect.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cuda_device
import cuda_models
import cuda_trace
import cuda_windows
import torch
from harness import attention_backends

TOKENS = 16
# Kernels that show that a model's trace reached the part it is there for.
LANDMARKS = {
    "llama": {"_C::rms_norm", "_C::silu_and_mul"},
    "qwen2.5-vl": {"triton::_fwd_kernel"},  # without FlashAttention
    "moe": {"_moe_C::topk_softmax", "triton::fused_moe_kernel"},
    "awq": {"_C::marlin_gemm"},
}


def has_flash_attention() -> bool:
    """vLLM requires this wheel from 0.36.0 on, unless it was built for RTX 20 alone."""
    requirements = importlib.metadata.requires("vllm") or ()
    return any(requirement.startswith("vllm-flash-attn") for requirement in requirements)


def generation_landmarks(card: cuda_device.Card, architectures: list[str]) -> dict[str, set[str]]:
    """CUTLASS's FP8 and FP4 kernels serve a card that has them, if it was compiled for."""
    is_compiled = cuda_device.has_machine_code(card, architectures)
    marlin, moe_marlin = {"_C::marlin_gemm"}, {"_moe_C::moe_wna16_marlin_gemm"}
    native_fp8 = {"_C::cutlass_scaled_mm" if is_compiled else "aten::_scaled_mm"}
    landmarks = {
        "fp16": LANDMARKS["llama"],
        "fp8": native_fp8 if card.sm >= 89 else marlin,
        "fp8-blocks": {"_C::cutlass_scaled_mm"} if card.sm >= 120 and is_compiled else marlin,
        "fp8-moe": {"triton::fused_moe_kernel"} if card.sm >= 89 else moe_marlin,
    }
    if card.sm >= 120:
        landmarks["nvfp4"] = {"_C::cutlass_scaled_fp4_mm"} if is_compiled else marlin
        landmarks["nvfp4-moe"] = {"_C::cutlass_fp4_group_mm"} if is_compiled else moe_marlin
    return landmarks


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SystemExit(problem)


def configure_folder(folder: Path, **options: Any) -> Any:
    """Return the VllmConfig that `vllm serve` would make for a model."""
    from vllm import EngineArgs, ModelRegistry

    # vLLM inspects a class that is not yet imported in a new process, which has no fake GPU.
    [architecture] = json.loads((folder / "config.json").read_bytes())["architectures"]
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    options["skip_tokenizer_init"] = True
    return EngineArgs(model=str(folder), **options).create_engine_config()


def configure(name: str, model: dict[str, Any], **options: Any) -> Any:
    folder = Path(name).absolute()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(model), encoding="utf-8")
    return configure_folder(folder, **options)


def build(config: Any) -> Any:
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    config.device_config.device = torch.device("meta")
    with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"):
        return initialize_model(config)


def run_once(config: Any, *, loads_weights: bool = False) -> tuple[Any, set[str]]:
    """Build a model, prepare its weights, run it, and return it with the kernels it called."""
    from vllm.config import set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.ir import enable_torch_wrap
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import process_weights_after_loading

    meta = torch.device("meta")
    with (
        set_current_vllm_config(config),
        config.kernel_config.ir_op_priority.set_priority(),
        enable_torch_wrap(False),
    ):
        model = build(config)
        with cuda_trace.record() as kernels, set_forward_context(None, config, num_tokens=TOKENS):
            if loads_weights:
                get_model_loader(config.load_config).load_weights(model, config.model_config)
            process_weights_after_loading(model, config.model_config, meta)
            tokens = torch.zeros(TOKENS, dtype=torch.int64, device=meta)
            positions = tokens.repeat(3, 1) if config.model_config.uses_mrope else tokens
            model.compute_logits(model(tokens, positions))
            if visual := getattr(model, "visual", None):
                visual(torch.empty(64, 3 * 2 * 14 * 14, device=meta), [[1, 8, 8]])
    return model, kernels


def trace(name: str, landmarks: set[str], attention: str) -> dict[str, list[str]]:
    """Require that a model selects these kernels, and return all that it selected."""
    # Without torch.compile, vLLM uses the most kernels from its extensions.
    written = (cuda_models.CONFIGS | cuda_models.BY_GENERATION)[name]
    model, kernels = run_once(configure(name, written, enforce_eager=True))
    backends, visual = attention_backends(model), getattr(model, "visual", None)
    # Before sm_80, vLLM prefers torch's own attention for vision encoders.
    expected = {attention} | ({"TORCH_SDPA"} if visual and not landmarks else set())
    require(backends == expected, f"{name} selects the attention backends {backends}")
    require(landmarks <= kernels, f"{name} calls {kernels}, not all of {landmarks}")
    return {"attention": sorted(backends), "kernels": sorted(kernels)}


def start_worker() -> str:
    """Import the worker, join its process group, and return that group's backend."""
    from vllm.config import set_current_vllm_config
    from vllm.platforms import current_platform
    from vllm.v1.worker.gpu_worker import init_worker_distributed_environment
    from vllm.v1.worker.workspace import init_workspace_manager

    require(current_platform.is_cuda(), f"the platform is {current_platform}")
    # The groups are made once, and only a mixture of experts gets all of them.
    config = configure("moe", cuda_models.CONFIGS["moe"])
    require(config.parallel_config.worker_cls.endswith("gpu_worker.Worker"), "no GPU worker")
    importlib.import_module("vllm.v1.worker.gpu.model_runner")
    # Its fusion passes look up the operators that they match when they are imported.
    importlib.import_module("vllm.compilation.passes.pass_manager")
    with set_current_vllm_config(config):
        store = f"file://{Path('store').absolute()}"
        init_worker_distributed_environment(config, 0, store, 0, current_platform.dist_backend)
    init_workspace_manager(torch.device("meta"))
    require(current_platform.dist_backend == "gloo", "the platform does not choose gloo")
    return str(torch.distributed.get_backend())


def refused(action: Callable[[], object], reason: str) -> str:
    try:
        action()
    except (ValueError, RuntimeError) as error:
        require(reason in str(error), f"the refusal does not say {reason!r}: {error}")
        return reason
    raise SystemExit(f"not refused, although {reason!r} applies")


def check_latent_attention() -> list[str]:
    model = build(configure("latent", cuda_models.LATENT_ATTENTION, enforce_eager=True))
    [layer] = (module for module in model.modules() if hasattr(module, "prefill_backend"))
    backends = [layer.prefill_backend.get_name(), layer.attn_backend.get_name()]
    require(backends == ["FLASH_ATTN", "TRITON_MLA"], f"latent attention selects {backends}")
    return backends


def check_refusals(uses_flash_attention: bool) -> list[str]:
    def start(model: dict[str, Any] = cuda_models.LLAMA, **options: Any) -> Callable[[], object]:
        return lambda: build(configure("refused", model, enforce_eager=True, **options))

    cases = {
        "tensor parallel 2": (start(tensor_parallel_size=2), "no NCCL"),
        "FLASHINFER": (start(attention_backend="FLASHINFER"), "ModuleNotFoundError"),
    }
    if not uses_flash_attention:
        why = "compute capability" if has_flash_attention() else "FlashAttention is not available"
        cases["FLASH_ATTN"] = (start(attention_backend="FLASH_ATTN"), why)
        cases["latent attention"] = (start(cuda_models.LATENT_ATTENTION), "needs FlashAttention")
    for action, reason in cases.values():
        refused(action, reason)
    return list(cases)


def check_bitsandbytes() -> list[str]:
    config = configure("llama", cuda_models.LLAMA, quantization="bitsandbytes", enforce_eager=True)
    methods = {type(getattr(m, "quant_method", None)).__name__ for m in build(config).modules()}
    require("BitsAndBytesLinearMethod" in methods, f"bitsandbytes is not among {methods}")
    return sorted(name for name in methods if name.startswith("BitsAndBytes"))


def check_fp8_cache(card: cuda_device.Card) -> None:
    """Every card gets an FP8 KV cache, and only one that can multiply in FP8 gets such a query."""
    config = configure("llama", cuda_models.LLAMA, kv_cache_dtype="fp8", enforce_eager=True)
    [layer] = (module for module in build(config).modules() if hasattr(module, "query_quant"))
    is_quantized = layer.query_quant is not None
    require(is_quantized == (card.sm >= 89), f"the query is FP8 on {card.name}: {is_quantized}")


def check_card(card: cuda_device.Card, landmarks: dict[str, set[str]]) -> dict[str, object]:
    os.environ["VLLM_CACHE_ROOT"] = str(Path("cache").absolute())
    os.environ["VLLM_PLUGINS"] = "bitsandbytes"
    # FlashInfer's recipe checks what changes with it, and a build for RTX 20 alone lacks it.
    sys.modules["flashinfer"] = None  # type: ignore[assignment]
    cuda_device.pretend(card)
    from vllm.v1.sample.ops.topk_topp_sampler import flashinfer_sampler_supported

    require(not flashinfer_sampler_supported(), "the sampler needs FlashInfer")
    uses_flash_attention = card.sm >= 80 and has_flash_attention()
    attention = "FLASH_ATTN" if uses_flash_attention else "TRITON_ATTN"
    if uses_flash_attention:
        landmarks |= {"qwen2.5-vl": {"_vllm_fa2_C::varlen_fwd", "triton::rotary_kernel"}}
    return {
        "distributed": start_worker(),
        "sampler": "native",
        "models": {name: trace(name, kernels, attention) for name, kernels in landmarks.items()},
        "latent attention": check_latent_attention() if uses_flash_attention else None,
        "refused": check_refusals(uses_flash_attention),
        "bitsandbytes": check_bitsandbytes(),
    }


def check_generation(card: cuda_device.Card) -> dict[str, object]:
    landmarks = LANDMARKS | generation_landmarks(card, cuda_device.built_architectures())
    if card.sm < 80:
        landmarks["qwen2.5-vl"] = set()
    facts = check_card(card, landmarks)
    check_fp8_cache(card)
    advice = "--pipeline-parallel-size 2"
    refused(lambda: configure("llama", cuda_models.LLAMA, tensor_parallel_size=2), advice)
    pipeline = configure("llama", cuda_models.LLAMA, pipeline_parallel_size=2).parallel_config
    require(pipeline.distributed_executor_backend == "mp", "a pipeline gets no worker processes")
    return facts | cuda_windows.check(card)


def check_every_card() -> dict[str, object]:
    architectures = cuda_device.built_architectures()
    facts: dict[str, object] = {}
    for name, card in cuda_device.CARDS.items():
        if not cuda_device.is_served(card, architectures):
            facts[name] = f"not checked: a wheel for {' '.join(architectures)} does not serve it"
            continue
        facts[name] = cuda_device.in_own_process(__file__, name)
    is_checked = any(isinstance(found, dict) for found in facts.values())
    require(is_checked, f"a wheel for {architectures} serves no RTX card")
    return facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-card", action="store_true")
    parser.add_argument("--card", choices=cuda_device.CARDS, help="one step of --every-card")
    arguments = parser.parse_args()
    if arguments.every_card:
        print("RESULT", json.dumps(check_every_card()))
        return
    if arguments.card:
        label, facts = "CARD", check_generation(cuda_device.CARDS[arguments.card])
    else:
        label, facts = "RESULT", check_card(cuda_device.CARDS["8.6"], LANDMARKS)
    torch.distributed.destroy_process_group()
    print(label, json.dumps(facts))


if __name__ == "__main__":
    main()
