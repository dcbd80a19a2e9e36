import json
import os

import pytest
from vllm.windows import arguments, paths


@pytest.fixture
def model(on_windows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "my models" / "qwen").mkdir(parents=True)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "Qwen/Qwen3-0.6B",
        "gpt2",
        "s3://b/m",
        "a/B-GGUF:Q4_K_M",
        "a/B-GGUF:UD-Q4_K_XL",
        "a/B-GGUF/b.gguf",
        "my models/qwen/",
    ],
)
def test_a_name_of_the_hub_or_a_folder_that_exists_is_kept(model, name):
    assert paths.find_model(name) == name


@pytest.mark.parametrize("form", ['{}"', '"{}"', "'{}'", "{} ", "%MODELS%/qwen"])
def test_what_a_shell_left_on_a_path_is_removed(model, monkeypatch, form):
    monkeypatch.setenv("MODELS", str(model.parent))
    assert model.samefile(paths.find_model(form.format(model)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (r"Q:\modle", r"The folder Q:\modle does not exist. Give the folder"),
        ('Q:\\a b"', r"The folder Q:\a b does not exist"),
        ("Q:\ai\new\test", r"The folder Q:\ai\new\test does not exist"),
        ("Q:/m/b.gguf", "The file Q:/m/b.gguf does not exist"),
        ("./missing", "The folder ./missing does not exist in "),
        ("my modles/qwen", f"Did you mean my models{os.sep}qwen?"),
        (r"Qwen\Qwen3-0.6B", "write Qwen/Qwen3-0.6B."),
    ],
)
def test_a_missing_folder_is_named(model, name, message):
    with pytest.raises(ValueError, match="does not exist") as raised:
        paths.find_model(name)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("served", "requested", "is_same"),
    [
        ("D:\\models\\m\\", "D:/models/m", True),
        ("D:\\models\\m\\", r"d:\\MODELS\\.\x\..\m", True),
        (r"D:\models\m", r"\\?\D:\models\m", True),
        (r"\\nas\ai\m", r"\\?\UNC\nas\ai\m", True),
        (r"D:\ai\new", "D:\ai\new", True),
        ("my models/qwen", ".\\my models\\qwen\\", True),
        (r"D:\models\m", r"E:\models\m", False),
        (r"D:\models\m", r"D:\models", False),
        (r"D:\models\m", "", False),
        ("Qwen/Qwen3", "qwen/qwen3", False),
    ],
)
def test_spellings_of_one_path_are_one_model(model, served, requested, is_same):
    assert paths.is_same_model(served, requested) == is_same


def test_a_clients_name_is_never_opened(model, monkeypatch):
    opened = []
    # On Windows the functions of os.path ask the system directly, and not through os.stat.
    ways = {os: ("stat", "lstat"), os.path: ("realpath", "isdir", "exists", "samefile")}
    for module, names in ways.items():
        for name in names:
            real = getattr(module, name)
            monkeypatch.setattr(
                module, name, lambda *p, f=real, **k: opened.extend(p) or f(*p, **k)
            )
    assert not paths.is_same_model(str(model), "from/afar")
    assert opened
    assert not any("afar" in str(path) for path in opened)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"D:\ai\new", r"D:\ai\new"),
        (r"D:\\ai\\new", r"D:\ai\new"),
        ("D:\\ai\\", "D:\\ai\\"),
        (r"\\nas\new", r"\\nas\new"),
        (r"my models\new", r"my models\new"),
        (r"sql=.\new", r"sql=.\new"),
        (r"one\ntwo", "one\ntwo"),
        (r"say \"hi\"", 'say "hi"'),
    ],
)
def test_only_paths_get_their_backslashes_escaped(model, written, meant):
    document = paths.escape_quoted_paths(f'{{"a": "{written}", "b": ["{written}"]}}')
    assert json.loads(document) == {"a": meant, "b": [meant]}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ('D:\\my models"', ["D:\\my models\\"]),
        ('--download-dir=..\\a b"', ["--download-dir=..\\a b\\"]),
        ("'secret'", ["secret"]),
        ("--api-key='secret'", ["--api-key=secret"]),
        ("--config=a.yaml", ["--config", "a.yaml"]),
        ('He is 6" tall', ['He is 6" tall']),
        ('Q: is he 6" tall?', ['Q: is he 6" tall?']),
        ("'tis 'x'", ["'tis 'x'"]),
        ('{"a": "D:\\b"}', ['{"a": "D:\\b"}']),
    ],
)
def test_arguments_lose_the_quotes_that_the_shell_left(given, meant):
    assert arguments.as_meant([given]) == meant


def test_a_path_that_swallowed_the_other_arguments_is_explained():
    with pytest.raises(ValueError, match=r'Leave that backslash out: "D:\\a b"$') as raised:
        arguments.as_meant(['D:\\a b" --api-key secret'])
    assert "secret" not in str(raised.value)
