"""What ordinary public wheels do is not blocked, and the same thing done wrongly still is.

`python -m ci.benchmarks.audit_lock` runs the audit over the real wheels of a lock.
"""

import sys

import pytest

from builder.audit.system_dlls import SystemDlls
from tests.audit.conftest import TAG, Result
from tests.support import CHECKOUT, dist_info, make_wheel, run, with_record, write, zip_bytes
from tests.support.binaries import make_dll, make_fatbin

PLAIN = make_dll({"kernel32.dll": ["GetLastError"]})
PURE = "py3-none-any"


def module(dll, symbol):
    return {"app/_C.pyd": make_dll({dll: [symbol]})}


@pytest.mark.parametrize(
    ("dll", "symbol", "outcome"),
    [
        ("KERNEL32.dll", "__C_specific_handler", "passes"),  # as MinGW links it
        ("WINSPOOL.DRV", "OpenPrinterW", "passes"),
        ("xinput1_4.dll", "XInputGetState", "passes"),  # its library has another name
        ("kernel32.dll", "OpenProcessToken", "warns"),  # forwarded to another DLL
        ("ntdll.dll", "NtUndocumented", "warns"),
        ("bcryptprimitives.dll", "ProcessPrng", "warns"),  # it has no library
        ("kernel32.dll", "Invented", "blocks"),
        ("winspool.drv", "Invented", "blocks"),
        ("winspool.dll", "OpenPrinterW", "blocks"),
        ("xinput.dll", "XInputGetState", "blocks"),
    ],
)
def test_imports_from_windows(audit_files, dll, symbol, outcome):
    result = audit_files(module(dll, symbol))
    assert ("blocks" if result.errors else "warns" if result.warnings else "passes") == outcome
    assert all(dll.lower() in problem for problem in result.errors + result.warnings)


def test_common_system_dlls_are_known_without_the_sdk():
    system = SystemDlls(None)
    assert all(map(system.has, ["winspool.drv", "avicap32.dll", "api-ms-win-core-a-l1-1-0.dll"]))
    assert not system.has("mfc140u.dll")
    assert system.exports("kernel32.dll") is None


def test_a_module_may_lack_its_dll_if_the_package_catches_the_import_error(audit_files, project):
    tbb = make_dll({"tbb12.dll": ["f"]}, ["PyInit_tbb"])
    files = {"app/_C.pyd": PLAIN, "app/tbb.cp311-win_amd64.pyd": tbb}
    guarded = {"app/a.py": "try:\n    from . import tbb\nexcept ImportError:\n    pass\n"}
    result = audit_files(files | guarded)
    assert not result.errors
    assert "imports tbb12.dll" in result.warnings[0]
    for blocked in (
        files,
        files | guarded | {"app/b.py": "def f():\n    from app.tbb import run\n"},
        {name: content for name, content in files.items() if "tbb" in name} | guarded,
    ):
        assert "imports tbb12.dll" in audit_files(blocked).errors[0]
    pin = {"name": "app", "version": "1.0", "sha256": "0" * 64}
    project.add("app", wheel=pin, build={"binaries": ["app/tbb*.pyd"]})
    assert "imports tbb12.dll" in audit_files(files | guarded).errors[0]


def test_a_module_that_the_stack_expects_to_fail_gets_a_warning(audit_files, project):
    files = {"app/_C.pyd": PLAIN, "editor/ui.pyd": make_dll({"mfc140u.dll": ["f"]})}
    assert "mfc140u.dll" in audit_files(files).errors[0]
    project.stack["runtime"]["import_failures"] = {"editor.*": "It needs MFC"}
    project.save_stack()
    assert audit_files(files).errors == []


