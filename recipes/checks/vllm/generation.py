"""Generate greedily through vLLM's LLM class with CUDA graphs, and measure tokens per second.

Each token must be the one that transformers would choose after the same tokens, or nearly tie
with it. Long prompts run twice, the second time from the prefix cache. A small model keeps the
GPU waiting for Python, so the time of a decode step on the GPU alone is measured too.

With --marlin, transformers gets the weights that the 4-bit ones stand for.

Without --torch-compile, norms, rotary embeddings and activations are vLLM's compiled operators
and not kernels that torch generates. The model is WINBUILD_MODEL, of the Llama family.
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import against_transformers
import low_bits
import token_limits
import torch
from harness import attention_backends

sys.path.append(str(Path(__file__).parents[1] / "gpu"))
import timing

SUBJECTS = ("France", "Japan", "Italy", "Egypt", "Canada", "Spain", "Kenya", "Peru")
OPENINGS = ("The capital of {} is", "The history of {}", "People in {} eat", "A trip to {} starts")
PROMPTS = [opening.format(subject) for opening in OPENINGS for subject in SUBJECTS]
TOKENS, ROUNDS = 128, 10
LONG_PROMPTS, LONG_PROMPT_TOKENS = 4, 4096
GPU_BYTES = 3 << 30


def linear_kernels(model: Any) -> set[str]:
    kernels = (getattr(getattr(m, "quant_method", None), "kernel", None) for m in model.modules())
    return {type(kernel).__name__ for kernel in kernels if kernel}


def long_prompts(tokenizer: Any) -> list[list[int]]:
    """Make lists of numbered sentences. No two begin alike, so they share no cached prefix."""
    prompts = []
    for seed in range(LONG_PROMPTS):
        chosen = random.Random(seed).choices(PROMPTS, k=LONG_PROMPT_TOKENS // 4)
        text = f"List {seed}\n" + "".join(f"{n}. {line}...\n" for n, line in enumerate(chosen, 1))
        prompts.append(tokenizer.encode(text)[:LONG_PROMPT_TOKENS])
    return prompts


def start_vllm(model: Path, args: argparse.Namespace) -> Any:
    from vllm import LLM
    from vllm.compilation.counter import compilation_counter as counter

    compilation: dict[str, Any] = {"cudagraph_capture_sizes": [1, LONG_PROMPTS, len(PROMPTS)]}
    if not args.torch_compile:
        compilation |= {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    llm = LLM(
        str(model),
        dtype="float16",
        max_model_len=LONG_PROMPT_TOKENS + 2 * TOKENS,
        max_num_seqs=len(PROMPTS),
        max_num_batched_tokens=2 * LONG_PROMPT_TOKENS,
        enable_prefix_caching=True,
        gpu_memory_utilization=GPU_BYTES / torch.cuda.get_device_properties(0).total_memory,
        kv_cache_memory_bytes=1 << 30,
        kv_cache_dtype=args.kv_cache_dtype,
        attention_backend=args.backend,
        kernel_config={"enable_flashinfer_autotune": False},  # of GEMMs that this model lacks
        compilation_config=compilation,
        **({"linear_backend": "marlin"} if args.marlin else {}),
    )
    if args.marlin and (kernels := llm.apply_model(linear_kernels)[0]) != {"MarlinLinearKernel"}:
        raise SystemExit(f"the linear layers use {kernels}, not Marlin")
    compiled = counter.num_inductor_compiles + counter.num_aot_artifacts_loaded
    if args.torch_compile and not compiled:
        raise SystemExit("vLLM did not use torch.compile; its log says why")
    return llm


def time_replays() -> list[tuple[Any, Any]]:
    """Return a list that gets the GPU's start and end of each replay of a CUDA graph."""
    replays: list[tuple[Any, Any]] = []
    replay = torch.cuda.CUDAGraph.replay

    def timed_replay(graph: Any) -> None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        replay(graph)
        end.record()
        replays.append((start, end))

    torch.cuda.CUDAGraph.replay = timed_replay
    return replays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", help="such as FLASH_ATTN; default: the one that vLLM selects")
    parser.add_argument("--kv-cache-dtype", choices=("auto", "fp8"), default="auto")
    parser.add_argument("--marlin", action="store_true", help="quantize the model to 4 bits first")
    parser.add_argument("--torch-compile", action="store_true", help="as vLLM does by default")
    args = parser.parse_args()
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import SamplingParams

    model = reference = Path(os.environ["WINBUILD_MODEL"])
    if args.marlin:
        original, model, reference = model, Path.cwd() / "4-bit", Path.cwd() / "4-bit-reference"
        low_bits.quantize(original, low_bits.gptq(32), model, reference)
    replays = time_replays()
    llm = start_vllm(model, args)
    long = [{"prompt_token_ids": ids} for ids in long_prompts(llm.get_tokenizer())]
    long_name = f"{LONG_PROMPTS} streams after {LONG_PROMPT_TOKENS} tokens"
    # In this order, because the last finds its prompts in the cache.
    batches: dict[str, tuple[list[Any], int]] = {
        "1 stream": (PROMPTS[:1], TOKENS),
        f"{len(PROMPTS)} streams": (PROMPTS, TOKENS),
        "prefill": (long, 1),
        long_name: (long, TOKENS),
    }

    def generate(prompts: list[Any], tokens: int) -> Any:
        greedy = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
        return llm.generate(prompts, greedy, use_tqdm=False)

    def measure() -> dict[str, float]:
        llm.reset_prefix_cache()
        seconds = {}
        for name, batch in batches.items():
            replays.clear()
            started = time.perf_counter()
            generate(*batch)
            seconds[name] = time.perf_counter() - started
            torch.cuda.synchronize()
            if replays:
                milliseconds = (start.elapsed_time(end) for start, end in replays)
                seconds[f"a step of {name}"] = statistics.median(milliseconds) / 1000
        return seconds

    replays.clear()
    requests = {name: generate(*batch) for name, batch in batches.items()}
    text = PROMPTS[0] + requests["1 stream"][0].outputs[0].text
    if "Paris" not in text:
        raise SystemExit(f"the model's answer is wrong: {text}")
    if len(replays) < TOKENS:
        raise SystemExit(f"CUDA graphs were replayed only {len(replays)} times")
    if not all(request.num_cached_tokens for request in requests[long_name]):
        raise SystemExit("a long prompt was not found in the prefix cache")
    backends = sorted(llm.apply_model(attention_backends)[0])
    if args.backend and backends != [args.backend]:
        raise SystemExit(f"the layers use {backends}, not {args.backend}")
    facts: dict[str, Any] = {"attention": backends, "text": text[:80], "outputs": {}}
    for name, batch in requests.items():
        tokens = json.dumps([list(request.outputs[0].token_ids) for request in batch])
        print(f"tokens of {name}: {tokens}")
        facts["outputs"][name] = hashlib.sha256(tokens.encode()).hexdigest()[:16]
    everything = [request for batch in requests.values() for request in batch]
    compared = against_transformers.compare(reference, everything, args.kv_cache_dtype == "fp8")
    torch.cuda.empty_cache()
    facts, problem = facts | compared, token_limits.problem(compared)
    counts = {name: len(prompts) * tokens for name, (prompts, tokens) in batches.items()}
    counts["prefill"] = LONG_PROMPTS * LONG_PROMPT_TOKENS
    seconds = timing.fastest(ROUNDS, measure)
    facts["tokens per second"] = {name: round(n / seconds[name], 1) for name, n in counts.items()}
    facts["microseconds"] = {
        name: round(1e6 * value) for name, value in seconds.items() if name not in counts
    }
    print("\nRESULT", json.dumps(facts), flush=True)
    if problem:
        raise SystemExit(problem)


if __name__ == "__main__":
    main()
