# SPDX-License-Identifier: Apache-2.0
"""Writes a GGUF file's tokenizer, its chat template and its settings for generating text."""

from pathlib import Path
from typing import Any

from tokenizers import pre_tokenizers, processors
from transformers import TokenizersBackend
from transformers.integrations.gguf import (
    convert_gguf_tokenizer,
    get_gguf_tokenizer,
    read_gguf_metadata,
)
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS

from .model_file import ModelFile

_OTHER_TOKENIZER = "Pass --tokenizer with the name or the folder of the original model."
# transformers splits text as GPT-2 does if it does not know the file's way, and says nothing.
_KNOWN_SPLITS = {*GGUF_PRE_TOKENIZER_SPLITS, "gpt-2", "smollm"}
# These begin a text with a token, also where an older file does not say so.
_SPLITS_WITH_BOS = {"llama3", "llama-v3", "llama-bpe", "falcon3", "tekken"}
# A file names one end of an answer, where a model has several.
_ENDS = {
    "<end_of_turn>",
    "<eos>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
}
_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


def write_tokenizer(file: ModelFile, folder: Path) -> None:
    try:
        architecture, vocabulary, options = get_gguf_tokenizer(str(file.parts[0]))
        backend, _ = convert_gguf_tokenizer(architecture, vocabulary)
    except (KeyError, ValueError) as error:
        raise file.refuse(f"has no usable tokenizer ({error}). {_OTHER_TOKENIZER}") from None
    split = vocabulary.get("pre_tokenizer_type")
    if vocabulary["tokenizer_type"] == "gpt2" and split not in _KNOWN_SPLITS:
        raise file.refuse(f"has a tokenizer of the unknown kind {split}. {_OTHER_TOKENIZER}")
    if split == "smollm":
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    before = [options["bos_token"]] * options.pop("add_bos_token", split in _SPLITS_WITH_BOS)
    after = [options["eos_token"]] * options.pop("add_eos_token", False)
    backend.post_processor = processors.TemplateProcessing(
        single=[*["BOS"] * len(before), "$A", *["EOS"] * len(after)],
        special_tokens=[
            {"id": name, "ids": [backend.token_to_id(text) for text in texts], "tokens": texts}
            for name, texts in (("BOS", before), ("EOS", after))
        ],
    )
    TokenizersBackend(tokenizer_object=backend, **options).save_pretrained(folder)


def generation_config(file: ModelFile) -> dict[str, Any]:
    key = "tokenizer.ggml.tokens"
    metadata, _ = read_gguf_metadata(str(file.parts[0]), [key])
    ends = {metadata.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom")}
    ends |= {number for number, text in enumerate(metadata.get(key, ())) if text in _ENDS}
    sampling = {name: metadata.get(f"general.sampling.{its}") for its, name in _SAMPLING.items()}
    given = {name: round(value, 6) for name, value in sampling.items() if value is not None}
    return {"eos_token_id": sorted(ends - {None}), "do_sample": True, **given}
