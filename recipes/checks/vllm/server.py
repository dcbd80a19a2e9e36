"""Runs the real `vllm serve` in a console of its own, and talks to it."""

import contextlib
import ctypes
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
from harness import ENGINE_OPTIONS, NOTES, CheckError, model_folder, require

STARTUP_TIMEOUT_S = 1200
REQUEST_TIMEOUT_S = 300
# The system starts these for a console or a desktop, and decides when they end.
SYSTEM_PROGRAMS = ("conhost.exe", "explorer.exe")


def vllm_command() -> list[str]:
    script = Path(sysconfig.get_path("scripts"), "vllm.exe")
    return [str(script)] if script.exists() else [sys.executable, "-m", "vllm.entrypoints.cli.main"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return int(sock.getsockname()[1])


class Server:
    """A server that is starting or running. Leaving its `with` block kills what is left."""

    def __init__(
        self,
        *arguments: str,
        model: str | None = None,
        host: str | None = "127.0.0.1",
        env: Mapping[str, str] = os.environ,
    ) -> None:
        self.temp = Path(tempfile.mkdtemp(prefix="tmp", dir=".")).resolve()
        self.port = free_port()
        self.startup_s = 0.0
        self._lines: list[str] = []
        self._seen: set[psutil.Process] = set()
        self._listening = threading.Event()
        self._started = time.monotonic()
        options = [f"--{name.replace('_', '-')}={value}" for name, value in ENGINE_OPTIONS.items()]
        options += [f"--port={self.port}", "--served-model-name=model"]
        options += [f"--host={host}"] if host else []
        # A child inherits the flag that makes a process ignore Ctrl-C.
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        self.launcher = subprocess.Popen(
            [*vllm_command(), "serve", model or model_folder(), *options, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**env, "TMP": str(self.temp), "TEMP": str(self.temp)},
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        self._root = psutil.Process(self.launcher.pid)
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        if error is not None:
            tail = "\n".join(self.final_log().splitlines()[-80:])
            NOTES.append(f"--- the end of the server's log ---\n{tail}\n---")

    def _read_log(self) -> None:
        assert self.launcher.stdout is not None
        with self.temp.with_suffix(".log").open("wb", buffering=0) as copy:
            for line in self.launcher.stdout:
                copy.write(line)
                self._lines.append(line.decode(errors="replace").rstrip())
                if b"Application startup complete" in line:
                    self._listening.set()

    @property
    def log(self) -> str:
        return "\n".join(self._lines)

    def final_log(self) -> str:
        self._reader.join(5)
        return self.log

    def wait_until_ready(self) -> None:
        while not self._listening.wait(1):
            code = self.launcher.poll()
            require(code is None, f"the server exited with code {code} while starting")
            waited = time.monotonic() - self._started
            require(waited < STARTUP_TIMEOUT_S, f"the server did not start in {waited:.0f} s")
        self.startup_s = time.monotonic() - self._started
        # uvicorn logs that line just before it listens.
        for _ in range(30):
            with contextlib.suppress(CheckError), self.open("/health"):
                return
            time.sleep(1)
        raise CheckError("the server started, but does not answer /health")

    def process(self, name: str) -> psutil.Process:
        """The process that signs its log lines with `name`, such as APIServer or EngineCore."""
        match = re.search(rf"\({name} pid=(\d+)\)", self.log)
        if match is None:
            raise CheckError(f"the log names no {name} process")
        return psutil.Process(int(match[1]))

    def processes(self) -> list[psutil.Process]:
        """The live processes of the tree, including any that have lost their parent."""
        with contextlib.suppress(psutil.NoSuchProcess):
            tree = [self._root, *self._root.children(recursive=True)]
            self._seen.update(p for p in tree if p.name().lower() not in SYSTEM_PROGRAMS)
        return [process for process in self._seen if process.is_running()]

    def listeners(self, processes: list[psutil.Process] | None = None) -> list[tuple[str, int]]:
        pids = {process.pid for process in processes or self.processes()}
        return sorted(
            (connection.laddr.ip, connection.laddr.port)
            for connection in psutil.net_connections("tcp")
            if connection.pid in pids and connection.status == psutil.CONN_LISTEN
        )

    @contextlib.contextmanager
    def open(
        self, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Iterator[Any]:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", **(headers or {})},
        )
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with without_proxy.open(request, timeout=REQUEST_TIMEOUT_S) as response:
                yield response
        except urllib.error.HTTPError as error:
            raise CheckError(f"{path} answered {error.code}: {error.read()!r}") from error
        except (OSError, http.client.HTTPException) as error:
            raise CheckError(f"{path} did not answer: {error!r}") from error

    def choice(self, path: str, **body: object) -> Any:
        with self.open(path, {"model": "model", **body}) as response:
            return json.load(response)["choices"][0]