@pytest.mark.slow
def test_without_a_lock_a_dll_may_come_from_a_requirement(audit_files, server):
    server.publish(*make_wheel("ffi", "1.0", (), TAG, {"ffi/ffi.dll": make_dll(exports=["call"])}))
    only_a_dll = {"app/bindings.dll": make_dll({"ffi.dll": ["call"]})}
    assert audit_files(only_a_dll, requires=["ffi>=1"]) == Result([], [])
    assert "ffi.dll of ffi lacks" in audit_files(module("ffi.dll", "g"), ["ffi"]).errors[0]
    server.requests.clear()
    for requires in (["ffi; extra == 'more'"], [f"ffi @ {server.url}/files/ffi.whl"]):
        assert "imports ffi.dll" in audit_files(only_a_dll, requires).errors[0]
    assert not server.requests


def test_any_of_several_dlls_of_one_name_may_supply_a_symbol(audit_files):
    dlls = {"app/a/x.dll": make_dll(exports=["f"]), "app/b/x.dll": make_dll(exports=["g"])}
    assert audit_files(dlls | {"app/_C.pyd": make_dll({"x.dll": ["f", "g"]})}) == Result([], [])


def test_record_may_have_backslashes(winbuild, audit_flags, tmp_path):
    files = with_record({"app/a.py": "X = 1"} | dist_info("app", "1.0"))
    files["app-1.0.dist-info/RECORD"] = files["app-1.0.dist-info/RECORD"].replace("/", "\\")
    for source, code in (("X = 1", 0), ("X = 2", 1)):
        path = write(tmp_path / f"app-1.0-{PURE}.whl", zip_bytes(files | {"app/a.py": source}))
        assert winbuild("audit", path, *audit_flags)[0] == code


def test_a_sample_among_tests_need_not_compile(audit_files):
    files = {"app/__init__.py": "X = 1", "app/testing/python2.py": "print 'a'"}
    result = audit_files(files, tag=PURE)
    assert not result.errors
    assert "python2.py does not compile" in result.warnings[0]
    imported = files | {"app/__init__.py": "from app.testing import python2"}
    assert "python2.py does not compile" in audit_files(imported, tag=PURE).errors[0]


def test_a_package_of_data_or_of_requirements_is_not_a_placeholder(audit_files):
    nothing = {"app/__init__.py": ""}
    assert audit_files(nothing, tag=PURE).errors == ["holds no code"]
    assert audit_files(nothing, ["numpy"], PURE) == Result([], ["holds no code"])
    assert audit_files({"app/zones.json": "[1]"}, tag=PURE) == Result([], ["holds no code"])


def test_a_pure_wheel_may_carry_a_launcher_for_another_machine(audit_files):
    files = {"app/__init__.py": "X = 1", "app/cli.exe": PLAIN.replace(b"\x64\x86", b"\x64\xaa", 1)}
    problems = ["app/cli.exe is for machine type 0xaa64, not x64"]
    assert audit_files(files, tag=PURE) == Result([], problems)
    assert audit_files(files) == Result(problems, [])


def test_nvidias_libraries_may_come_from_other_cuda_releases(audit_files):
    def compiled_by(*releases):
        notes = [f"Cuda compilation tools, release {release}".encode() for release in releases]
        return b"".join(make_fatbin((2, 86, 0, note, 0)) for note in notes)

    files = {"app/blas.dll": make_dll(exports=["f"], code=compiled_by("12.8", "13.1"))}
    for release, blocks in (("13.0", False), ("13.1", True)):
        files["app/_C.pyd"] = make_dll({"blas.dll": ["f"]}, code=compiled_by(release))
        assert bool(audit_files(files, version="1.0+cu130").errors) == blocks


@pytest.mark.long
@pytest.mark.toolchain
def test_every_wheel_of_the_lock(lab):
    command = [sys.executable, "-m", "ci.benchmarks.audit_lock", "--cuda=13.0", "--python=3.11"]
    code, output = run(command, env=lab.environment(), cwd=CHECKOUT, timeout=3600)
    assert code == 0
    assert output.count(".whl\n") > 150
