"""Runs a kit's checks on the Windows binaries, and on the Linux ones where there is a baseline."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .baseline import NOT_COMPILED

_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "2",  # many processes share the cores
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # as on Windows
    "VLLM_HOST_IP": "127.0.0.1",
}
_UPSTREAM_ENVIRONMENT = {
    "FLASHINFER_NO_DOWNLOAD": "1",
    "VLLM_HAS_FLASHINFER_CUBIN": "1",  # or vLLM asks NVIDIA's server before it selects XQA
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # it would be compiled, though no check samples
}


def say(progress: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {progress}", flush=True)


@dataclass(frozen=True)
class Check:
    """A script of the recipes that prints `RESULT {...}`, as `winbuild verify` runs it."""

    name: str
    package: str
    script: str
    timeout_minutes: float
    args: Sequence[str] = ()  # {model} stands for the model's folder
    env: dict[str, str] = field(default_factory=dict)
    model: bool = False
    upstream_tests: bool = False
    compare: bool = False


@dataclass(frozen=True)
class Run:
    status: int
    seconds: int
    facts: dict[str, Any] | None
    calls: dict[str, int]  # how often each operator entered a Windows binary
    cases: dict[str, str]  # the outcome of each of upstream's tests


@dataclass
class Runner:
    work: Path
    report: Path
    as_gpu: str | None
    python: str = sys.executable
    baseline: Future[None] | None = None  # ends when the Linux binaries are compiled
    # By the check's name, then by "windows", "linux" or "upstream".
    runs: dict[str, dict[str, Run]] = field(default_factory=dict)
    _started: list[subprocess.Popen[bytes]] = field(default_factory=list)
    _is_stopping: bool = False

    def run_all(self, checks: Sequence[Check]) -> None:
        """Checks that are compared start beside the others, and measure once those have ended."""
        compared = [(c, side) for c in checks if c.compare for side in self._sides(c)]
        others = [check for check in checks if not check.compare]
        with (
            (self.work / "timing.lock").open("w") as lock,
            ThreadPoolExecutor(32) as pool,
            self._stopping_processes(),
        ):
            fcntl.flock(lock, fcntl.LOCK_SH)
            timed = [pool.submit(self._run, check, side) for check, side in compared]
            list(pool.map(self._run_untimed, [check for check in others if not check.model]))
            self._wait_for_baseline()
            fcntl.flock(lock, fcntl.LOCK_UN)
            for future in timed:
                future.result()
            for check in others:
                if check.model:  # it may want all of the GPU's memory
                    self._run(check, "windows")
        shutil.rmtree(self.work / "bridge/prefixes", ignore_errors=True)

    @contextlib.contextmanager
    def _stopping_processes(self) -> Iterator[None]:
        """Each check has a session of its own, so it would outlive Ctrl-C and keep the GPU."""
        try:
            yield
        finally:
            self._is_stopping = True
            for process in self._started:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def _sides(self, check: Check) -> list[str]:
        has_baseline = (self.work / "baseline" / check.package).is_dir()
        installed = f"upstream/{check.package.replace('-', '_')}-*.dist-info"
        has_upstream = check.compare and any(self.work.glob(installed))
        return ["windows", *["linux"] * has_baseline, *["upstream"] * has_upstream]

    def _wait_for_baseline(self) -> None:
        """If it did not compile, the Linux side fails, and the runner says why at the end."""
        if self.baseline:
            self.baseline.exception()

    def _run_untimed(self, check: Check) -> None:
        run = self._run(check, "windows")
        has_failures = "failed" in run.cases.values()
        if has_failures and "linux" in self._sides(check) and not self._is_stopping:
            self._run(check, "linux", f"--failed-in={self.report / check.name}.windows.jsonl")

    def _run(self, check: Check, side: str, *arguments: str) -> Run:
        if side == "linux":
            self._wait_for_baseline()
        work, name, started = self.work, f"{check.name}.{side}", time.monotonic()
        log, results = self.report / f"{name}.log", self.report / f"{name}.jsonl"
        folder, model = work / "scratch" / name, work / "model"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        results.unlink(missing_ok=True)
        (calls_file := folder / "calls.jsonl").touch()
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        path = [
            *(str(work / n) for n in (side, "site-packages", "bridge")),
            *filter(None, inherited),
        ]
        env = {**os.environ, **_ENVIRONMENT, **check.env} | {
            "PYTHONPATH": os.pathsep.join(path),
            "WINBUILD_AS_GPU": self.as_gpu or "",
            "WINBUILD_CALLS": str(calls_file),
            "WINBUILD_MODEL": str(model),
            "WINBUILD_TIMING_LOCK": str(work / "timing.lock"),
        }
        if side == "upstream":
            env |= _UPSTREAM_ENVIRONMENT | {"FLASHINFER_WORKSPACE_BASE": str(work / "compiled")}
        bridge = [str(work / "bridge/bridge.py")] if side == "windows" else []
        command = [self.python, *bridge, str(work / check.script), *arguments]
        command += [argument.replace("{model}", str(model)) for argument in check.args]
        if check.upstream_tests:
            folder = work / "tests" / check.package
            command.append(f"--results={results}")
        status = self._call(command, folder, env, log, check.timeout_minutes)
        printed = [line for line in _lines(log) if line.startswith("RESULT ")]
        cases = map(json.loads, _lines(results))
        run = Run(
            status,
            round(time.monotonic() - started),
            json.loads(printed[-1].removeprefix("RESULT ")) if printed else None,
            dict(sum((Counter(json.loads(line)) for line in _lines(calls_file)), Counter[str]())),
            {case["test"]: case["outcome"] for case in cases if NOT_COMPILED not in case["why"]},
        )
        say(f"{name}: status {status} after {run.seconds} s")
        self.runs.setdefault(check.name, {})[side] = run
        return run

    def _call(
        self, command: list[str], folder: Path, env: dict[str, str], log: Path, minutes: float
    ) -> int:
        with log.open("wb") as output:
            if self._is_stopping:
                return -signal.SIGKILL
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._started.append(process)
            try:
                return process.wait(minutes * 60)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output.write(f"\nStopped after {minutes} minutes.\n".encode())
                return process.wait()


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
