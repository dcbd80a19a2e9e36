# SPDX-License-Identifier: Apache-2.0
"""Reads the metadata and the list of tensors of a GGUF file, or of all parts of a split one."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGUFReader, GGUFValueType

PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$", re.IGNORECASE)
AGAIN = "Download it again."
INSTEAD = "Use a safetensors version of the model, such as one in AWQ, GPTQ or FP8."


class GGUFError(ValueError):
    """The message names the file, the cause and the fix."""

    def __init__(self, file: object, problem: str = "") -> None:
        super().__init__(f"{file} {problem}".strip())


@dataclass(frozen=True)
class Tensor:
    part: int
    offset: int
    size: int  # in bytes
    kind: str  # such as Q4_K
    shape: list[int]  # in torch's order


@dataclass(frozen=True)
class ModelFile:
    parts: list[Path]
    metadata: dict[str, Any]  # of each list of texts, only the length
    tensors: dict[str, Tensor]

    def refuse(self, problem: str) -> GGUFError:
        return GGUFError(self.parts[0], problem)


def parts_of(path: Path) -> list[Path]:
    """List all parts of the model that `path` belongs to, and raise if one is missing."""
    parts = [path]
    if match := PART.search(path.name):
        start, end = path.name[: match.start(1)], path.name[match.end(1) :]
        parts = [path.with_name(f"{start}{n + 1:05}{end}") for n in range(int(match[2]))] or parts
    for part in parts:
        if not part.is_file():
            raise GGUFError(part, "is missing. Put every part of the model into one folder.")
    return [part.absolute() for part in parts]


class _TensorReader(GGUFReader):  # type: ignore[misc]
    """Steps over the metadata's lists. Reading those of a large tokenizer takes many seconds."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type == GGUFValueType.ARRAY:
            content = memoryview(self.data)
            kind, count = struct.unpack_from("<IQ", content, orig_offs)
            end = orig_offs + 12
            if number := self.gguf_scalar_to_np.get(kind):
                end += count * number().nbytes
            else:
                for _ in range(count):
                    end += 8 + struct.unpack_from("<Q", content, end)[0]
            return end - orig_offs, [], [], []
        return super()._get_field_parts(orig_offs, raw_type)


def _read_part(path: Path, number: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    from transformers.integrations.gguf import read_gguf_metadata

    try:
        metadata, _ = read_gguf_metadata(str(path)) if number == 0 else ({}, ())
        listed = _TensorReader(path).tensors
    except OSError:
        raise
    except Exception as error:  # neither reader has an error of its own
        if "GGMLQuantizationType" in str(error):
            problem = f"has weights of a type that is not known ({error}). Use Q4_K_M or Q8_0."
        else:
            problem = f"is cut off, damaged or not a GGUF file ({error}). {AGAIN}"
        raise GGUFError(path, problem) from None
    tensors = {
        t.name: Tensor(number, t.data_offset, t.n_bytes, t.tensor_type.name, t.shape.tolist()[::-1])
        for t in listed
    }
    return metadata, tensors


def open_model(parts: list[Path]) -> ModelFile:
    read = [_read_part(path, number) for number, path in enumerate(parts)]
    file = ModelFile(parts, read[0][0], {n: t for _, some in read for n, t in some.items()})
    if (expected := file.metadata.get("split.tensors.count")) not in (None, 0, len(file.tensors)):
        raise file.refuse(
            f"belongs to a split model of {expected} tensors, of which {len(file.tensors)} were "
            "found. Put every part into one folder, under the name that it came with."
        )
    return file
