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
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.on_pc.checks import Check, Ended, Machine, Outcome, run_check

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
class Run:
    outcome: Outcome
    calls: dict[str, int]  # how often each operator entered a Windows binary
    cases: dict[str, str]  # the outcome of each of upstream's tests


@dataclass
class Runner:
    work: Path
    report: Path
    machine: Machine
    as_gpu: str | None  # what the Windows binaries and vLLM are told, in place of the real GPU
    python: str = sys.executable
    baseline: Future[None] | None = None  # ends when the Linux binaries are compiled
    # By the check's name, then by "windows", "linux" or "upstream".
    runs: dict[str, dict[str, Run]] = field(default_factory=dict)
    _started: list[subprocess.Popen[bytes]] = field(default_factory=list)
    _is_stopping: bool = False

    def run_all(self, checks: Sequence[Check]) -> None:
        """Run the checks. Those that are compared measure once the others have ended."""
        waiting = max((check.timeout_minutes for check in checks), default=0)
        compared = [
            (replace(check, timeout_minutes=check.timeout_minutes + waiting), side)
            for check in checks
            if check.compare
            for side in self._sides(check)
        ]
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
        """Kill the checks at the end. Each has a session of its own, and would outlive Ctrl-C."""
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
        """Wait for the Linux binaries. If they did not compile, the runner says why at the end."""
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
        work, name = self.work, f"{check.name}.{side}"
        log, results = self.report / f"{name}.log", self.report / f"{name}.jsonl"
        folder = work / "scratch" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for pinned in (work / "files" / check.name).glob("*"):
            (folder / pinned.name).symlink_to(pinned)
        results.unlink(missing_ok=True)
        (calls_file := folder / "calls.jsonl").touch()
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        path = [
            *(str(work / n) for n in (side, "site-packages", "bridge")),
            *filter(None, inherited),
        ]
        env = {**os.environ, **_ENVIRONMENT} | {
            "PYTHONPATH": os.pathsep.join(path),
            "WINBUILD_AS_GPU": self.as_gpu or "",
            "WINBUILD_CALLS": str(calls_file),
            "WINBUILD_TIMING_LOCK": str(work / "timing.lock"),
        }
        if side != "upstream":
            env["WINBUILD_PC_DEFAULTS"] = "1"  # the port's defaults, as on Windows
        else:
            env |= _UPSTREAM_ENVIRONMENT | {"FLASHINFER_WORKSPACE_BASE": str(work / "compiled")}
        bridge = [str(work / "bridge/bridge.py")] if side == "windows" else []
        command = [self.python, *bridge, str(work / check.script), *arguments]
        if check.upstream_tests:
            folder = work / "tests" / check.package
            command.append(f"--results={results}")

        def start(arguments: Sequence[str], added: Mapping[str, str], seconds: float) -> Ended:
            code = self._call([*command, *arguments], folder, {**env, **added}, log, seconds)
            return Ended(code, "\n".join(_lines(log)))

        outcome = run_check(check, self.machine, start)
        cases = map(json.loads, _lines(results))
        run = Run(
            outcome,
            dict(sum((Counter(json.loads(line)) for line in _lines(calls_file)), Counter[str]())),
            {case["test"]: case["outcome"] for case in cases if NOT_COMPILED not in case["why"]},
        )
        say(f"{name}: {outcome.status} after {outcome.seconds:.0f} s")
        self.runs.setdefault(check.name, {})[side] = run
        return run

    def _call(
        self, command: list[str], folder: Path, env: dict[str, str], log: Path, seconds: float
    ) -> int | None:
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
                return process.wait(seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return None


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
