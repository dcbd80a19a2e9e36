"""Lets several checks start side by side, and yet measure with the machine to themselves.

ci/gpu names a lock file in WINBUILD_TIMING_LOCK. A process shares the lock from the moment that
it imports this module, and holds it alone while it measures. Without the variable there is no lock.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

_path = os.environ.get("WINBUILD_TIMING_LOCK")
_file = os.open(_path, os.O_RDONLY) if _path else None


def _lock(operation: str) -> None:
    if sys.platform != "win32" and _file is not None:
        import fcntl

        fcntl.flock(_file, getattr(fcntl, operation))


@contextlib.contextmanager
def _on_the_last_core() -> Iterator[None]:
    """Cores may differ in speed, so processes that are compared measure on the same one."""
    if sys.platform == "win32":
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    yield
    os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    _lock("LOCK_UN")
    time.sleep(0.01)  # other processes get a turn
    _lock("LOCK_EX")
    with _on_the_last_core():
        yield
    _lock("LOCK_UN")


def fastest(rounds: int, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    """The least of each time over the rounds. Other processes get a turn between two rounds."""
    results = []
    for _ in range(rounds):
        with alone():
            results.append(measure())
    _lock("LOCK_SH")
    return {name: min(result[name] for result in results) for name in results[0]}


_lock("LOCK_SH")
