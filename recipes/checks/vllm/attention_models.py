"""Run a tiny model with random weights whose attention is unusual, and compare with transformers.

The prompts are longer than one step's budget and share a prefix, so that chunked prefill, the
prefix cache and CUDA graphs all take part. Random weights give many near ties, so the check
compares the probability of each token that vLLM chose, and not the tokens.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import torch
from harness import attention_backends
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY, SHARED_TOKENS, NEW_TOKENS, TOKENS_PER_STEP = 1024, 200, 24, 128
TOLERANCE = 0.05  # of a log-probability, between float16 and float32
GPU_BYTES = 3 << 30
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.06,  # large enough for attention to prefer some keys
    "tie_word_embeddings": False,
}
MODELS: dict[str, dict[str, Any]] = {
    "latent": {
        "model_type": "deepseek_v3",
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "q_lora_rank": None,
        "kv_lora_rank": 512,
        "first_k_dense_replace": 2,
    },
    "window-and-soft-cap": {
        "model_type": "gemma2",
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "query_pre_attn_scalar": 128,
        "sliding_window": 48,
        "attn_logit_softcapping": 2.0,
        "tie_word_embeddings": True,
        "initializer_range": 0.04,
    },
}
# vLLM refuses float16 for Gemma 2, and bfloat16 has three bits less.
TYPES = {"latent": ("float16", TOLERANCE), "window-and-soft-cap": ("bfloat16", 4 * TOLERANCE)}


def largest_error(reference: Any, prompt: list[int], answer: Any) -> float:
    """Measure how far vLLM's log-probabilities are from the reference's, or from its best."""
    tokens = torch.tensor([*prompt, *answer.token_ids], device="cuda")
    with torch.inference_mode():
        expected = reference(tokens[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1).cpu()
    ours = torch.tensor(
        [p[t].logprob for p, t in zip(answer.logprobs, answer.token_ids, strict=True)]
    )
    chosen = expected[range(NEW_TOKENS), list(answer.token_ids)]
    return float(torch.maximum((ours - chosen).abs(), (ours - expected.amax(-1)).abs()).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    name = parser.parse_args().model
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    torch.manual_seed(0)
    dtype, tolerance = TYPES[name]
    config = AutoConfig.for_model(**SIZES | MODELS[name])
    # Only this implementation of transformers' attention applies the soft cap.
    reference = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in reference.parameters():
            weight.copy_(weight.to(getattr(torch, dtype)))
    reference.save_pretrained(folder := Path("model").resolve())
    shared, *endings = (
        torch.randint(VOCABULARY, (n,)).tolist() for n in (SHARED_TOKENS, 1, 37, 150)
    )
    prompts = [shared + ending for ending in endings]

    llm = LLM(
        str(folder),
        dtype=dtype,
        skip_tokenizer_init=True,
        max_model_len=512,
        max_num_seqs=4,
        max_num_batched_tokens=TOKENS_PER_STEP,
        gpu_memory_utilization=GPU_BYTES / torch.cuda.get_device_properties(0).total_memory,
        kv_cache_memory_bytes=128 << 20,
        compilation_config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
    )
    backends = llm.apply_model(attention_backends)[0]
    if "FLASH_ATTN" not in backends:
        raise SystemExit(f"the model uses {backends}, not FlashAttention")
    greedy = SamplingParams(
        temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=0, detokenize=False
    )
    inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
    results = [*llm.generate(inputs[:1], greedy), *llm.generate(inputs[1:], greedy)]
    if not all(result.num_cached_tokens for result in results[1:]):
        raise SystemExit("the later prompts did not use the prefix cache")
    reference.cuda()
    error = max(largest_error(reference, r.prompt_token_ids, r.outputs[0]) for r in results)
    if not error <= tolerance:
        raise SystemExit(f"a log-probability is {error:.3f} from that of transformers")
    facts = {"backends": sorted(backends), "largest error of a log-probability": round(error, 4)}
    print("\nRESULT", json.dumps(facts), flush=True)


if __name__ == "__main__":
    main()
