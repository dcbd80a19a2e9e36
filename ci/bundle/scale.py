"""Times what a PC does with a bundle, for few files, the usual number, and ten times that.

The files are made up, and the update changes a tenth of them. Each step runs in a process of its
own on this machine's Python, and the table has its CPU seconds and its peak memory. Both are the
median of three rounds, since a single run varies by a tenth.

Every file is read before each step, so that all sizes start from the system's cache. A large bundle
takes minutes to make, and a machine that drops idle files would read only that one from the disk.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from builder.on_pc.bundle_files import hash_files
from builder.on_pc.bundle_layout import CHECKED
from ci.bundle.made_up import MadeUp, unpack

_ROUNDS = 3
_IMPORTS = "import sys; from builder.on_pc import bundle_launcher, bundle_updates; "
_STEPS = {
    "First start": "bundle_updates.Bundle(sys.argv[1]).settle()",
    "Ordinary start": "assert bundle_launcher.is_checked(sys.argv[1])",
    "Update": "assert bundle_updates.Bundle(sys.argv[1]).settle()",
    "Going back": "bundle_updates.Bundle(sys.argv[1]).go_back()",
}
# The peak that wait4 reports would include this process's memory from before the exec.
_PEAK = "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _run(code: str, pc: Path) -> tuple[float, int]:
    command = [sys.executable, "-c", _IMPORTS + code + _PEAK, str(pc)]
    hash_files({str(path): path for path in pc.rglob("*")})
    before = _cpu_seconds_of_children()
    peak = subprocess.run(command, check=True, capture_output=True).stdout
    return _cpu_seconds_of_children() - before, int(peak) >> 10


def _cell(runs: list[tuple[float, int]]) -> str:
    seconds, megabytes = map(median, zip(*runs, strict=True))
    return f"{seconds:.2f} s, {megabytes} MB"


def measure(folder: Path, count: int) -> str:
    files = {f"python/Lib/site-packages/p{n // 20}/module{n}.py": f"{n}" for n in range(count)}
    old = MadeUp(folder, files)
    new = MadeUp(folder, files | dict.fromkeys(list(files)[::10], "changed"))
    pc, update = old.folder.path, new.update_from(old.folder.path)
    runs: dict[str, list[tuple[float, int]]] = {step: [] for step in _STEPS}
    for _ in range(_ROUNDS):
        (pc / CHECKED).unlink(missing_ok=True)
        for step, code in _STEPS.items():
            if step == "Update":
                unpack(pc, *update)
            runs[step].append(_run(code, pc))
    return f"| {count:,} | {' | '.join(map(_cell, runs.values()))} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/python -m ci.bundle.scale", description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[3_000, 30_000, 300_000])
    print(f"| Files | {' | '.join(_STEPS)} |\n{'|---' * (len(_STEPS) + 1)}|")
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), count), flush=True)


if __name__ == "__main__":
    main()
