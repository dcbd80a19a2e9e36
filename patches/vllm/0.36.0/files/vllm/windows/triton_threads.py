# SPDX-License-Identifier: Apache-2.0
"""Compiles Triton's kernels on several threads. A first start would compile one after another."""

import ast
import contextvars
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType
from typing import Any

from .defaults import has_pc_defaults
from .import_hooks import after_import

# Each holds a few hundred MB, and Python's share of the work leaves no gain beyond this.
_MOST_THREADS = 8
# The sampler's kernels, from when their compile starts until the worker has warmed up.
_unawaited: list[Future[Any]] = []


def _threads() -> int:
    from vllm import envs

    if envs.is_set("VLLM_TRITON_JIT_WARMUP_NUM_THREADS"):
        return int(envs.VLLM_TRITON_JIT_WARMUP_NUM_THREADS)
    return min(os.cpu_count() or 1, _MOST_THREADS)


def _compile_in_background(ask_for_kernels: Callable[[], None], *, wait: bool) -> list[Future[Any]]:
    """Compile what the function asks Triton for, on other threads.

    The first launch of such a kernel waits for it, and raises the error if it did not compile.
    """
    import triton

    if _threads() < 2 or triton.runtime._async_compile.active_mode.get():
        return []
    pool = ThreadPoolExecutor(_threads(), "triton")
    mode = triton.AsyncCompileMode(pool)

    def submit() -> None:
        # Leaving this mode would wait. It ends with the copy of the context instead.
        mode.__enter__()
        ask_for_kernels()

    try:
        contextvars.copy_context().run(submit)
    finally:
        pool.shutdown(wait=wait)
    return list(mode.raw_futures)


def start_on_sampler(vllm_config: Any) -> None:
    """Compile the kernels of top-k and top-p, the slowest of all, while the model loads."""
    from vllm.distributed import get_pp_group
    from vllm.model_executor.warmup.jit_warmup import JitWarmupRegistry
    from vllm.platforms import current_platform
    from vllm.v1.sample.ops.topk_topp_sampler import register_top_k_top_p_warmups

    if not (has_pc_defaults() and current_platform.is_cuda() and get_pp_group().is_last_rank):
        return
    if vllm_config.model_config.runner_type != "generate":
        return
    registry = JitWarmupRegistry(vllm_config)
    with registry.activate():
        register_top_k_top_p_warmups()

    def ask_for_kernels() -> None:
        for kernel in registry._registrations:
            for key in kernel.get_warmup_keys(vllm_config=vllm_config):
                kernel.compile(key)

    futures = _compile_in_background(ask_for_kernels, wait=False)
    if not vllm_config.speculative_config:  # which may sample inside a CUDA graph
        _unawaited[:] = futures


def warm_up_can_skip_sampler() -> bool:
    """Whether only made-up requests can come yet, and the kernels are still compiling."""
    return not all(future.done() for future in _unawaited)


def await_sampler() -> None:
    """From now on, whatever needs the sampler's kernels waits for them."""
    _unawaited.clear()


def _compile_candidates(tuner: Any, configs: list[Any], args: Any, options: Any) -> None:
    for config in configs:
        if not config.pre_hook:  # which may change the arguments
            tuner.fn.run(*args, **options | config.all_kwargs() | {"warmup": True})


def _compile_before_timing(module: ModuleType) -> None:
    tuner = module.Autotuner
    prune_configs, bench = tuner.prune_configs, tuner._bench

    def note_candidates(self: Any, kwargs: Any) -> Any:
        self._uncompiled = prune_configs(self, kwargs)
        return self._uncompiled

    def bench_compiled(self: Any, *args: Any, config: Any, **options: Any) -> Any:
        if configs := vars(self).pop("_uncompiled", None):
            ask = functools.partial(_compile_candidates, self, configs, args, options)
            _compile_in_background(ask, wait=True)
        return bench(self, *args, config=config, **options)

    tuner.prune_configs, tuner._bench = note_candidates, bench_compiled


def _fill_cache_for_inductor(definitions: str) -> None:
    """Compile each variant of the kernels that Inductor's generated code defines."""
    from unittest.mock import patch

    from torch._inductor import async_compile
    from torch._inductor.triton_bundler import TritonBundler

    # As Inductor does before it compiles. Both are part of the key in Triton's cache.
    async_compile._set_triton_ptxas_path()
    async_compile._set_triton_libdevice_path()
    kernels = [
        async_compile._load_triton_kernel_from_source(*map(ast.literal_eval, node.args[:2]))
        for node in ast.walk(ast.parse(definitions))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "async_compile.triton"
    ]
    # Inductor then goes over them itself. It records them there, and raises any error.
    with patch.object(TritonBundler, "put"), ThreadPoolExecutor(_threads(), "triton") as pool:
        for kernel in kernels:
            for config in kernel.configs or ():
                pool.submit(contextvars.copy_context().run, kernel._precompile_config, config)


def _compile_before_inductor_times(module: ModuleType) -> None:
    generator = module.PythonWrapperCodegen
    run_block = generator.generate_and_run_autotune_block

    def run_compiled_block(self: Any) -> None:
        if _threads() > 1:
            _fill_cache_for_inductor(self.kernel_autotune_defs.getvalue())
        run_block(self)

    generator.generate_and_run_autotune_block = run_compiled_block


def compile_candidates_together() -> None:
    """Make the autotuners of Triton and Inductor compile all variants at once, then time each."""
    after_import("triton.runtime.autotuner", _compile_before_timing)
    after_import("torch._inductor.codegen.wrapper", _compile_before_inductor_times)
