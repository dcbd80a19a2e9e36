"""What transformers generates on the CPU, for vLLM's answers to be compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness import IS_V0, model_folder, require

PROMPTS = (
    "The capital of France is",
    "def fibonacci(n):\n    if n",
    "Grüße aus Köln! 你好. One, two, three, four,",
)
TOKENS = 12


@dataclass(frozen=True)
class Answer:
    prompt: str
    text: str
    tokens: list[int]
    logprobs: list[float]

    def require_tokens(self, tokens: Sequence[int]) -> None:
        require(
            list(tokens) == self.tokens,
            f"for {self.prompt!a} vLLM gave {list(tokens)}, and transformers {self.tokens}",
        )


def greedy_answers() -> list[Answer]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_folder())
    precision = {"torch_dtype" if IS_V0 else "dtype": torch.float32}
    model = AutoModelForCausalLM.from_pretrained(model_folder(), **precision)
    answers = []
    for prompt in PROMPTS:
        output = model.generate(
            **tokenizer(prompt, return_tensors="pt"),
            max_new_tokens=TOKENS,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        logprobs = [float(step.log_softmax(-1).max()) for step in output.logits]
        tokens = output.sequences[0, -len(logprobs) :].tolist()
        text = tokenizer.decode(tokens, skip_special_tokens=True)
        answers.append(Answer(prompt, text, tokens, logprobs))
    return answers
