from builder.project import Project
from tests.support import CHECKOUT, write


def test_an_overlays_version_of_a_package_that_is_no_longer_optional_counts(tmp_path):
    text = 'format = 1\n[optional_packages]\nflashinfer-python = "0.7.8"\ndeepspeed = "1.0"\n'
    write(tmp_path / "recipes/stacks/cu130.toml", text)
    stack = Project(CHECKOUT, overlay=tmp_path).stack("13.0")
    built_in = Project(CHECKOUT).stack("13.0")
    assert stack.packages == built_in.packages | {"flashinfer-python": "0.7.8"}
    assert stack.only_when_named == {"deepspeed": "1.0"}
