"""Check that vLLM's plugin serves a model in bitsandbytes' NF4 with the stack's bitsandbytes.

The plugin accepts every later release of bitsandbytes, so its requirement does not show that.
transformers gets the weights that the 4-bit ones stand for.
"""

from pathlib import Path
from typing import Any

import against_transformers
import bitsandbytes.functional
import harness
import low_bits
import reference
import token_limits
from harness import require


def nf4(weight: Any) -> low_bits.Rounded:
    packed, state = bitsandbytes.functional.quantize_4bit(
        weight, compress_statistics=True, quant_type="nf4"
    )
    tensors = {f".weight.{name}": value for name, value in state.as_dict(packed=True).items()}
    return tensors | {".weight": packed}, bitsandbytes.functional.dequantize_4bit(packed, state)


NF4 = low_bits.Format(
    nf4,
    {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": True,
    },
)


def check() -> dict[str, object]:
    device = harness.prepare()
    rounded, plain = Path("4-bit").absolute(), Path("4-bit-reference").absolute()
    low_bits.quantize(Path(harness.model_folder()), NF4, rounded, plain)
    from vllm import LLM, SamplingParams

    # The plugin sizes its packed weights wrongly for float32, which vLLM uses only on request.
    llm = LLM(str(rounded), **harness.ENGINE_OPTIONS | {"dtype": "float16"})
    greedy = SamplingParams(temperature=0, max_tokens=reference.TOKENS, ignore_eos=True)
    requests = llm.generate(list(reference.PROMPTS), greedy)
    compared = against_transformers.compare(plain, requests, fp8=False)
    problem = token_limits.problem(compared)
    require(problem is None, str(problem))
    return {"device": device, "bitsandbytes": bitsandbytes.__version__, **compared}


if __name__ == "__main__":
    harness.run(check)
