# SPDX-License-Identifier: Apache-2.0
"""Finds the GGUF file that a model's name means, and points vLLM's arguments at it."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from . import registration  # noqa: F401
from .description import describe
from .model_file import PART, GGUFError

_NAME_AND_TYPE = re.compile(r"(..+):([\w-]+)")
_REPOSITORY_AND_FILE = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:/(.+))?")
_USUAL = "Q4_K_M"  # what llama.cpp takes from a repository too


def _only_model(folder: Path, kind: str, name: str) -> Path:
    """Find the one model in a folder whose name ends in `kind`, such as Q4_K_M, or in anything."""
    files = folder.rglob("*") if kind else folder.iterdir()
    ending = re.compile(rf"(^|[-._]){kind}$" if kind else "", re.IGNORECASE)
    first_parts = {
        path.parent / PART.sub("", path.name).lower().removesuffix(".gguf"): path
        for path in sorted(files, reverse=True)
        if path.suffix.lower() == ".gguf" and "mmproj" not in path.name.lower()
    }
    found = sorted(path for stem, path in first_parts.items() if ending.search(stem.name))
    if not found:
        raise GGUFError(name, f"has no model named *{kind}.gguf. Name one of its .gguf files.")
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise GGUFError(name, f"has several GGUF models: {names}. Give the path of one.")
    return found[0]


def _download(repository: str, patterns: list[str], args: Any) -> Path:
    options = {"revision": args.revision, "cache_dir": args.download_dir, "token": args.hf_token}
    return Path(
        snapshot_download(
            repository, allow_patterns=patterns, ignore_patterns="*mmproj*", **options
        )
    )


def _find(name: str, args: Any) -> Path:
    if Path(name).is_file():
        return Path(name)
    if Path(name).is_dir():
        return _only_model(Path(name), "", name)
    place, kind = match.groups() if (match := _NAME_AND_TYPE.fullmatch(name)) else (name, _USUAL)
    if Path(place).is_dir():
        return _only_model(Path(place), kind, name)
    match = _REPOSITORY_AND_FILE.fullmatch(place)
    if not match or (not match[2] and place.lower().endswith(".gguf")):
        raise GGUFError(name, "does not exist. Give the path of a .gguf file.")
    if file := match[2]:
        return _download(match[1], [PART.sub(r"-*-of-\2.gguf", file)], args) / file
    endings = (".gguf", "-*-of-*.gguf")
    patterns = [f"*[-._]{each}{end}" for each in (kind.upper(), kind.lower()) for end in endings]
    return _only_model(_download(place, patterns, args), kind, name)


def use_gguf(args: Any) -> None:
    """Change vLLM's EngineArgs, whose model is a GGUF file or a place that holds one."""
    name = str(args.model)
    if args.tensor_parallel_size > 1:
        raise GGUFError(name, "cannot be split by tensors. Use --pipeline-parallel-size.")
    if args.quantization not in (None, "gguf"):
        raise GGUFError(name, "has a quantization of its own. Leave out --quantization.")
    args.tokenizer = None if args.tokenizer == name else args.tokenizer
    args.model = str(describe(_find(name, args), with_tokenizer=not args.tokenizer))
    args.served_model_name = args.served_model_name or [name]
    if args.load_format == "auto":
        args.load_format = "gguf"
