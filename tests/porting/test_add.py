"""`winbuild add`, with real uv and an index on loopback."""

import gzip
import shutil
import tomllib

import pytest

from builder.formats.manifest import BuildRecord, Manifest, Wheel, write_manifest
from builder.plan import make_plan
from builder.settings import load_settings
from tests.compile.test_torch_extensions import LINK_LOG
from tests.support import CHECKOUT, make_wheel, tar_bytes, write
from tests.support.small_index import OLD, WINDOWS, everything_in

pytestmark = pytest.mark.slow

SETUP = """\
import os, urllib.request
if not os.getenv("FAST_OPS_FORCE_BUILD", "FALSE") == "TRUE":
    urllib.request.urlretrieve(url, "fast_ops.whl")
setup(setup_requires=["tool"], ext_modules=[CUDAExtension("fast_ops._C", ["csrc/a.cu"])])
"""
FILES = {
    "setup.py": SETUP,
    "pyproject.toml": "[build-system]\nrequires = ['setuptools', 'torch==2.1', 'ninja', "
    "'linux-tool; os_name == \"posix\"']",
    "csrc/a.cu": "#include <torch/extension.h>\n// Adapted from https://example.test/a.cu\n",
    "third_party/Lib/LICENSE": "",
    "third_party/Lib/lib.h": "",
}


@pytest.fixture
def publish(overlay, project, server):
    shutil.copytree(CHECKOUT / "recipes/add", project.root / "recipes/add")

    def sdist(version, files=FILES, requires=()):
        metadata = f"Metadata-Version: 2.2\nName: fast-ops\nVersion: {version}\n"
        metadata += "".join(f"Requires-Dist: {line}\n" for line in requires)
        members = {f"top/{name}": text for name, text in (files | {"PKG-INFO": metadata}).items()}
        return server.publish(f"fast_ops-{version}.tar.gz", gzip.compress(tar_bytes(members)), OLD)

    return sdist


def test_an_sdist_gets_a_recipe_which_a_build_completes(
    winbuild, publish, server, overlay, tmp_path
):
    digest = publish("2.0", requires=["torch", "App>=1"])
    server.publish(*make_wheel("fast-ops", "1.0"), OLD)
    server.publish(*make_wheel("tool", "1.0", ["part", "setuptools"]), OLD)
    server.publish(*make_wheel("part", "1.0"), OLD)
    code, output = winbuild("add", "Fast_Ops")
    assert code == 0, output
    assert 'text = "*/third_party/Lib/LICENSE"' in output
    assert "csrc/a.cu has code from https://example.test/a.cu" in output

    def recipe():
        return make_plan(load_settings(), ["fast-ops"]).target_of("fast-ops").recipe

    added = recipe()
    assert (added.pin.digest("3.11"), added.needs) == (digest, ("app",))
    assert [pin.name for pin in added.build.requires] == ["tool", "part"]
    assert (added.build.env, added.build.override_gpu_flags) == (
        {"FAST_OPS_FORCE_BUILD": "TRUE"},
        True,
    )
    assert (added.dependencies.add, added.compiled_in[0].name) == (("torch==2.14.0",), "pybind11")

    written = everything_in(overlay)
    assert ("already" in winbuild("add", "fast-ops")[1], everything_in(overlay)) == (True, written)
    write(tmp_path / "home/logs/cu130/fast-ops-311.log", LINK_LOG)
    files = {"fast_ops/_C.cp311-win_amd64.pyd": "", "fast_ops/__init__.py": ""}
    name, data = make_wheel("fast-ops", "2.0+wb.1", tag=WINDOWS, files=files)
    path = write(tmp_path / "dist/cu130/files" / name, data)
    wheel = Wheel.of(path, "fast-ops", "2.0+wb.1", ("3.11",), BuildRecord.empty("compiled"))
    stack = {"stack": "cu130", "cuda": "13.0", "torch": "2.14.0", "cpu_torch": True}
    write_manifest(tmp_path / "dist/cu130", Manifest(**stack, wheels=(wheel,)))
    assert winbuild("add", "fast-ops")[0] == 0
    assert recipe().build.binaries == ("fast_ops/_C.*.pyd",)
    assert recipe().build.torch_symbols.keys() == {"c10_cuda", "torch_cuda"}


@pytest.mark.parametrize(("file", "needs"), [("ops/a.py", ("triton",)), ("tests/a.py", ())])
def test_a_package_that_imports_triton_requires_it(winbuild, publish, project, server, file, needs):
    digest = server.publish(*make_wheel("triton", "1.0"), OLD)
    project.add("triton", wheel={"name": "triton", "version": "1.0", "sha256": digest})
    publish("2.0", {"setup.py": "", "a.c": "", file: "import torch\r\nimport triton.language\r\n"})
    code, output = winbuild("add", "fast-ops")
    assert code == 0, output
    added = make_plan(load_settings(), ["fast-ops"]).target_of("fast-ops").recipe
    assert (added.needs, getattr(added.dependencies, "add", ())) == (needs, needs)


def test_a_usable_windows_wheel_becomes_a_line_of_the_lock(
    winbuild, publish, server, overlay, tmp_path
):
    publish("1.0", {"setup.py": ""})
    server.publish(*make_wheel("fast-ops", "1.0"), OLD)
    settings = write(tmp_path / "winbuild.toml", "# Ours\r\npython = '3.11'".encode("utf-16"))
    assert winbuild("add", "fast-ops")[0] == winbuild("add", "fast_ops==1.0")[0] == 0
    assert tomllib.loads(settings.read_text())["lock"] == {"add": ["fast_ops==1.0"]}
    assert ("# Ours" in settings.read_text(), everything_in(overlay)) == (True, {})

    publish("2.0", {"setup.py": ""})
    server.publish(*make_wheel("fast-ops", "2.0", ["torch==2.1"]), OLD)
    code, output = winbuild("add", "fast-ops==2.0")
    assert (code, "cannot be installed" in output) == (0, True)
    build = tomllib.loads((overlay / "recipes/fast-ops-2.0.toml").read_text())["build"]
    assert build == {"abi": "stable", "cuda": False}


@pytest.mark.parametrize(
    ("typed", "files", "requires", "message"),
    [
        ("fast ops", FILES, (), "is not a package"),
        ("fast-ops==9", FILES, (), "neither an sdist nor Windows wheels"),
        ("app==2", FILES, (), "winbuild upgrade app"),
        ("fast-ops", FILES, ["torch<2"], "needs torch<2, and the stack has torch 2.14.0"),
        ("fast-ops", FILES, (), "requires tool in the build environment"),
        ("fast-ops", {"setup.py": SETUP}, (), "the sdist has none"),
        ("fast-ops", {"pyproject.toml": "["}, (), "cannot be read"),
    ],
    ids=range(7),
)
def test_a_refusal_writes_nothing(winbuild, publish, overlay, typed, files, requires, message):
    publish("1.0", files, requires)
    code, output = winbuild("add", typed)
    assert (code, message in output, everything_in(overlay)) == (2, True, {}), output
