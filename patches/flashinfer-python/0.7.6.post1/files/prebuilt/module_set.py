"""Reads which modules to compile from the variables FLASHINFER_MODULES_*.

Each variable names one kind of module. For attention it also lists values, and every combination
of them is one module:

    sampling
    attention dtype=float16,bfloat16 kv_cache=auto,fp8_e4m3 head_size=64,128 soft_cap=no

An empty variable names nothing, which lets an overlay remove a group.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

PREFIX = "FLASHINFER_MODULES_"
# kv_cache=auto is a cache of the same type as dtype, as in vLLM's --kv-cache-dtype.
CHOICES = {
    "dtype": ("float16", "bfloat16"),
    "kv_cache": ("auto", "fp8_e4m3", "fp8_e5m2"),
    "head_size": ("64", "128", "256", "512"),
    "soft_cap": ("no", "yes"),
}
_EXAMPLE = "attention dtype=bfloat16 kv_cache=auto,fp8_e4m3 head_size=512 soft_cap=no"


class ModuleSetError(ValueError):
    def __init__(self, variable: str, problem: str) -> None:
        super().__init__(
            f"{variable} in [build.env] of FlashInfer's recipe: {problem}. "
            f'Write "sampling", or a group such as "{_EXAMPLE}".'
        )


@dataclass(frozen=True)
class Sampling:
    name = "sampling"


@dataclass(frozen=True)
class Attention:
    """Paged prefill and decode, with or without a sliding window."""

    dtype: str
    kv_cache: str
    head_size: int
    soft_cap: bool

    @property
    def name(self) -> str:
        """flashinfer/prebuilt.py forms the same name to find the module."""
        soft_cap = "_soft_cap" if self.soft_cap else ""
        return f"attention_{self.dtype}_kv_{self.kv_cache}_head_{self.head_size}{soft_cap}"


Module = Sampling | Attention


def read_modules(variables: Mapping[str, str]) -> list[Module]:
    """Each module once, in the order of their names."""
    modules = {
        module
        for variable, text in variables.items()
        if variable.upper().startswith(PREFIX)
        for module in _read_group(variable, text)
    }
    if not modules:
        raise ModuleSetError(f"{PREFIX}*", "no variable names a module")
    return sorted(modules, key=lambda module: module.name)


def _read_group(variable: str, text: str) -> Iterator[Module]:
    match text.split():
        case []:
            return
        case ["sampling"]:
            yield Sampling()
        case ["attention", *settings]:
            values = _read_settings(variable, settings)
            combinations = itertools.product(*(values[key] for key in CHOICES))
            for dtype, kv_cache, size, soft_cap in combinations:
                yield Attention(dtype, kv_cache, int(size), soft_cap == "yes")
        case _:
            raise ModuleSetError(variable, f"{text.strip()!r} is not a kind of module")


def _read_settings(variable: str, settings: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for setting in settings:
        key, _, listed = setting.partition("=")
        if key not in CHOICES:
            raise ModuleSetError(variable, f"{key!r} is not one of {', '.join(CHOICES)}")
        if key in values:
            raise ModuleSetError(variable, f"{key} is given twice")
        values[key] = listed.split(",")
        for value in values[key]:
            if value not in CHOICES[key]:
                choices = ", ".join(CHOICES[key])
                raise ModuleSetError(variable, f"{key} takes {choices}, not {value!r}")
    if missing := [key for key in CHOICES if key not in values]:
        raise ModuleSetError(variable, f"it lacks {' and '.join(missing)}")
    return values
