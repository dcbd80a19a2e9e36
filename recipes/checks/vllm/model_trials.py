"""Asks vLLM and transformers the same questions, for each kind of model.

A trial gives the errors of each answer, one for each token. Its inputs differ from one round to
the next, so that no cache answers for a kernel.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import harness
import torch
import transformers
from harness import require
from model_cases import Case, write_case
from model_faults import misplace_weights
from random_models import VOCABULARY, config_of, random_model

DATA = Path(__file__).with_name("data")
SPOKEN = "the quick brown fox"  # how the sentence in fox.wav starts, which eSpeak NG spoke
NEW_TOKENS, CANDIDATES = 32, 5


class Trial(Protocol):
    case: Case

    def errors(self, llm: Any, round_number: int) -> Iterator[list[float]]: ...


def _reference(kind: Any, folder: Path) -> Any:
    plain = {"attn_implementation": "eager", "use_kernels": False}
    return kind.from_pretrained(folder, dtype=torch.float32, **plain)


def _greedy(**more: Any) -> Any:
    from vllm import SamplingParams

    options = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "detokenize": False} | more
    return SamplingParams(temperature=0, logprobs=CANDIDATES, **options)


def _differences(logits: Any, answer: Any) -> list[float]:
    """For each token: how far a log-probability is off, or the token is below the best one."""
    expected = logits[0, -len(answer.token_ids) :].log_softmax(-1)
    largest = []
    for row, token, ours in zip(expected, answer.token_ids, answer.logprobs, strict=True):
        errors = [row[candidate] - found.logprob for candidate, found in ours.items()]
        largest.append(float(torch.stack([*errors, row.max() - row[token]]).abs().max()))
    return largest


class Text:
    def __init__(self, name: str, architecture: int) -> None:
        self.case = write_case(name, Path(), architecture)
        self.reference = _reference(transformers.AutoModelForCausalLM, self.case.reference)

    def errors(self, llm: Any, round_number: int) -> Iterator[list[float]]:
        from vllm import SamplingParams
        from vllm.lora.request import LoRARequest

        torch.manual_seed(round_number)
        shared, *endings = (torch.randint(3, VOCABULARY, (n,)).tolist() for n in (200, 1, 37, 150))
        prompts = [{"prompt_token_ids": shared + ending} for ending in endings]
        adapter = self.case.adapter and LoRARequest("adapter", 1, str(self.case.adapter))
        sampled = SamplingParams(top_p=0.8, top_k=20, presence_penalty=1.5, detokenize=False)
        # One prompt runs alone. The others then find its start in the cache, and run together.
        batches = ((prompts[:1], _greedy()), (prompts[1:], _greedy()), (prompts, sampled))
        first, others, _ = (llm.generate(*b, lora_request=adapter, use_tqdm=False) for b in batches)
        for request in (*first, *others):
            answer = request.outputs[0]
            tokens = torch.tensor([[*request.prompt_token_ids, *answer.token_ids[:-1]]])
            yield _differences(self.reference(tokens).logits, answer)


class Vision:
    """Qwen3.5 with its vision encoder, with random weights and SmolLM2's tokenizer."""

    def __init__(self) -> None:
        folder = Path("model").resolve()
        marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
        tokenizer = transformers.AutoTokenizer.from_pretrained(harness.model_folder())
        tokenizer.add_tokens(marks, special_tokens=True)
        roles = ("vision_start", "image", "vision_end", "video")
        ids = {f"{r}_token_id": tokenizer.vocab[m] for r, m in zip(roles, marks, strict=True)}
        encoder = {"depth": 2, "hidden_size": 288, "num_heads": 4, "intermediate_size": 512}
        rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
        positions = rope | {"mrope_section": [11, 11, 10], "mrope_interleaved": True}
        text = config_of("qwen3.5", vocab_size=len(tokenizer), rope_parameters=positions)
        config = transformers.Qwen3_5Config(
            text_config=text.to_dict(),
            vision_config=encoder | {"out_hidden_size": 512},
            **ids,
        )
        kind = transformers.AutoModelForImageTextToText
        random_model(config, kind).save_pretrained(folder)
        images = transformers.Qwen2VLImageProcessor(patch_size=16, max_pixels=512 * 512)
        videos = transformers.Qwen3VLVideoProcessor()
        self.processor = transformers.Qwen3VLProcessor(images, tokenizer, videos)
        self.processor.save_pretrained(folder)
        fault = partial(misplace_weights, "merger.linear_fc2")
        self.case = Case(folder, folder, {"limit_mm_per_prompt": {"image": 1, "video": 0}}, fault)
        self.reference, self.prompt = _reference(kind, folder), "".join(marks[:3]) + "What is it?"

    def errors(self, llm: Any, round_number: int) -> Iterator[list[float]]:
        from PIL import Image

        image = Image.open(DATA / "page.jpg").rotate(round_number)
        prompt = {"prompt": self.prompt, "multi_modal_data": {"image": image}}
        answer = llm.generate(prompt, _greedy(), use_tqdm=False)[0].outputs[0]
        inputs = self.processor(images=[image], text=[self.prompt], return_tensors="pt")
        tokens = torch.tensor([answer.token_ids[:-1]])
        inputs["input_ids"] = torch.cat([inputs["input_ids"], tokens], 1)
        inputs["mm_token_type_ids"] = torch.cat([inputs["mm_token_type_ids"], tokens * 0], 1)
        del inputs["attention_mask"]
        yield _differences(self.reference(**inputs).logits, answer)


