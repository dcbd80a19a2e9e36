"""What a server that has started must still do: give the same tokens, without a pause."""

import hashlib
import json
import time
import urllib.request
from typing import Any

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_STORY = "Once upon a time, a fox lived by a river at the edge of a dark wood. "


def complete(port: int, prompt: str | list[int], tokens: int, **options: object) -> Any:
    """Return a completion, which is greedy unless the options say otherwise."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions",
        json.dumps(body | {"return_token_ids": True} | options).encode(),
        {"Content-Type": "application/json"},
    )
    with _DIRECT.open(request, timeout=300) as response:
        return json.load(response)


def next_requests(port: int, on_cpu: bool) -> dict[str, object]:
    """Time the slowest of some unlike requests, and name the greedy answers by their hashes."""
    hashes, seconds = [], []
    sampled = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5}
    requests = [(1, {}), (5, {}), (8, {}), (21, {}), (2, sampled)]
    # The CPU plugin is slow, and has no top-k.
    for sentences, options in requests[:1] if on_cpu else requests:
        began = time.monotonic()
        tokens = complete(port, _STORY * sentences, 16, **options)["choices"][0]["token_ids"]
        seconds.append(time.monotonic() - began)
        if not options:
            hashes.append(hashlib.sha256(bytes(str(tokens), "ascii")).hexdigest()[:4])
    return {"answers": " ".join(hashes), "slowest next request s": round(max(seconds), 2)}
