"""Packs doctor/selftest/ and the recipes' [[selftest]] scripts as the wheel winbuild-selftest."""

from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from builder import __version__
from builder.doctor import selftest
from builder.doctor.expectations import Case, SelfTestPlan, expectations_of
from builder.doctor.selftest.run import INSPECTION_SCRIPT, PLAN
from builder.errors import InputError
from builder.files import fingerprint
from builder.formats.documents import read_text
from builder.formats.manifest import SELFTEST, BuildRecord, Wheel
from builder.formats.wheel import write_wheel
from builder.host.payloads import payload
from builder.workspace import Workspace

_PACKAGE = SELFTEST.replace("-", "_")
_TAG = "py3-none-any"
_MAX_SCRIPT_BYTES = 1 << 20
_METADATA = {
    "METADATA": f"Metadata-Version: 2.1\nName: {SELFTEST}\nVersion: 0\n"
    "Summary: Checks an installation of winbuild's wheels, and writes a report for support\n"
    "Requires-Python: >=3.10\n",
    "WHEEL": f"Wheel-Version: 1.0\nGenerator: winbuild\nRoot-Is-Purelib: true\nTag: {_TAG}\n",
    "entry_points.txt": f"[console_scripts]\n{SELFTEST} = {_PACKAGE}.command:main\n",
}


def make_selftest_wheel(work: Workspace, cpu_torch: bool) -> tuple[Wheel, Path]:
    """It has the cases of the whole stack, and runs those whose packages are installed."""
    stack, files = work.plan.stack, _files(work, cpu_torch)
    # A published file may never change, so the version changes with the content.
    parts = (stack.name, work.settings.vendor, f"h{fingerprint(files)[:8]}")
    version = str(Version(f"{Version(__version__).public}+{'.'.join(filter(None, parts))}"))
    path = write_wheel(
        work.trees / SELFTEST,
        ((name, text.encode()) for name, text in sorted(files.items())),
        name=SELFTEST,
        version=version,
        tag=_TAG,
        extra_metadata={},
    )
    return Wheel.of(path, SELFTEST, version, stack.pythons, BuildRecord.empty("generated")), path


def _files(work: Workspace, cpu_torch: bool) -> dict[str, str]:
    cases = dict(_cases(work))
    expected = expectations_of(work.plan.project, work.plan.stack)
    plan = SelfTestPlan(expected=expected, cpu_torch=cpu_torch, cases=tuple(cases))
    sources = {path.name: path for path in Path(selftest.__file__).parent.glob("*.py")}
    sources[INSPECTION_SCRIPT] = payload(INSPECTION_SCRIPT)
    sources |= {case.script: path for case, path in cases.items()}
    return {
        **{f"{_PACKAGE}/{name}": read_text(p, _MAX_SCRIPT_BYTES) for name, p in sources.items()},
        f"{_PACKAGE}/{PLAN}": plan.model_dump_json(indent=1),
        **{f"{_PACKAGE}.dist-info/{name}": text for name, text in _METADATA.items()},
    }


def _cases(work: Workspace) -> Iterator[tuple[Case, Path]]:
    project = work.plan.project
    for package, version in work.plan.stack.all_packages.items():
        for case in project.recipe(package, version).selftest:
            if not (path := project.script(case.script)).is_file():
                raise InputError(
                    f"{path}: no such file, for the self-test case {case.name} of {package}",
                    "Add the script, or correct `script` under [[selftest]] in the recipe.",
                )
            name = f"{package}-{case.name}"
            options = case.model_dump(include={"needs_gpu", "model", "timeout_minutes"})
            yield Case(name=name, package=package, script=f"cases/{name}.py", **options), path
