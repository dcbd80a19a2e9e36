import os
import struct
import time

import pytest
from vllm.windows import caches

from tests.patches.vllm_windows import run_python

CUBIN = struct.pack("<4s28xQQ6x4H2x", b"\x7fELF", 128, 64, 56, 1, 64, 1) + b"\1" * 120
WHOLE = {
    "a.json": b'{"name": "kernel"}',
    "a.best_config": b'{"XBLOCK": 8}',
    "a.ptx": b".version 8.0\n",
    "a.py": b"value = 1\n",
    "a.cubin": CUBIN,
    "a.pyd": b"MZ" + b"\1" * 9000 + bytes(500),
    "model": b"\x80\x05" + b"\1" * 9000,
}


@pytest.mark.parametrize(("name", "whole"), WHOLE.items(), ids=list(WHOLE))
def test_what_a_power_cut_leaves_is_damaged(tmp_path, name, whole):
    half = len(whole) // 2
    contents = (whole, b"", bytes(len(whole)), whole[:half].ljust(len(whole), b"\0"))
    verdicts = []
    for content in contents:
        (tmp_path / name).write_bytes(content)
        verdicts.append(caches.is_damaged(tmp_path / name))
    assert verdicts == [False, True, True, True]


def test_only_damaged_folders_go_and_old_files_are_read_once(tmp_path, monkeypatch):
    files = {
        "whole/rank/a.py": WHOLE["a.py"],
        "whole/locks/a.lock": b"",
        "damaged/rank/a.py": bytes(9),
        "torch_aot_compile/whole/model": WHOLE["model"],
        "torch_aot_compile/damaged/a/a.best_config": b"",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (1e9, 1e9))
    caches.remove_damaged_folders(tmp_path)
    assert [name for name in files if (tmp_path / name).exists()] == [
        name for name in files if "whole" in name
    ]
    (tmp_path / "whole/new.py").touch()
    read = []
    monkeypatch.setattr(caches, "is_damaged", read.append)
    caches.remove_damaged_folders(tmp_path)
    assert read == [tmp_path / "whole/new.py"]


@pytest.mark.parametrize(
    ("name", "age_s", "stays"),
    [
        ("a.llir", 0, True),
        ("a.llir", 30, False),
        ("a.llir", -3600, False),
        # How Triton, Inductor and vLLM name a file until it is whole.
        ("tmp.pid_7222_8ce6396f/a.llir", 30, True),
        (".7222.140.tmp", 30, True),
        ("model.7222.tmp", 30, True),
    ],
)
def test_what_another_program_is_still_writing_is_no_damage(tmp_path, name, age_s, stays):
    file = tmp_path / "torch_aot_compile/other-server" / name
    file.parent.mkdir(parents=True)
    file.touch()
    os.utime(file, (time.time() - age_s,) * 2)
    caches.remove_damaged_folders(tmp_path)
    assert file.exists() == stays


def test_a_library_is_adapted_once_it_is_imported_and_no_sooner(tmp_path):
    for name in ("early", "late"):
        (tmp_path / f"{name}.py").write_text("value = 1")
    code = """
        import early
        from vllm.windows.import_hooks import after_import
        for name in ("early", "late", "late", "missing"):
            after_import(name, lambda module: print(module.__name__, module.value))
        print("then")
        import late
    """
    assert run_python(tmp_path, code).split() == b"early 1 then late 1 late 1".split()
