"""Measures the tokens a second of servers of Qwen3-8B's shape, and prints a line of JSON for each.

The servers start together, and are then measured one after the other, in three rounds. Each figure
is the best of those. Options that this program does not know go to vLLM, as --name=value.
"""

import argparse
import contextlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..start.answers import complete
from ..start.launch import Launch, free_port, parse_side
from ..start.models import SHAPES, write_shape
from .gguf_shape import write_gguf

_GGUF, _ROUNDS = "8b-in-gguf", 3
_STREAMS, _PROMPT_TOKENS, _NEW_TOKENS, _LONG_PROMPT_TOKENS = (1, 8, 32), 512, 128, 3500
_numbers = random.Random(0)


def _arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add, shapes = parser.add_argument, ", ".join([*SHAPES, _GGUF])
    side = f"a name, one of {shapes}, and a command that runs Python; repeats"
    add("--vllm", nargs=3, action="append", default=[], metavar="", help=side)
    add("--llama-server", metavar="COMMAND", help="llama.cpp's server, for the same GGUF file")
    add("--model", type=Path, required=True, help="SmolLM2's folder, for its tokenizer")
    add("--folder", type=Path, required=True, help="for models, logs and caches")
    return parser.parse_known_args()


def _model(shape: str, args: argparse.Namespace) -> list[str]:
    """Write the model if it is missing, and give the words that make vLLM load it."""
    path = args.folder / (f"{shape}.gguf" if shape == _GGUF else shape)
    if not path.exists():
        write_gguf(args.model, path) if shape == _GGUF else write_shape(shape, args.model, path)
    return [str(path)] if shape == _GGUF else [str(path), "--load-format=dummy"]


def _commands(args: argparse.Namespace, options: list[str]) -> dict[str, tuple[str, list[str]]]:
    serve = ["-m", "vllm.entrypoints.cli.main", "serve"]
    commands = {
        name: (side, [*serve, *_model(shape, args), *options]) for name, shape, side in args.vllm
    }
    if args.llama_server:
        slots = max(_STREAMS)
        context = slots * (_PROMPT_TOKENS + _NEW_TOKENS) * 2
        words = ["--model", *_model(_GGUF, args), "--n-gpu-layers", "99", "--parallel", str(slots)]
        commands["llama.cpp"] = (args.llama_server, [*words, "--ctx-size", str(context)])
        commands["llama.cpp, one context"] = (args.llama_server, [*words[:4], "--ctx-size", "4096"])
    return commands


def _seconds(port: int, streams: int, prompt_tokens: int, new_tokens: int) -> float:
    prompts = [_numbers.choices(range(100, 40000), k=prompt_tokens) for _ in range(streams)]
    with ThreadPoolExecutor(streams) as pool:
        began = time.monotonic()
        answers = list(pool.map(lambda prompt: complete(port, prompt, new_tokens), prompts))
        seconds = time.monotonic() - began
    if any(answer["usage"]["completion_tokens"] != new_tokens for answer in answers):
        raise SystemExit(f"The server at port {port} gave too few tokens: {answers[0]['usage']}")
    return seconds


def _speeds(name: str, port: int) -> dict[str, float]:
    """llama.cpp divides its context among its slots, so a second server takes the long prompt."""
    streams = _STREAMS[:1] if name.endswith("one context") else _STREAMS
    speeds = {
        f"tokens/s at {n}": n * _NEW_TOKENS / _seconds(port, n, _PROMPT_TOKENS, _NEW_TOKENS)
        for n in streams
    }
    if name != "llama.cpp":
        speeds["prompt tokens/s"] = _LONG_PROMPT_TOKENS / _seconds(port, 1, _LONG_PROMPT_TOKENS, 1)
    return speeds


def main() -> None:
    args, options = _arguments()
    args.folder = args.folder.resolve()
    args.folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        servers = {}
        for name, (side, words) in _commands(args, options).items():
            folder, port = args.folder / name, free_port()
            command, env = parse_side(side, folder)
            command += [*words, "--host", "127.0.0.1", "--port", str(port)]
            launch = Launch(command, env, folder / f"run-{len(list(folder.glob('run-*'))) + 1}")
            stack.callback(launch.kill)
            servers[name] = (launch, port)
        for launch, port in servers.values():
            launch.wait_for_token(port)
        rounds = [{n: _speeds(n, port) for n, (_, port) in servers.items()} for _ in range(_ROUNDS)]
    for name, figures in rounds[0].items():
        best = {figure: round(max(each[name][figure] for each in rounds)) for figure in figures}
        print(json.dumps({"server": name, **best}))


if __name__ == "__main__":
    main()
