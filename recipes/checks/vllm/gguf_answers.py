"""GGUF files give llama.cpp's greedy tokens, but for near ties, and its probabilities.

Beside each file lies what llama.cpp answered; `python -m ci.gguf` makes both. Where vLLM takes the
other token of a near tie, it goes on from llama.cpp's. Each text runs alone and then beside the
others, which takes other kernels, and once more after the weights were read again, as on waking.
"""

import argparse
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import harness
from harness import require
from processes import run_each

SMALL_FILES = Path(__file__).with_name("data")
# In log-probability. llama.cpp rounds each layer's input to 8 bits, and that alone moves a token
# of these models by up to 0.4, and by 0.15 on average. A misplaced weight moves it by several.
LIMITS = {"largest_tie": 0.5, "largest_error": 1.0, "mean_error": 0.2}
Steps = list[list[list[Any]]]  # for each step, the likeliest tokens with their log-probabilities


@dataclass
class Tally:
    tokens: int = 0
    ties: int = 0
    largest_tie: float = 0
    largest_error: float = 0
    mean_error: float = 0

    def follow(self, steps: Steps, output: Any) -> int:
        """Count an output up to its first other token, and give the number of steps counted."""
        for number, (step, token) in enumerate(zip(steps, output.token_ids, strict=True)):
            (best, likelihood), ours = step[0], output.logprobs[number]
            gap = likelihood - dict(step).get(token, -math.inf)
            error = abs(ours[best].logprob - likelihood) if best in ours else math.inf
            self.tokens += 1
            self.mean_error += (error - self.mean_error) / self.tokens
            self.largest_error = max(self.largest_error, error)
            if token != best:
                self.ties, self.largest_tie = self.ties + 1, max(self.largest_tie, gap)
                return number + 1
        return len(steps)


def generate(llm: Any, answers: list[Any], tally: Tally) -> None:
    from vllm import SamplingParams

    left = [(answer["prompt"], answer["steps"]) for answer in answers]
    while left:
        greedy = {"temperature": 0, "logprobs": 20, "ignore_eos": True}
        options = [SamplingParams(max_tokens=len(steps), **greedy) for _, steps in left]
        prompts = [{"prompt_token_ids": prompt} for prompt, _ in left]
        requests = llm.generate(prompts, options, use_tqdm=False)
        judged = [tally.follow(s, r.outputs[0]) for (_, s), r in zip(left, requests, strict=True)]
        left = [
            (prompt + [step[0][0] for step in steps[:count]], steps[count:])
            for (prompt, steps), count in zip(left, judged, strict=True)
            if count < len(steps)
        ]


def erase_weights(model: Any) -> None:
    for parameter in model.parameters():
        parameter.data.zero_()


def check_file(file: Path, eager: bool) -> dict[str, object]:
    device = harness.prepare()
    from vllm import LLM

    options = dict(harness.ENGINE_OPTIONS)
    if device == "cuda":
        options |= {"dtype": "auto", "gpu_memory_utilization": 0.02, "enforce_eager": eager}
    llm = LLM(str(file), enable_prefix_caching=False, **options)
    answers, tally = json.loads(file.with_suffix(".json").read_bytes()), Tally()
    for answer in answers:
        tokens = llm.get_tokenizer().encode(answer["text"])
        require(tokens == answer["prompt"], f"{answer['text']!a} became the tokens {tokens}")
        generate(llm, [answer], tally)
    generate(llm, answers, tally)
    llm.apply_model(erase_weights)
    llm.collective_rpc("reload_weights")
    generate(llm, answers[:1], tally)
    facts = {name: round(value, 3) for name, value in asdict(tally).items()}
    require(all(facts[name] <= most for name, most in LIMITS.items()), f"it differs: {facts}")
    return {"device": device, **facts}


def check() -> dict[str, object]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("place", nargs="?", type=Path, default=SMALL_FILES, help="file or folder")
    parser.add_argument("--jobs", type=int, default=2, help="how many files run at once")
    parser.add_argument("--eager", action="store_true", help="no torch.compile and no CUDA graphs")
    args = parser.parse_args()
    if args.place.is_file():
        return check_file(args.place, args.eager)
    files = sorted(path.with_suffix(".gguf") for path in args.place.glob("*.json"))
    require(files, f"{args.place} has no answers of llama.cpp")
    cases = {file.stem: [str(file.resolve()), *["--eager"] * args.eager] for file in files}
    return run_each(__file__, cases, args.jobs)


if __name__ == "__main__":
    harness.run(check)
