"""On an RTX 50, each text model of model_answers.py selects only kernels that the wheel has.

So do the command lines of upstream's recipes for that card, unless they are refused with advice.
Only device queries are faked. Each model loads its weights onto the meta device and runs one
forward pass there, which goes through vLLM's real choice of kernels but computes nothing.
"""

import argparse
import contextlib
import os
import sys
import traceback
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cuda_device
import cuda_selection
import harness
import torch
from cases import refused
from geforce_recipes import RECIPES, Recipe
from harness import require
from model_cases import TEXT_CASES, refusal_of, write_case

# Humming compiles the 3-bit kernels for the card, and has a check of its own.
_CASES = [name for name in TEXT_CASES if "3-bit" not in name] + ["qwen3+partly-fp8", *RECIPES]
_CASES += [
    f"{name}+compressed-{form}" for name in ("qwen3", "qwen3-moe") for form in ("int4", "fp8")
]
_FLASHINFER = "vllm.v1.attention.backends.flashinfer"


def selected_by(recipe: Recipe, folder: Path, card: cuda_device.Card) -> list[str]:
    from vllm.v1.attention import selector

    selector._cached_get_attn_backend.cache_clear()  # vLLM expects one model in a process
    case = write_case(recipe.case, folder, card.sm)

    def run() -> tuple[Any, set[str]]:
        options = {"enforce_eager": True, "max_model_len": 2048} | case.options | recipe.options()
        config = cuda_selection.configure_folder(case.model, **options)
        with contextlib.ExitStack() as stack:
            if "fp8-kv" in recipe.case and card.sm >= 80:  # this allocates GPU memory
                stack.enter_context(patch(f"{_FLASHINFER}._get_multi_ctas_kv_counter_buffer"))
            return cuda_selection.run_once(config, loads_weights=True)

    if words := recipe.refusal or refusal_of(recipe.case, card.sm):
        with refused(words):
            run()
        return ["refused"]
    model, kernels = run()
    require("humming" not in sys.modules, "it takes Humming, which compiles for minutes")
    return sorted(kernels | harness.attention_backends(model))


def check() -> dict[str, object]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=_CASES)
    parser.add_argument("--card", choices=cuda_device.CARDS, default="12.0")
    args = parser.parse_args()
    card = cuda_device.CARDS[args.card]
    if not cuda_device.is_served(card, cuda_device.built_architectures()):
        return {"not checked": f"the wheel does not serve an {card.name}"}
    os.environ["VLLM_CACHE_ROOT"] = str(Path("cache").absolute())
    os.environ["VLLM_HAS_FLASHINFER_CUBIN"] = "1"  # as upstream's recipes for this card set it
    os.environ["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"  # their contexts are for larger models
    cuda_device.pretend(card)
    from vllm.platforms import current_platform

    cuda_device.answer(current_platform, current_device=torch.device("meta"))
    for kind in (torch.cuda.Stream, torch.cuda.Event):  # as None, they leave layers one stream
        cuda_device.answer(kind, __new__=None)
    cuda_selection.start_worker()
    facts: dict[str, object] = {}
    recipes = {name: RECIPES.get(name, Recipe(name)) for name in args.cases}
    for name, recipe in sorted(recipes.items(), key=lambda each: "fp8-kv" in each[1].case):
        try:
            facts[name] = selected_by(recipe, Path(name), card)
            is_needless = "fp8-kv" not in recipe.case and "flashinfer" in sys.modules
            require(not is_needless, "FlashInfer was imported, which takes seconds")
        except (Exception, SystemExit):
            harness.NOTES.extend([f"--- {name} ---", traceback.format_exc(-4)])
            facts[name] = None
    torch.distributed.destroy_process_group()
    failed = [name for name, each in facts.items() if each is None]
    require(not failed, f"these cases failed: {', '.join(failed)}")
    return facts


if __name__ == "__main__":
    harness.run(check)
