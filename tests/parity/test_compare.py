"""The verdict on each kernel, and which differences a recipe's reason covers."""

from types import SimpleNamespace

import pytest

from builder.formats.cubin import Kernel
from builder.parity import compare
from builder.project.recipe import Difference

pytestmark = pytest.mark.linux  # parity needs c++filt


@pytest.fixture(autouse=True)
def images_hold_lists_of_kernels(monkeypatch):
    monkeypatch.setattr(compare, "kernels", lambda found: found)


def fatbin(capability=89, suffix="", **digests):
    found = [Kernel(name, 1, digest) for name, digest in digests.items()]
    image = SimpleNamespace(
        is_cubin=True,
        capability=capability,
        target=f"sm_{capability}{suffix}",
        content=lambda: found,
    )
    return SimpleNamespace(images=[image])


def test_a_kernel_that_is_lost_changed_or_repeated_in_a_part_is_reported():
    linux = fatbin(kept="1", moved="2", changed="3", lost="4")
    parts = [fatbin(moved="2"), fatbin(changed="0", kept="1")]
    verdicts = compare.compare("a.cu", fatbin(kept="1"), linux, (), parts)
    assert [(verdict.kernel, verdict.status) for verdict in verdicts] == [
        ("changed", "different"),
        ("kept", "identical"),
        ("kept", "extra"),
        ("lost", "missing"),
        ("moved", "identical"),
    ]


@pytest.mark.parametrize(
    ("architectures", "capability", "suffix", "reason"),
    [
        ([], 89, "", "It is known"),
        (["7.5", "12.0"], 120, "", "It is known"),
        (["7.5", "12.0"], 120, "f", "It is known"),
        (["7.5", "12.0"], 89, "", None),
    ],
)
def test_a_reason_covers_only_its_architectures(architectures, capability, suffix, reason):
    known = Difference(source="*.cu", architectures=architectures, reason="It is known")
    windows, linux = fatbin(capability, suffix, sort="1"), fatbin(capability, suffix, sort="2")
    (verdict,) = compare.compare("a.cu", windows, linux, [known])
    assert (verdict.status, verdict.reason) == ("different", reason)
