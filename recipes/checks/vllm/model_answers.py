"""Models of the families and formats that people run answer as transformers does in float32.

vLLM has its default settings, but for its memory. Each case then gets a fault in the arguments
of its kernel, and must fail the same comparison.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import harness
import torch
from cases import refused
from harness import require
from model_cases import TEXT_CASES, refusal_of
from model_trials import Trial, trial_of
from processes import run_each

CASES = ("vision", *TEXT_CASES, "whisper", "embedding")
GPU_BYTES = 3 << 30
# Limits on an answer's median error and on its largest, by what is rounded beyond the reference.
# transformers itself has a median of 0.03 in bfloat16, 0.12 with FP8, and 0.43 with FP4.
_LIMITS = {
    "16 bits": (0.1, 0.25),
    "large logits": (0.25, 0.6),  # bfloat16 has steps of 0.125 from 16 on
    "FP8": (0.3, 0.8),
    "FP4": (0.7, 1.8),
    "vector": (0.01, 0.01),
}


def measure(trial: Trial, llm: Any, round_number: int) -> tuple[float, float]:
    """Give the worst of the answers' medians, and the largest error. Either may be NaN."""
    with torch.no_grad():
        answers = list(map(torch.tensor, trial.errors(llm, round_number)))
    medians = torch.stack([errors.median() for errors in answers])
    return round(float(medians.max()), 4), round(float(torch.cat(answers).max()), 4)


def accepted_drafts(llm: Any) -> str:
    counts = {metric.name: getattr(metric, "value", 0) for metric in llm.get_metrics()}
    accepted, drafted = (counts[f"vllm:spec_decode_num_{n}_tokens"] for n in ("accepted", "draft"))
    require(0 < accepted < drafted, f"{accepted} of {drafted} drafted tokens were accepted")
    return f"{accepted} of {drafted}"


def check_case(name: str, files: Path) -> dict[str, object]:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    torch.set_num_threads(1)
    from vllm import LLM
    from vllm.platforms import current_platform

    architecture = current_platform.get_device_capability().to_int()
    trial = trial_of(name, files, architecture)
    options = {"max_model_len": 2048, "max_num_seqs": 4, "kv_cache_memory_bytes": 512 << 20}
    share = GPU_BYTES / current_platform.get_device_total_memory()
    start = partial(LLM, str(trial.case.model), gpu_memory_utilization=share)
    start = partial(start, disable_log_stats=False, **options | trial.case.options)
    if words := refusal_of(name, architecture):
        with refused(words):
            start()
        return {"refused": words}
    llm = start()
    most_median, most = _LIMITS[trial.case.rounding]
    if llm.model_config.is_moe:  # rounding decides a near tie between experts, for that one token
        most = sys.float_info.max
    median, largest = measure(trial, llm, 0)
    facts: dict[str, object] = {"median error": median, "largest error": largest}
    facts["attention"] = sorted(llm.apply_model(harness.attention_backends)[0])
    require(median <= most_median and largest <= most, f"it differs from transformers: {facts}")
    if "mtp" in name.split("+"):
        facts["accepted drafts"] = accepted_drafts(llm)
    with torch.inference_mode():
        [fault] = llm.apply_model(trial.case.fault)
    facts["fault"] = fault
    facts["median error with a fault"] = faulty = measure(trial, llm, 1)[0]
    require(not faulty <= most_median, f"the comparison does not notice the fault: {facts}")
    return facts


def check() -> dict[str, object]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="such as mistral+awq+fp8-kv")
    parser.add_argument("--files", type=Path, default=Path(), help="holds whisper and embedding")
    parser.add_argument("--jobs", type=int, help="default: as many as the machine has room for")
    args = parser.parse_args()
    if len(args.cases) == 1:
        return check_case(args.cases[0], args.files.resolve())
    import psutil

    room = min(torch.cuda.mem_get_info()[0], psutil.virtual_memory().available) // (4 << 30)
    cases = {name: [name, "--files", str(args.files.resolve())] for name in args.cases}
    return run_each(__file__, cases, args.jobs or max(1, min(room, os.cpu_count() or 1)))


if __name__ == "__main__":
    harness.run(check)
