import json

import pytest

from builder.console.report import Reporter
from builder.errors import InputError
from builder.fetch.sources import Sources
from builder.project import Project
from builder.settings import load_settings
from builder.verify.upstream_tests import lay_out_tests
from tests.support import make_patch, make_wheel, sha256, tar_bytes, write


@pytest.fixture
def lay_out(isolated, project, server, tmp_path):
    def pin(filename, data):
        return {"url": server.add(filename, data), "sha256": sha256(data)}

    def run(*files, **keys):
        source = {"app-1.0/tests/test_a.py": "upstream's\n", "app-1.0/app.py": ""}
        tests = {"extensions": ["app._C"], "files": files, "cases": 2, "added": "ours"}
        tests["requires"] = [pin(*make_wheel("runner", "1.0", files={"runner.py": ""}))]
        sdist = pin("app-1.0.tar", tar_bytes(source))
        project.add("app", source=sdist, verify={"upstream_tests": tests | keys})
        other = tar_bytes({"other-2.0/tests/test_a.py": "the other package's\n"})
        project.add(
            "other", "2.0", source=pin("other-2.0.tar", other), verify={"upstream_tests": tests}
        )
        project.patch("app", "0001-a.patch", make_patch("tests/test_a.py", "upstream's\n", "x\n"))
        write(project.root / "recipes/ours/more/test_b.py", "ours")
        loaded, sources = Project(project.root), Sources(load_settings(), Reporter())
        recipe, stack = loaded.recipe("app", "1.0"), loaded.stack("13.0")
        lay_out_tests(sources, loaded, recipe, tmp_path / "run", "3.11", stack)
        return tmp_path / "run"

    return run


def test_the_tests_are_unpatched_and_the_package_is_left_out(lay_out):
    folder = lay_out("test_a.py::test_x", "more/test_b.py")
    assert (folder / "tests/test_a.py").read_bytes() == b"upstream's\n"
    assert (folder / "requires/runner.py").is_file()
    assert not (folder / "app.py").exists()
    selection = json.loads((folder / "selection.json").read_bytes())
    assert (selection["added"], selection["cases"]) == (["more/test_b.py"], 2)


def test_a_file_that_the_release_lacks_is_named_with_its_recipe(lay_out):
    with pytest.raises(InputError, match=r"no test file tests/test_gone\.py\n.*app-1\.0\.toml"):
        lay_out("test_gone.py")


def test_the_tests_may_be_those_of_another_package_of_the_stack(lay_out):
    folder = lay_out("test_a.py", tests_of="other", requires=[])
    assert (folder / "requires/runner.py").is_file()
    assert (folder / "tests/test_a.py").read_bytes() == b"the other package's\n"
    with pytest.raises(InputError, match=r"from absent, which is not in the stack\n.*tests_of"):
        lay_out("test_a.py", tests_of="absent")


def test_tests_need_a_binary_to_call(lay_out):
    with pytest.raises(InputError, match="give extensions or ffi_libraries"):
        lay_out("test_a.py", extensions=[])
