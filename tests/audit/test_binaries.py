"""The audit's rules about binaries, on real ones that are broken in each way."""

import json
import struct
import zipfile
from types import SimpleNamespace

import pytest

from builder.audit import gpu_code
from builder.audit.run import audit
from builder.files import remove
from builder.formats.manifest import Link, Lock, Manifest
from builder.host.payloads import payload
from builder.portability.posix import ATTRIBUTES, MODULES
from tests.support import make_wheel, sha256, write

pytestmark = pytest.mark.toolchain

CP311, ABI3 = "cp311-cp311-win_amd64", "cp311-abi3-win_amd64"


class Bench:
    def __init__(self, compilers, log, folder):
        self.compilers, self.work, self.log, self.folder = compilers, compilers.work, log, folder

    def run(self, *command):
        return self.compilers.check(command, self.folder, self.log, command[0])

    def importing(self, **imports):
        """A DLL that imports these symbols. Each key is the stem of a DLL."""
        for dll, symbols in imports.items():
            write(self.folder / f"{dll}.def", "\n".join([f"LIBRARY {dll}", "EXPORTS", *symbols]))
            self.run("lib", "/nologo", "/machine:x64", f"/def:{dll}.def", f"/out:{dll}_.lib")
        names = [symbol for symbols in imports.values() for symbol in symbols]
        declared = "".join(f"__declspec(dllimport) void {name}(void);" for name in names)
        body = "".join(f"{name}();" for name in names)
        exported = f"__declspec(dllexport) void uses_{next(iter(imports))}(void)"
        write(self.folder / "m.c", f"{declared} {exported} {{{body}}}")
        libraries = [f"{dll}_.lib" for dll in imports]
        self.run("cl", "/nologo", "/LD", "m.c", "/link", "/noentry", "/nodefaultlib", *libraries)
        return (self.folder / "m.dll").read_bytes()

    def blocking(self, files, tag=CP311, version="1.0", manifest=None, claimed=()):
        name, data = make_wheel("demo", version, (), tag, files)
        findings = audit(self.work, write(self.folder / name, data), manifest, claimed=claimed)
        return {finding.rule: finding.problem for finding in findings if finding.blocking}


@pytest.fixture(scope="module")
def bench(lab):
    with lab.compilers() as compilers, compilers.work.log("test-audit") as log:
        folder = compilers.work.trees / "audit"
        remove(folder)
        folder.mkdir(parents=True)
        yield Bench(compilers, log, folder)


@pytest.fixture(scope="module")
def valid(bench):
    return bench.importing(
        python3=["PyLong_FromLong"],
        kernel32=["GetTickCount"],
        vcruntime140=["__std_terminate"],
        nvcuda=["cuInit"],
        torch_cpu=["aoti_torch_dtype_float32"],
        torch_cuda=["aoti_torch_get_current_cuda_stream"],
    )


@pytest.fixture(scope="module")
def kernels(bench):
    targets = "-gencode=arch=compute_86,code=sm_86", "-gencode=arch=compute_90,code=sm_90"
    bench.run("nvcc", "--shared", *targets, payload("probe.cu"), "-o", "kernels.dll")
    return (bench.folder / "kernels.dll").read_bytes()


def test_a_valid_module_passes(bench, valid):
    assert bench.blocking({"demo/_C.pyd": valid}, ABI3) == {}


def test_a_binary_must_be_x64_pe(bench, valid):
    x86 = bytearray(valid)
    struct.pack_into("<H", x86, valid.index(b"PE\0\0") + 4, 0x14C)
    assert "0x14c, not x64" in bench.blocking({"demo/_C.pyd": x86})["binary-format"]
    assert "not a Windows" in bench.blocking({"demo/_C.pyd": b"\x7fELF"})["binary-format"]
    assert "Linux binaries" in bench.blocking({"demo/_C.so": b"\x7fELF"})["binary-format"]
    assert bench.blocking({"demo/_C.pyd": valid, "demo/launcher-32.exe": x86}) == {}


def test_a_module_must_fit_the_tag(bench, valid):
    assert "only in cp312" in bench.blocking({"demo/_C.cp312-win_amd64.pyd": valid})["tags"]
    assert "not win_amd64" in bench.blocking({"demo/_C.pyd": valid}, "py3-none-any")["tags"]
    one_python = {"demo/_C.pyd": bench.importing(python311=["PyLong_FromLong"])}
    assert bench.blocking(one_python) == {}
    assert "imports python311.dll" in bench.blocking(one_python, ABI3)["python-abi"]


def test_abi3_allows_only_the_stable_abi_of_the_oldest_python(bench):
    module = bench.importing(python3=["PyLong_AsInt", "_PyLong_New"])  # of 3.13, and private
    found = bench.blocking({"demo/_C.pyd": module}, ABI3)
    assert "imports PyLong_AsInt, _PyLong_New: not in the stable ABI" in found["python-abi"]


