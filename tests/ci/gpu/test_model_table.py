import json

import pytest

from ci.gpu.model_table import main

PASSED = {"median error": 0.02, "median error with a fault": 1.4}


def card(folder, title, text):
    (folder / title).write_text(text)
    return ["--card", title, str(folder / title)]


def test_cases_that_fare_alike_share_a_row(tmp_path, capsys):
    computed = {"a": PASSED, "a+awq": PASSED, "a+fp4": {"refused": "why"}, "b+3-bit+mtp": PASSED}
    selected = {"a": ["FLASH_ATTN"], "a+awq": ["_C::marlin_gemm"], "a+fp4": ["refused"]}
    selected["never computed"] = ["FLASH_ATTN"]
    old, new = (
        f"a line of the log\nRESULT {json.dumps(facts)}\n" for facts in (computed, selected)
    )
    main([*card(tmp_path, "old", old), *card(tmp_path, "new", new)])
    assert capsys.readouterr().out.splitlines() == [
        "| Family | Formats and options | old | new |",
        "|---|---|---|---|",
        "| `a` | 16 bits, `awq` | Passes | Finds its kernels |",
        "| `a` | `fp4` | Refused | Refused |",
        "| `b` | `3-bit+mtp` | Passes | Not run |",
    ]


@pytest.mark.parametrize("log", ["FAILED: these cases failed: a", 'RESULT {"not checked": "why"}'])
def test_a_run_that_did_not_pass_makes_no_table(tmp_path, capsys, log):
    with pytest.raises(SystemExit):
        main(card(tmp_path, "bad", log))
    assert "bad has no results" in capsys.readouterr().err
