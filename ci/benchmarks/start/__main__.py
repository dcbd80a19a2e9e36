"""Times the first and later starts of each side, and prints a line of JSON for each start.

A side is a name and a command that runs Python, with variables in front if it needs any:
    --side ours env/Scripts/python --side before "PYTHONPATH=old env/Scripts/python"
Options that this program does not know go to vLLM. Write them as --name=value.
"""

import argparse
import contextlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any

from . import answers, probe
from .launch import Launch, free_port, parse_side
from .models import SHAPES, write_shape

_CHECKS = Path(__file__).parents[3] / "recipes/checks/vllm"


def _arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("--side", nargs=2, action="append", required=True, metavar=("NAME", "COMMAND"))
    add("--model", type=Path, required=True, help="a model's folder")
    add("--shape", choices=SHAPES, help="run this shape, with the model's tokenizer")
    add("--folder", type=Path, required=True, help="for logs and caches; kept for further runs")
    add("--starts", type=int, default=2, help="how often to start each side (default: 2)")
    ways = "vllm serve (default), LLM(...), or COMMAND is a launcher such as a bundle's vllm.exe"
    add("--way", choices=("serve", "llm", "launcher"), default="serve", help=ways)
    add("--files", action="store_true", help="count the opened files, which slows a start down")
    add("--cpu", action="store_true", help="use the CPU plugin and options of the checks")
    return parser.parse_known_args()


def _use_cpu(folder: Path) -> list[str]:
    sys.path.append(str(_CHECKS))
    harness: Any = importlib.import_module("harness")
    with contextlib.chdir(folder):
        harness.prepare(gpus=sys.maxsize)
    return [f"--{name.replace('_', '-')}={value}" for name, value in harness.ENGINE_OPTIONS.items()]


def _start(args: argparse.Namespace, name: str, side: str, options: list[str]) -> dict[str, object]:
    folder = args.folder / name
    number = len(list(folder.glob("start-*"))) + 1
    command, env = parse_side(side, folder)
    env |= {probe.COUNT_FILES: "1" * args.files}
    command += [] if args.way == "launcher" else [probe.__file__]
    port = None if args.way == "llm" else free_port()
    command += ["serve" if port else "llm", str(args.model), *options]
    command += ["--host=127.0.0.1", f"--port={port}"] if port else []
    launch = Launch(command, env, folder / f"start-{number}")
    try:
        facts = launch.wait_for_token(port)
        if number == 1:  # the probe does not see the subprocess of upstream's model registry
            facts = {key: value for key, value in facts.items() if key not in ("CPU s", "files")}
        if port:
            facts |= answers.next_requests(port, args.cpu)
    finally:
        launch.kill()
    return {"side": name, "model": args.model.name, "start": number, **facts}


def main() -> None:
    args, options = _arguments()
    args.folder, args.model = args.folder.resolve(), args.model.resolve()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.shape:
        shape = args.folder / args.shape
        args.model = shape if shape.exists() else write_shape(args.shape, args.model, shape)
        options = ["--load-format=dummy", *options]
    if args.cpu:
        options = [*_use_cpu(args.folder), *options]
    for _ in range(args.starts):
        for name, side in args.side:
            print(json.dumps(_start(args, name, side, options)), flush=True)


if __name__ == "__main__":
    main()
