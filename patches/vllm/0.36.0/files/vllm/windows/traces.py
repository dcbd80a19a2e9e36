# SPDX-License-Identifier: Apache-2.0
"""Lets vLLM cache the trace of a model that transformers defines, such as Llama or Qwen2.

transformers wraps a model's `forward` in decorators. The trace refers to the function inside
them, which has no name under which it could be saved, so vLLM traces at every start.
"""

import importlib.metadata
import inspect
from types import CodeType, ModuleType
from typing import Any

from .defaults import has_pc_defaults
from .import_hooks import after_import


def _is_of_transformers(model: Any) -> bool:
    return type(model).__module__.startswith("transformers.models.") and has_pc_defaults()


def can_be_cached(model: Any, vllm_config: Any) -> bool:
    """Whether this is a dense text model that nothing but transformers' own code defines."""
    config = vllm_config.model_config
    return (
        _is_of_transformers(model)
        and config._model_info.architecture == "TransformersForCausalLM"
        and vllm_config.parallel_config.world_size == 1
        and not (vllm_config.speculative_config or vllm_config.lora_config)
    )


def further_factors(model: Any) -> list[str]:
    """What the trace depends on beyond the traced sources: the code that sets the model up."""
    return [importlib.metadata.version("transformers")] if _is_of_transformers(model) else []


def wrapped_functions(model: Any) -> dict[str, Any] | None:
    """The functions inside the decorators of `forward`, which a saved trace only names."""
    if not _is_of_transformers(model):
        return None
    cells = inspect.getclosurevars(type(model).forward).nonlocals
    return {name: value for name, value in cells.items() if inspect.isfunction(value)}


def _skip_repeated_functions(module: ModuleType) -> None:
    add_code = module.SourceInfo.add_code
    # Not an attribute of the object, which is pickled.
    last: tuple[object, set[tuple[str, CodeType]]] = (None, set())

    def add_new_code(self: Any, code: CodeType) -> None:
        nonlocal last
        if last[0] is not self:
            last = (self, set())
        if (key := (code.co_filename, code)) not in last[1]:
            last[1].add(key)
            add_code(self, code)

    module.SourceInfo.add_code = add_new_code


def read_traced_sources_once() -> None:
    """Dynamo notes a function's source for each call of it, and so again for every layer."""
    after_import("torch._dynamo.package", _skip_repeated_functions)