class Whisper:
    def __init__(self, folder: Path) -> None:
        fault = partial(misplace_weights, "encoder.layers.3.mlp.fc2")
        self.case = Case(folder, folder, {"max_model_len": 448}, fault, "large logits")
        self.processor = transformers.WhisperProcessor.from_pretrained(folder)
        self.reference = _reference(transformers.WhisperForConditionalGeneration, folder)

    def errors(self, llm: Any, round_number: int) -> Iterator[list[float]]:
        from vllm.multimodal.media import AudioMediaIO

        sound, rate = AudioMediaIO().load_file(DATA / "fox.wav")
        sound = sound[round_number:]
        start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
        prompt = {"prompt": start, "multi_modal_data": {"audio": (sound, rate)}}
        [request] = llm.generate(prompt, _greedy(ignore_eos=False, detokenize=True), use_tqdm=False)
        answer = request.outputs[0]
        require(round_number or SPOKEN in answer.text.lower(), f"Whisper heard {answer.text!a}")
        inputs = self.processor(sound, sampling_rate=rate, return_tensors="pt")
        tokens = torch.tensor([[*request.prompt_token_ids, *answer.token_ids[:-1]]])
        yield _differences(self.reference(**inputs, decoder_input_ids=tokens).logits, answer)


class Embedding:
    def __init__(self, folder: Path) -> None:
        fault = partial(misplace_weights, ".output.dense")
        self.case = Case(folder, folder, {"max_model_len": 256}, fault, "vector")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.reference = _reference(transformers.AutoModel, folder)

    def errors(self, llm: Any, round_number: int) -> Iterator[list[float]]:
        """Give the distances between the two vectors of each text, which have the length 1."""
        texts = [f"{round_number}. {text}" for text in ("Café", SPOKEN, f"{SPOKEN}. " * 40)]
        for text, result in zip(texts, llm.embed(texts, use_tqdm=False), strict=True):
            states = self.reference(**self.tokenizer(text, return_tensors="pt")).last_hidden_state
            expected = torch.nn.functional.normalize(states[0].mean(0), dim=0)
            yield [float((torch.tensor(result.outputs.embedding) - expected).norm())]


def trial_of(name: str, files: Path, architecture: int) -> Trial:
    """`files` holds the folders of the real models."""
    if name == "vision":
        return Vision()
    if name == "whisper":
        return Whisper(files / name)
    return Embedding(files / name) if name == "embedding" else Text(name, architecture)
