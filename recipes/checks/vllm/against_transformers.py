"""Judges vLLM's greedy tokens by transformers' logits in float32.

transformers reads each whole answer, so one near tie does not hide the tokens after it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from token_limits import COUNT, LARGEST, OURS, ROUNDED, Facts
from transformers import AutoModelForCausalLM, DynamicCache


class Fp8Cache(DynamicCache):  # type: ignore[misc]
    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        rounded = (states.to(torch.float8_e4m3fn).to(states.dtype) for states in (keys, values))
        return super().update(*rounded, *args, **kwargs)


def _shortfalls(reference: Any, request: Any, fp8: bool) -> Iterator[tuple[str, Any]]:
    """Measure by how much the logit of each chosen token is below the best."""
    answer = list(request.outputs[0].token_ids)
    ids = torch.tensor([[*request.prompt_token_ids, *answer]], device=reference.device)

    def logits(cache: Any) -> Any:
        return reference(ids[:, :-1], logits_to_keep=len(answer), past_key_values=cache).logits[0]

    exact, chosen = logits(DynamicCache()), {OURS: ids[0, -len(answer) :]}
    if fp8:
        chosen[ROUNDED] = logits(Fp8Cache()).argmax(1)
    for name, tokens in chosen.items():
        yield name, exact.amax(1) - exact.gather(1, tokens[:, None])[:, 0]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def compare(model: Path, requests: list[Any], fp8: bool) -> Facts:
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, use_kernels=False)
    reference.to("cuda" if torch.cuda.is_available() else "cpu")
    each = [dict(_shortfalls(reference, request, fp8)) for request in requests]
    shortfalls = {name: torch.cat([found[name] for found in each]) for name in each[0]}
    return {
        name: {
            "tokens": len(values),
            COUNT: int(values.count_nonzero()),
            LARGEST: round(float(values.max()), 4),
        }
        for name, values in shortfalls.items()
    }
