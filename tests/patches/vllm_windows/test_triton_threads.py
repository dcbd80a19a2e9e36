from concurrent.futures import Future

from vllm.windows import triton_threads


def test_no_request_skips_the_sampler_after_the_warm_up(monkeypatch):
    monkeypatch.setattr(triton_threads, "_unawaited", [Future()])
    assert triton_threads.warm_up_can_skip_sampler()
    triton_threads.await_sampler()
    assert not triton_threads.warm_up_can_skip_sampler()


def test_the_warm_up_uses_kernels_that_are_ready(monkeypatch):
    ready = Future()
    ready.set_result(None)
    monkeypatch.setattr(triton_threads, "_unawaited", [ready])
    assert not triton_threads.warm_up_can_skip_sampler()
