"""Runs the cases of a check in processes of their own, since vLLM expects one model in each."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import harness


def _run(script: str, name: str, arguments: Sequence[str]) -> Any:
    folder = Path("cases", name)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("wb") as log:
        command = [sys.executable, script, *arguments]
        code = subprocess.call(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    text = (folder / "log.txt").read_text("utf-8", errors="replace")
    _, found, facts = text.rpartition("RESULT ")
    if code or not found:
        harness.NOTES.extend([f"--- {name} ---", text[-3000:]])
        return None
    print(f"{name}: {facts.splitlines()[0]}", flush=True)
    return json.loads(facts.splitlines()[0])


def run_each(script: str, cases: Mapping[str, Sequence[str]], jobs: int) -> dict[str, object]:
    """Run `script` with each case's arguments, require that all pass, and give their results."""
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(lambda name: _run(script, name, cases[name]), cases)
        facts = dict(zip(cases, results, strict=True))
    failed = [name for name, each in facts.items() if each is None]
    harness.require(not failed, f"these cases failed: {', '.join(failed)}")
    return facts
