"""GGUF files as people keep them are served, and those that cannot be are refused by name."""

import json
import os
import shutil
import struct
from pathlib import Path
from typing import Any
from unittest.mock import patch

import harness
from cases import refused, run_cases
from gguf_answers import SMALL_FILES
from harness import require
from server import Server

WHOLE = SMALL_FILES / "qwen3-Q5_0.gguf"
PARTS = sorted(SMALL_FILES.glob("llama-*.gguf"))


def copy(name: str, content: bytes | None = None) -> Path:
    path = Path("mod\u00e8les [1]", name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(WHOLE.read_bytes() if content is None else content)
    return path


def edited(old: bytes, new: bytes) -> bytes:
    require(old in WHOLE.read_bytes(), f"{WHOLE.name} has no {old!r}")
    return WHOLE.read_bytes().replace(old, new)


def config_of(model: object, **options: object) -> Any:
    from vllm import EngineArgs

    return EngineArgs(str(model), **options).create_model_config()


def require_model(model: object, kind: str) -> None:
    config = config_of(model)
    require(config.hf_config.model_type == kind, f"{model!a} is a {config.hf_config.model_type}")
    require(config.served_model_name == str(model), f"it is named {config.served_model_name!a}")


def names_of_a_model() -> None:
    for name in ("one/model.gguf", "upper/MODEL.GGUF", "blobs/sha256-0123"):
        require_model(copy(name), "qwen3")
    copy("one/mmproj-F16.gguf", b"")
    require_model(copy("one/model.gguf").parent, "qwen3")
    folder = copy("several/a-UD-Q5_K_XL.gguf").parent
    for part in PARTS:
        shutil.copy(part, folder)
    require_model(f"{folder}:UD-Q5_K_XL", "qwen3")
    require_model(f"{folder}:q8_0", "llama")
    require_model(folder / PARTS[-1].name, "llama")
    with refused("has several GGUF models: a-UD-Q5_K_XL.gguf, llama-Q8_0-00001"):
        config_of(folder)
    with refused("has no model named *Q4_0.gguf"):
        config_of(f"{folder}:Q4_0")


def downloaded_repository() -> None:
    """The Hub is not asked, so this is the part of a download that follows it."""
    repository, commit = Path("hub/models--owner--Model-GGUF").absolute(), "0" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit, "ascii")
    shutil.copy(WHOLE, repository / "snapshots" / commit / "Model-Q4_K_M.gguf")
    for part in PARTS:
        shutil.copy(part, repository / "snapshots" / commit)
    names = {"": "qwen3", ":Q8_0": "llama", "/Model-Q4_K_M.gguf": "qwen3"}
    for ending, kind in names.items():
        config = config_of(f"owner/Model-GGUF{ending}", download_dir=str(repository.parent))
        require(config.hf_config.model_type == kind, f"{ending!r} did not choose the {kind}")


def replaced_file() -> None:
    require_model(copy("replaced.gguf"), "qwen3")
    gemma = (SMALL_FILES / "gemma3-Q4_0.gguf").read_bytes()
    require_model(copy("replaced.gguf", gemma), "gemma3_text")


def broken_files() -> None:
    content = WHOLE.read_bytes()
    broken = {"empty": b"", "page": b"<html>Sign in</html>", "header": content[:999]}
    for name, start in (broken | {"weights": content[:-99]}).items():
        with refused(f"{name}.gguf is cut off, damaged or not a GGUF file"):
            config_of(copy(f"{name}.gguf", start))
    with refused(f"{PARTS[1].name} is missing"):
        config_of(copy(f"part/{PARTS[0].name}", PARTS[0].read_bytes()))
    with refused("belongs to a split model"):
        config_of(copy("renamed.gguf", PARTS[0].read_bytes()))
    with refused("absent.gguf does not exist"):
        config_of("absent.gguf")


def models_that_are_not_served() -> None:
    matrix = b"blk.0.attn_output.weight" + struct.pack("<IQQ", 2, 128, 64)
    q5_0, mxfp4, unknown = (matrix + struct.pack("<I", kind) for kind in (6, 39, 999))
    edits = {
        "has the architecture bloom": (b"qwen3", b"bloom"),
        "has the tensor blk.0.attn_x_norm.weight": (b"0.attn_q_norm", b"0.attn_x_norm"),
        "lacks 'block_count'": (b"block_count", b"block_sound"),
        "in the type MXFP4, for which there is no kernel": (q5_0, mxfp4),
        "has weights of a type that is not known": (q5_0, unknown),
        "Pass --tokenizer": (b"tokenizer.ggml.model", b"tokenizer.ggml.modem"),
    }
    for number, (reason, edit) in enumerate(edits.items()):
        with refused(reason):
            config_of(copy(f"edited-{number}.gguf", edited(*edit)))


def options_that_do_not_fit() -> None:
    with refused("Use --pipeline-parallel-size"):
        config_of(WHOLE, tensor_parallel_size=2)
    with refused("Leave out --quantization"):
        config_of(WHOLE, quantization="fp8")
    with refused("cannot be the draft model"):
        config_of(WHOLE, speculative_config={"model": str(WHOLE)})
    with patch("importlib.util.find_spec", return_value=None), refused("vllm[extra-quant]"):
        config_of(WHOLE)


def served_in_parts() -> None:
    first, *_ = [copy(f"served/{part.name}", part.read_bytes()) for part in PARTS]
    answer = json.loads(PARTS[0].with_suffix(".json").read_bytes())[0]
    with Server(model=str(first)) as server:
        server.wait_until_ready()
        options = {"temperature": 0, "max_tokens": 2, "return_token_ids": True}
        tokens = server.choice("/v1/completions", prompt=answer["text"], **options)["token_ids"]
    expected = [step[0][0] for step in answer["steps"][:2]]
    require(tokens == expected, f"the server gave {tokens}, and llama.cpp {expected}")


CASES = (
    names_of_a_model,
    downloaded_repository,
    replaced_file,
    broken_files,
    models_that_are_not_served,
    options_that_do_not_fit,
    served_in_parts,
)


def check() -> dict[str, object]:
    os.environ["VLLM_CACHE_ROOT"] = str(Path("cache").absolute())
    return {"device": harness.prepare()} | run_cases(CASES)


if __name__ == "__main__":
    harness.run(check)
