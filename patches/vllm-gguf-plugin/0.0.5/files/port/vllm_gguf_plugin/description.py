# SPDX-License-Identifier: Apache-2.0
"""Describes a GGUF file in a folder of vLLM's cache, which vLLM then takes for the model.

The folder has config.json, the tokenizer, and the place of each weight in the file. So only the
first start reads the file's header and builds its tokenizer.
"""

import hashlib
import importlib.metadata
import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vllm import envs

from .model_file import INSTEAD, ModelFile, open_model, parts_of

WEIGHTS = "gguf_weights.json"
FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The types that the CUDA kernels know.
PACKED = (
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"),
)


def stamps(parts: list[Path]) -> list[list[Any]]:
    """Give what changes when a file is replaced."""
    return [[str(path), path.stat().st_size, path.stat().st_mtime_ns] for path in parts]


def _weights(file: ModelFile, architecture: str, config: dict[str, Any]) -> dict[str, Any]:
    from .conversion import is_matrix, is_unused, original_name

    weights = {}
    for name, tensor in file.tensors.items():
        if is_unused(name, config):
            continue
        if not (original := original_name(name, architecture)):
            raise file.refuse(f"has the tensor {name}, which is not known. {INSTEAD}")
        if tensor.kind not in FLOATS and not (tensor.kind in PACKED and is_matrix(original)):
            raise file.refuse(
                f"has {name} in the type {tensor.kind}, for which there is no kernel. "
                "Use a version of the model in Q4_K_M, Q5_K_M or Q8_0."
            )
        weights[original] = asdict(tensor)
    return weights


def _write(parts: list[Path], folder: Path, with_tokenizer: bool) -> None:
    from .architectures import config_of
    from .conversion import is_matrix, tiled_inputs
    from .tokenizer import generation_config, write_tokenizer

    stamped, file = stamps(parts), open_model(parts)
    config, architecture = config_of(file), file.metadata["general.architecture"]
    weights = _weights(file, architecture, config)
    config["quantization_config"] = {
        "quant_method": "gguf",
        "matrices": {
            name.removesuffix(".weight"): [tensor["kind"], *tensor["shape"]]
            for name, tensor in weights.items()
            if is_matrix(name)
        },
        "tiled_inputs": tiled_inputs(architecture, config),
    }
    documents = {
        "config.json": config,
        "generation_config.json": generation_config(file),
        WEIGHTS: {"architecture": architecture, "parts": stamped, "weights": weights},
    }
    for name, content in documents.items():
        (folder / name).write_text(json.dumps(content), "utf-8")
    if with_tokenizer:
        write_tokenizer(file, folder)


def describe(path: Path, with_tokenizer: bool) -> Path:
    """Give the folder that describes the model of this file, and write it if it is missing."""
    parts = parts_of(path)
    code = [source.read_text("utf-8") for source in sorted(Path(__file__).parent.glob("*.py"))]
    inputs = [stamps(parts), with_tokenizer, code, importlib.metadata.version("transformers")]
    name = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]
    folder = Path(envs.VLLM_CACHE_ROOT, "gguf", name)
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (made := Path(scratch, name)).mkdir()
            _write(parts, made, with_tokenizer)
            try:
                made.rename(folder)
            except OSError:
                if not folder.is_dir():  # or else another server has just written it
                    raise
    return folder
