"""One start of vLLM, timed by its log and its first token."""

import contextlib
import itertools
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import answers, probe

# Each phase ends with the first line of the log that matches.
_PHASES = {
    "imports": "non-default args",
    "configuration": "Using max model len",
    "engine's launch": "Initializing a V1 LLM engine",
    "model": "Model loading took",
    "compile and profile": "KV cache size",
    "warm-up and graphs": r"init engine .* took",
}
_CACHES = {"VLLM_CACHE_ROOT": "vllm", "TRITON_HOME": "triton", "TORCHINDUCTOR_CACHE_DIR": "torch"}
_LISTENING = "Application startup complete|server is listening"  # vLLM's line, and llama.cpp's
_TIMEOUT_S = 900


def parse_side(side: str, caches: Path) -> tuple[list[str], dict[str, str]]:
    """Split a command with variables in front into its words and its whole environment."""
    words = shlex.split(side)
    given = dict(word.split("=", 1) for word in itertools.takewhile(lambda w: "=" in w, words))
    env = {**os.environ, **given, **{key: str(caches / part) for key, part in _CACHES.items()}}
    paths = (given.get("PYTHONPATH"), os.environ.get("PYTHONPATH"))
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "VLLM_NO_USAGE_STATS": "1"}
    return words[len(given) :], env


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return int(sock.getsockname()[1])


class Launch:
    """A running vLLM. Its log, with the seconds since the launch, goes to `folder`."""

    def __init__(self, command: list[str], env: Mapping[str, str], folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder, self._began = folder, time.monotonic()
        self._lines: list[tuple[float, str]] = []
        self._process = subprocess.Popen(
            command,
            env={**env, probe.FOLDER: str(folder), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        with (self._folder / "log.txt").open("wb", buffering=0) as log:
            for line in self._process.stdout or ():
                self._lines.append((time.monotonic() - self._began, line.decode(errors="replace")))
                log.write(b"%6.2f %s" % (self._lines[-1][0], line))

    def _when(self, pattern: str) -> float | None:
        return next((moment for moment, line in self._lines if re.search(pattern, line)), None)

    def _attempts(self) -> Iterator[None]:
        while self._process.poll() is None and time.monotonic() - self._began < _TIMEOUT_S:
            yield
            time.sleep(0.05)
        raise SystemExit(f"The server gave no token. Its log is {self._folder / 'log.txt'}")

    def wait_for_token(self, port: int | None) -> dict[str, object]:
        """Ask the server at `port`, or else read the probe's line. Return the times and counts."""
        for _ in self._attempts():
            if self._when(_LISTENING if port else probe.FIRST_TOKEN):
                break
        if port:
            for _ in self._attempts():
                with contextlib.suppress(OSError):  # it logs that line just before it listens
                    answers.complete(port, probe.PROMPT, 1)
                    break
        total = time.monotonic() - self._began
        return {"first token s": round(total, 1), "phases": self._phases(total), **self._notes()}

    def _phases(self, total: float) -> dict[str, float]:
        ends = {name: end for name, line in _PHASES.items() if (end := self._when(line))}
        ends["first request"] = total
        starts = [0, *ends.values()]
        return {name: round(ends[name] - s, 1) for name, s in zip(ends, starts, strict=False)}

    def _notes(self) -> dict[str, object]:
        files = list(self._folder.glob("*.notes"))
        last = [file.read_text().split("\n")[-2].split() for file in files]
        sums = {"CPU s": sum(float(n[0]) for n in last), "files": sum(int(n[1]) for n in last)}
        return {name: round(value, 1) for name, value in sums.items() if value}

    def kill(self) -> None:
        if sys.platform == "win32":
            self._process.kill()  # and a job object ends its children
        else:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._reader.join(10)