@pytest.mark.parametrize("dll", ["kernel32", "msvcp140", "nvcuda", "torch_cpu", "torch_cuda"])
def test_every_symbol_must_resolve(bench, dll):
    found = bench.blocking({"demo/_C.pyd": bench.importing(**{dll: ["Invented"]})})
    assert f"imports Invented, which {dll}.dll of" in found["imports"]


def test_a_dll_must_be_in_the_wheel_or_the_lock(bench, valid, server):
    module = {"demo/_C.pyd": bench.importing(helper=["uses_python3"])}
    assert "imports helper.dll, which is not in" in bench.blocking(module)["imports"]
    assert bench.blocking(module | {"demo.libs/helper.dll": valid}) == {}
    assert bench.blocking({"demo/_C.pyd": valid, "demo/idle.dll": module["demo/_C.pyd"]}) == {}

    def locking(name, dll):
        filename, data = make_wheel(name, "1", (), CP311, {f"{name}/lib/{dll}": valid})
        url = server.add(filename, data)
        link = Link(name=name, version="1", filename=filename, url=url, sha256=sha256(data))
        locks = {"3.11": Lock(key="", install=(), links=(link,))}
        return Manifest(stack="cu130", cuda="13.0", torch="2", cpu_torch=False, locks=locks)

    assert bench.blocking(module, manifest=locking("other", "Helper.dll")) == {}
    # With CUDA torch in the lock, its own exports count and the stack's list does not.
    stream = {"demo/_C.pyd": bench.importing(torch_cuda=["aoti_torch_get_current_cuda_stream"])}
    found = bench.blocking(stream, manifest=locking("torch", "torch_cuda.dll"))
    assert "torch_cuda.dll of torch lacks" in found["imports"]


def test_cuda_must_be_the_stacks_and_the_labels(bench, kernels):
    assert bench.blocking({"demo/_C.pyd": kernels}, version="1+cu130") == {}
    old_runtime = {"demo/_C.pyd": bench.importing(cudart64_12=["cudaFree"])}
    assert "is for CUDA 12, not 13.0" in bench.blocking(old_runtime)["cuda-version"]
    found = bench.blocking({"demo/_C.pyd": kernels}, version="1+cu131")
    assert "labelled cu131, and cu130 compiled" in found["cuda-version"]
    (target,) = (t for t in bench.work.plan.targets if t.recipe.name == "bitsandbytes")
    with zipfile.ZipFile(bench.work.sources.file(target.recipe.pin, "3.11")) as wheel:
        old_code = wheel.read("bitsandbytes/libbitsandbytes_cuda124.dll")
    assert "is for CUDA 12.4" in bench.blocking({"demo/old.dll": old_code})["cuda-version"]


def test_architectures_must_be_the_claimed_ones(bench, kernels, valid):
    def problem(*claimed):
        return bench.blocking({"demo/_C.pyd": kernels}, claimed=claimed).get("architectures")

    assert problem("8.6", "8.9", "9.0") is None
    assert "claimed for 12.0" in problem("8.6", "9.0", "12.0")
    assert "claimed for 9.0+PTX" in problem("8.6", "9.0+PTX")
    assert "also holds sm_90" in problem("8.6")
    assert "no GPU code" in bench.blocking({"demo/_C.pyd": valid}, version="1+cu130")["empty"]


def test_newer_ptx_is_in_use_only_if_ptx_was_asked_for():
    binary = SimpleNamespace(name="_C.pyd", essential=True)
    code = gpu_code._GpuCode(binary, {"sm_89", "compute_89", "compute_90"}, {"13.0"})
    assert list(gpu_code._check_architectures(code, ["8.9+PTX"])) == []
    assert len(list(gpu_code._check_architectures(code, ["8.9"]))) == 1


@pytest.mark.parametrize("name", ["bitsandbytes", "triton-windows", "numpy"])
def test_official_wheels_get_no_blocking_finding(bench, name):
    plan = bench.work.plan
    pins = (*plan.stack.environment.wheels, *(target.recipe.pin for target in plan.targets))
    path = bench.work.sources.file(next(pin for pin in pins if pin.name == name), "3.11")
    assert [finding for finding in audit(bench.work, path, None) if finding.blocking] == []


def test_windows_python_has_nothing_that_is_listed_as_posix_only(bench):
    listed = [*MODULES, *ATTRIBUTES, "os.getcwd"]
    script = f"""
import json, pkgutil
def has(name):
    try:
        return pkgutil.resolve_name(name) is not None
    except (ImportError, AttributeError):
        return False
print(json.dumps(list(filter(has, {listed}))))
"""
    output = bench.run(bench.compilers.python, write(bench.folder / "names.py", script))
    assert json.loads(output) == ["os.getcwd"]
