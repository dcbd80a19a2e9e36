# SPDX-License-Identifier: Apache-2.0
"""Settings for the whole process, made when vLLM is imported and when its command starts."""

import os

from .caches import remake_damaged_triton_kernels
from .compiling import let_inductor_write_any_path
from .defaults import has_pc_defaults
from .imports import skip_needless_work
from .libraries import let_xgrammar_load_from_any_folder, load_torch_before_extensions
from .log import write_for_a_person
from .model_catalogue import remember_models_of_transformers
from .proxies import reach_loopback_directly
from .text import (
    escape_unwritable_output,
    open_files_as_utf8,
    read_model_files_as_saved,
    use_utf8_streams,
)
from .traces import read_traced_sources_once
from .triton_threads import compile_candidates_together
from .variables import drop_leftovers, undo_cmd_quirks


def prepare_process() -> None:
    """Called once, by `import vllm`. It imports no library, so that a command starts at once."""
    if not has_pc_defaults():
        return
    undo_cmd_quirks()
    drop_leftovers()
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    # Inductor's own kernel launcher has overflowed on Windows, where a C long cannot hold a
    # stream handle: https://github.com/pytorch/pytorch/issues/162430.
    os.environ.setdefault("TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER", "0")
    # Otherwise each stage of a pipeline logs an error about NCCL, which it does not use.
    os.environ.setdefault("VLLM_DISABLE_PYNCCL", "1")
    escape_unwritable_output()
    open_files_as_utf8("vllm")
    read_model_files_as_saved()
    write_for_a_person()
    reach_loopback_directly()
    remake_damaged_triton_kernels()
    let_inductor_write_any_path()
    load_torch_before_extensions()
    let_xgrammar_load_from_any_folder()
    remember_models_of_transformers()
    skip_needless_work()
    compile_candidates_together()
    read_traced_sources_once()


def prepare_command() -> None:
    """Called by the `vllm` command, which owns its process."""
    if not has_pc_defaults():
        return
    use_utf8_streams()
    # A spawned child runs the main script again, so only the command starts one by default.
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
