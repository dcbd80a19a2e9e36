from types import SimpleNamespace

import pytest
from vllm.windows import gguf


def arguments(model, draft=None):
    return SimpleNamespace(model=model, speculative_config=draft and {"model": draft})


@pytest.mark.parametrize(
    "model", ["a/B-GGUF", "a/B:UD-Q4_K_XL", "a/B-GGUF/b.gguf", r"C:\missing\b.GGUF", r"C:\m:Q8_0"]
)
def test_a_name_can_mean_a_gguf_file(model):
    assert gguf.is_gguf(model)


@pytest.mark.parametrize("model", ["a/gguf-tools", "a/B", r"C:\m", "C:m", "s3://a/b.gguf"])
def test_other_names_do_not(model):
    assert not gguf.is_gguf(model)


def test_a_folder_is_gguf_if_it_has_such_a_file_and_no_configuration(tmp_path):
    assert not gguf.is_gguf(str(tmp_path))
    (tmp_path / "b.GGUF").touch()
    assert gguf.is_gguf(str(tmp_path))
    (tmp_path / "config.json").touch()
    assert not gguf.is_gguf(str(tmp_path))


def test_a_file_without_the_suffix_is_known_by_its_content(tmp_path):
    for content, expected in ((b"GGUF\3\0\0\0", True), (b"{}", False)):
        (tmp_path / "blob").write_bytes(content)
        assert gguf.is_gguf(str(tmp_path / "blob")) == expected


def test_without_the_plugin_only_a_gguf_model_is_refused_and_the_extra_is_named(on_windows):
    gguf.open_gguf(arguments("a/B"))
    with pytest.raises(ValueError, match=r"b.gguf is a GGUF model.*vllm\[extra-quant\]"):
        gguf.open_gguf(arguments("b.gguf"))


def test_a_draft_model_in_gguf_is_refused(on_windows):
    with pytest.raises(ValueError, match="cannot be the draft model"):
        gguf.open_gguf(arguments("a/B", "small.gguf"))
