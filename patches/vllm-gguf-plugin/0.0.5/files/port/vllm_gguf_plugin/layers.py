# SPDX-License-Identifier: Apache-2.0
"""Linear layers and embeddings whose weights stay in the file's blocks.

vLLM joins several matrices into one layer, such as those of queries, keys and values, and a file
gives each a type of its own. So a layer has one flat parameter of bytes, which holds a *run* of
rows for each change of type. Floats are held there too, in the model's own type.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as WeightType
from vllm.model_executor.layers.linear import LinearBase, LinearMethodBase
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.utils import set_weight_attrs
from vllm.utils.torch_utils import direct_register_custom_op

from . import kernels
from .description import FLOATS
from .model_file import AGAIN, GGUFError

_ALIGNMENT = 256
_FIRST_ROW_AFTER = {None: 0, "q": 0, "k": 1, "v": 2}  # so many of vLLM's shards


def _layout(kinds: list[int], rows: list[int], columns: int, dtype: Any) -> Iterator[slice]:
    """Give the bytes of each run."""
    start = 0
    for kind, count in zip(kinds, rows, strict=True):
        block, size = (1, dtype.itemsize) if kind == kernels.FLOAT else GGML_QUANT_SIZES[kind]
        end = start + count * (columns // block * size)
        yield slice(start, end)
        start = end + -end % _ALIGNMENT


def _runs(data: Any, kinds: list[int], rows: list[int], columns: int, dtype: Any) -> list[Any]:
    places = _layout(kinds, rows, columns, dtype)
    return [data[place].view(count, -1) for place, count in zip(places, rows, strict=True)]


def _multiply(
    x: torch.Tensor, data: torch.Tensor, kinds: list[int], rows: list[int]
) -> torch.Tensor:
    runs = _runs(data, kinds, rows, x.shape[1], x.dtype)
    x = x.contiguous()
    products = [kernels.multiply(x, run, kind) for run, kind in zip(runs, kinds, strict=True)]
    return products[0] if len(products) == 1 else torch.cat(products, 1)


def _shape_of_product(x: Any, data: Any, kinds: list[int], rows: list[int]) -> Any:
    return x.new_empty(x.shape[0], sum(rows))


def _embed(
    ids: torch.Tensor, data: torch.Tensor, kind: int, rows: int, columns: int, dtype: torch.dtype
) -> torch.Tensor:
    return kernels.decode(data.view(rows, -1).index_select(0, ids), kind, columns, dtype)


def _shape_of_embedding(ids: Any, data: Any, kind: int, rows: int, columns: int, dtype: Any) -> Any:
    return ids.new_empty((ids.shape[0], columns), dtype=dtype)


direct_register_custom_op("gguf_multiply", _multiply, fake_impl=_shape_of_product)
direct_register_custom_op("gguf_embed", _embed, fake_impl=_shape_of_embedding)


class GGUFMethod(LinearMethodBase):  # type: ignore[misc]
    """Runs one layer. `matrices` has the type, rows and columns of each matrix that it joins."""

    def __init__(self, name: str, matrices: list[Any], tiled: list[int] | None = None) -> None:
        self.name, self.matrices, self.tiled = name, matrices, tiled

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: Any,
        **_: Any,
    ) -> None:
        self.columns, self.dtype, self.shards = input_size, params_dtype, output_partition_sizes
        self.kinds: list[int] = []
        self.rows: list[int] = []
        for kind, run in itertools.groupby(self.matrices, _kind_of):
            self.kinds.append(kind)
            self.rows.append(sum(rows for _, rows, _ in run))
        expected = getattr(layer, "org_vocab_size", output_size)
        if sum(self.rows) != expected or any(m[2] != input_size for m in self.matrices):
            raise GGUFError("The GGUF file", f"has {self.name} in a wrong size. {AGAIN}")
        self.rows[-1] += output_size - expected  # vLLM pads a vocabulary
        *_earlier, last = _layout(self.kinds, self.rows, self.columns, self.dtype)
        weight = torch.nn.Parameter(torch.zeros(last.stop, dtype=torch.uint8), requires_grad=False)
        set_weight_attrs(weight, {"weight_loader": self._load})
        layer.register_parameter("weight", weight)

    def _load(self, param: Any, loaded_weight: Any, loaded_shard_id: Any = None) -> None:
        shard = loaded_shard_id[0] if isinstance(loaded_shard_id, tuple) else loaded_shard_id
        first = sum(self.shards[: _FIRST_ROW_AFTER.get(shard, shard)])
        if loaded_weight.is_floating_point():
            loaded_weight = loaded_weight.to(self.dtype).view(torch.uint8)
        for run in _runs(param.data, self.kinds, self.rows, self.columns, self.dtype):
            if 0 <= first < len(run):
                run[first : first + len(loaded_weight)].copy_(loaded_weight)
            first -= len(run)

    def process_weights_after_loading(self, layer: Any) -> None:
        for kind in self.kinds:
            kernels.compile_for(kind, self.dtype, layer.weight.device)

    def apply(self, layer: Any, x: Any, bias: Any = None) -> Any:
        flat = x.reshape(-1, self.columns)
        if self.tiled:
            flat = flat.unflatten(1, (*self.tiled, -1)).transpose(1, 2).flatten(1)
        product = torch.ops.vllm.gguf_multiply(flat, layer.weight, self.kinds, self.rows)
        product = product.view(*x.shape[:-1], sum(self.rows))
        return product if bias is None else product + bias

    def embedding(self, layer: Any, ids: Any) -> Any:
        facts = (self.kinds[0], self.rows[0], self.columns, self.dtype)
        vectors = torch.ops.vllm.gguf_embed(ids.flatten(), layer.weight, *facts)
        return vectors.view(*ids.shape, self.columns)


def _kind_of(matrix: list[Any]) -> int:
    return kernels.FLOAT if matrix[0] in FLOATS else int(WeightType[matrix[0]])


def method_for(config: Any, layer: Any, prefix: str) -> GGUFMethod | None:
    """Give the method of a layer that has matrices, and None for any other."""
    parent, _, own = prefix.rpartition(".")
    if isinstance(layer, VocabParallelEmbedding):
        has_own_head = isinstance(layer, ParallelLMHead) and "lm_head" in config.matrices
        names = ["lm_head" if has_own_head else "model.embed_tokens"]
    elif isinstance(layer, LinearBase):
        names = [f"{parent}.{name}" for name in config.packed_modules_mapping.get(own, [own])]
    else:
        return None
    if missing := [name for name in names if name not in config.matrices]:
        raise GGUFError("The GGUF file", f"is not a whole model: it lacks {missing[0]}. {AGAIN}")
    matrices = [config.matrices[name] for name in names]
    return GGUFMethod(names[0], matrices, config.tiled_inputs.get(own))
