import enum
import sys
from types import SimpleNamespace

import pytest
from vllm.windows import cuda_config, prebuilt_flashinfer
from vllm.windows.prompt_routing import PromptRouting

Backend = enum.Enum("Backend", "FLASH_ATTN FLASHINFER TRITON_ATTN TRITON_FLASHINFER FLASHINFER_MLA")
UPSTREAMS = [Backend.FLASH_ATTN, Backend.FLASHINFER_MLA, Backend.FLASHINFER, Backend.TRITON_ATTN]


@pytest.mark.parametrize(
    ("cache", "card", "expected"),
    [
        ("auto", (8, 6), "FLASH_ATTN TRITON_ATTN"),
        (None, (12, 0), "FLASH_ATTN TRITON_ATTN"),
        ("fp8", (7, 5), "FLASH_ATTN TRITON_ATTN"),
        ("fp8_e4m3", (8, 6), "FLASH_ATTN TRITON_FLASHINFER FLASHINFER TRITON_ATTN"),
    ],
)
def test_flashinfer_is_tried_only_for_an_fp8_cache(monkeypatch, cache, card, expected):
    monkeypatch.setattr(prebuilt_flashinfer, "is_installed", lambda: True)
    tried = prebuilt_flashinfer.worth_trying(UPSTREAMS, cache, card)
    assert [backend.name for backend in tried] == expected.split()


def test_another_flashinfer_keeps_upstreams_choice(monkeypatch):
    monkeypatch.setattr(prebuilt_flashinfer, "is_installed", lambda: False)
    assert prebuilt_flashinfer.worth_trying(UPSTREAMS, "auto", (8, 6)) == UPSTREAMS


@pytest.mark.parametrize("drafts", [0, 3, 40])
def test_each_decoding_step_takes_the_backend_that_the_graphs_captured(drafts):
    routing = PromptRouting([], SimpleNamespace(num_speculative_tokens=drafts))
    steps = (SimpleNamespace(max_query_len=tokens) for tokens in range(1, drafts + 2))
    assert set(map(routing.select, steps)) == {routing.capture_variant}
    assert routing.select(SimpleNamespace(max_query_len=512)) != routing.capture_variant


@pytest.mark.parametrize("option", ["--moe-backend", "--linear-backend", "--speculative-config"])
@pytest.mark.parametrize("is_installed", [True, False])
def test_kernels_that_the_wheel_lacks_are_refused_by_option(monkeypatch, option, is_installed):
    def backend(name):
        return "flashinfer_cutlass" if name == option else "marlin"

    monkeypatch.setattr(prebuilt_flashinfer, "is_installed", lambda: is_installed)
    monkeypatch.setitem(sys.modules, "flashinfer", None)  # other tests put its patches on the path
    kernels = {
        "moe_backend": backend("--moe-backend"),
        "linear_backend": backend("--linear-backend"),
    }
    config = SimpleNamespace(
        kernel_config=SimpleNamespace(**kernels),
        speculative_config=SimpleNamespace(moe_backend=backend("--speculative-config")),
    )
    with pytest.raises(ValueError, match=f"flashinfer_cutlass is not available.*{option}"):
        cuda_config._refuse_other_kernels_of_flashinfer(config)
