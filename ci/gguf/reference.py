"""Asks llama.cpp's server, on the CPU, what a GGUF file answers."""

import contextlib
import json
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from ci.benchmarks.start.launch import free_port

_NEW_TOKENS, _CANDIDATES, _START_SECONDS = 16, 10, 120
_TEXTS = (
    "The capital of France is",
    "def fibonacci(n):\n    # It's 1, 1, 2, 3, 5, 8, 13, 21 and 12345 more\n",
    "Once upon a time, a fox lived by a river at the edge of a dark wood. Every morning she "
    "walked to the mill, where the miller's daughter left her a bowl of milk. One winter the "
    "river froze, the wheel stood still, and nobody came to the door of the café. So the fox",
)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _ask(port: int, path: str, **body: object) -> Any:
    request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", json.dumps(body).encode())
    with _DIRECT.open(request, timeout=300) as response:
        return json.load(response)


def _answer(port: int, text: str) -> dict[str, object]:
    prompt = _ask(port, "tokenize", content=text, add_special=True)["tokens"]
    options: dict[str, object] = {"temperature": 0, "n_probs": _CANDIDATES}
    # The server fails on a token that is half a character. So each request is made to sample a
    # letter, which does not change the probabilities that it reports.
    options["logit_bias"] = [[_ask(port, "tokenize", content="a")["tokens"][-1], 1000]]
    steps: list[Any] = []
    for _ in range(_NEW_TOKENS):
        tokens = prompt + [step[0][0] for step in steps]
        best = _ask(port, "completion", prompt=tokens, n_predict=1, **options)
        candidates = best["completion_probabilities"][0]["top_logprobs"]
        steps.append([[each["id"], round(each["logprob"], 3)] for each in candidates])
    return {"text": text, "prompt": prompt, "steps": steps}


def record_answers(server: Path, file: Path) -> None:
    """Write beside the file, for each text, its tokens and the likeliest tokens of each step."""
    port = free_port()
    command = [str(server), "-m", str(file), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", "512", "--parallel", "1", "--threads", "1", "--log-disable"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    _ask(port, "completion", prompt=[1], n_predict=0)
                    break
                time.sleep(0.1)
            answers = [_answer(port, text) for text in _TEXTS]
        finally:
            process.kill()
    file.with_suffix(".json").write_text(json.dumps(answers, separators=(",", ":")) + "\n", "utf-8")
