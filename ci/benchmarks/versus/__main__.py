"""Measures the tokens a second of servers of Qwen3-8B's shape, and prints a line of JSON for each.

The servers start together, and are then measured one after the other, in three rounds. Each figure
is the best of those. Options that this program does not know go to vLLM, as --name=value.
"""

import argparse
import contextlib
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
    side = f"a name, one of {shapes} with any options of its own, and a Python command; repeats"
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


@dataclass(frozen=True)
class _Server:
    side: str
    words: list[str]
    streams: tuple[int, ...] = _STREAMS
    takes_long_prompt: bool = True


def _servers(args: argparse.Namespace, options: list[str]) -> dict[str, _Server]:
    serve = ["-m", "vllm.entrypoints.cli.main", "serve"]
    servers = {}
    for name, written, side in args.vllm:
        shape, *own = written.split()
        servers[name] = _Server(side, [*serve, *_model(shape, args), *options, *own])
    if side := args.llama_server:
        # llama.cpp divides its context among its slots, so a second server takes the long prompt.
        slots, words = max(_STREAMS), ["--model", *_model(_GGUF, args), "--n-gpu-layers", "99"]
        context = slots * (_PROMPT_TOKENS + _NEW_TOKENS) * 2
        divided = [*words, "--parallel", str(slots), "--ctx-size", str(context)]
        servers["llama.cpp"] = _Server(side, divided, takes_long_prompt=False)
        servers["llama.cpp, one context"] = _Server(side, [*words, "--ctx-size", "4096"], (1,))
    return servers


def _seconds(port: int, streams: int, prompt_tokens: int, new_tokens: int) -> float:
    prompts = [_numbers.choices(range(100, 40000), k=prompt_tokens) for _ in range(streams)]
    with ThreadPoolExecutor(streams) as pool:
        began = time.monotonic()
        answers = list(pool.map(lambda prompt: complete(port, prompt, new_tokens), prompts))
        seconds = time.monotonic() - began
    if any(answer["usage"]["completion_tokens"] != new_tokens for answer in answers):
        raise SystemExit(f"The server at port {port} gave too few tokens: {answers[0]['usage']}")
    return seconds


def _speeds(server: _Server, port: int) -> dict[str, float]:
    speeds = {
        f"tokens/s at {n}": n * _NEW_TOKENS / _seconds(port, n, _PROMPT_TOKENS, _NEW_TOKENS)
        for n in server.streams
    }
    if server.takes_long_prompt:
        speeds["prompt tokens/s"] = _LONG_PROMPT_TOKENS / _seconds(port, 1, _LONG_PROMPT_TOKENS, 1)
    return speeds


def main() -> None:
    args, options = _arguments()
    args.folder = args.folder.resolve()
    args.folder.mkdir(parents=True, exist_ok=True)
    servers, launches, ports = _servers(args, options), {}, {}
    with contextlib.ExitStack() as stack:
        for name, server in servers.items():
            folder, ports[name] = args.folder / name, free_port()
            command, env = parse_side(server.side, folder)
            command += [*server.words, "--host", "127.0.0.1", "--port", str(ports[name])]
            run = folder / f"run-{len(list(folder.glob('run-*'))) + 1}"
            launches[name] = Launch(command, env, run)
            stack.callback(launches[name].kill)
        for name, launch in launches.items():
            try:
                launch.wait_for_token(ports[name])
            except SystemExit as problem:  # the others are still worth measuring
                print(problem, file=sys.stderr)
                del servers[name]
        rounds = [{n: _speeds(s, ports[n]) for n, s in servers.items()} for _ in range(_ROUNDS)]
    for name, figures in rounds[0].items():
        best = {figure: round(max(each[name][figure] for each in rounds)) for figure in figures}
        print(json.dumps({"server": name, **best}))
    sys.exit(len(servers) < len(launches))


if __name__ == "__main__":
    main()
