"""Every file of an overlay is used, or planning refuses and names it."""

import re
import shutil

import pytest

from builder.errors import InputError
from builder.plan import make_plan
from builder.project import builtin_root
from builder.settings import load_settings
from tests.support import make_patch, write

PIN = {"name": "kernels", "version": "1.0", "sha256": "0" * 64}
PATCH = make_patch("python/kernels/a.py", "a\n", "b\n")
CHECK = '[[verify.checks]]\nname = "ours"\nscript = "{}"\n'
FAULTS = {
    "0001-fix.patch": "only the folders recipes/ and patches/",
    "kernels.toml": "only the folders",
    "patchs/kernels/0001-fix.patch": "only the folders",
    "recipe/other.toml": "only the folders",
    "kernels/a.py": "only the folders",
    "patches/0001-fix.patch": "in no package's folder",
    "patches/fix.txt": "in no package's folder",
    "patches/kernel/0001-fix.patch": "Rename the folder if you mean kernels",
    "patches/kernels-1.0/0001-fix.patch": "if you mean kernels",
    "patches/numpy/files/notes.txt": r"no stack has a package named numpy. Add it under \[",
    "patches/kernels/0.9/0001-fix.patch": "for kernels 0.9, and the stacks build only 1.0",
    "patches/kernels/0.9/files/a.py": "for kernels 0.9",
    "patches/kernels/more/0001-fix.patch": "only NNNN-subject.patch",
    "patches/kernels/a.py": "neither a patch nor under files/",
    "patches/kernels/1.0/file/CMakeLists.txt": "neither a patch nor under files/",
    "patches/kernels/kernels.toml": "Move it to recipes/",
    "patches/extra/fix.diff": "only NNNN-subject.patch",
    "patches/torch/0001-fix.patch": "from patches/torch/2",
    "recipes/0001-fix.patch": "not read from recipes/",
    "recipes/kernel.toml": "Rename it if you mean kernels",
    "recipes/own-1.0.toml": "no stack has a package named own",
    "recipes/kernels-0.9.toml": "for kernels 0.9",
    "recipes/kernels.toml.txt": "does not end in .toml",
    "recipes/kernels.yaml": "no .toml file",
    "recipes/more/kernels.toml": "not where kernels's files are read",
    "recipes/times/kernels-2.0.toml": "for kernels 2.0",
    "recipes/checks/kernels/0.9.toml": "for kernels 0.9",
    "recipes/checks/kernels/ours.py": "no check's script",
    "recipes/python/3.9.toml": "no stack has this Python",
    "recipes/cu130.toml": "Name it recipes/stacks/cu130.toml",
    "recipes/stack/cu130.toml": "Name it recipes/stacks/cu130.toml",
    "recipes/stacks/cuda13.toml": "Name it recipes/stacks/cu130.toml",
    "recipes/stacks/cu131.toml": "no built-in stack has this name",
}


@pytest.fixture(autouse=True)
def packages(project):
    project.add("kernels", source=PIN, wheel=PIN, build={"installs": {"python/kernels": "kernels"}})
    project.add("extra", source=PIN)
    project.make_optional("extra")


def put(overlay, name):
    return write(overlay / name, PATCH if "fix" in name else "")


def problem(**flags):
    with pytest.raises(InputError) as raised:
        make_plan(load_settings(**flags))
    return str(raised.value)


def test_a_file_that_no_stack_reads_is_named_with_its_cause(overlay):
    for name, cause in FAULTS.items():
        path = put(overlay, name)
        assert re.match(f"{re.escape(str(path))}: .*{cause}", problem()), name
        path.unlink()


@pytest.mark.linux
@pytest.mark.parametrize("name", ["recipes/Kernels.toml", "Patches/kernels/0001-fix.patch"])
def test_a_name_in_the_wrong_case_is_refused_where_case_matters(overlay, name):
    assert str(put(overlay, name)) in problem()


def test_notes_and_files_for_other_builds_are_no_fault(overlay, project):
    shutil.copy(builtin_root() / "recipes/stacks/cu121.toml", project.root / "recipes/stacks")
    for name in (
        *("README.md", "LICENSE", ".gitignore", ".git/0001-fix.patch", "sign.py", "ci/build.ps1"),
        *("patches/README", "patches/kernels/why.txt", "recipes/Thumbs.db", "recipes/pins.toml"),
        *("patches/extra/0001-fix.patch", "patches/extra/1.0/files/a.py", "recipes/extra.toml"),
        *("recipes/stacks/cu121.toml", "patches/vllm/0.7.3/0001-fix.patch", "recipes/vllm.toml"),
        *("patches/torch/2.5.1/0009-fix.patch", "patches/kernels/files/.gitkeep"),
    ):
        put(overlay, name)
    assert len(make_plan(load_settings()).targets) == 1


def test_a_change_to_a_replaced_version_is_refused_though_another_stack_has_it(overlay, project):
    shutil.copy(builtin_root() / "recipes/stacks/cu121.toml", project.root / "recipes/stacks")
    project.add("vllm", source=PIN, replaces=["0.7.3"])
    put(overlay, "patches/vllm/0.7.3/README.md")
    for name in (
        "patches/vllm/0.7.3/0001-fix.patch",
        "patches/vllm/0.7.3/files/a.py",
        "recipes/vllm-0.7.3.toml",
        "recipes/checks/vllm/0.7.3.toml",
    ):
        path = put(overlay, name)
        assert problem().startswith(f"{path}: it is for vllm 0.7.3, and this stack now builds 1.0")
        for way_on, text in {"vllm.toml": "replaces = []", "vllm-1.0.toml": ""}.items():
            added = write(overlay / "recipes" / way_on, text)
            make_plan(load_settings())
            added.unlink()
        path.unlink()


def test_a_mistake_that_only_another_build_meets_does_not_stop_this_one(overlay, project):
    shutil.copy(builtin_root() / "recipes/stacks/cu121.toml", project.root / "recipes/stacks")
    write(overlay / "recipes/stacks/cu121.toml", "unknown = 1")
    write(overlay / "recipes/extra.toml", "unknown = 1")
    write(overlay / "recipes/kernels.toml", CHECK.format("checks/ours.py"))
    for name in ("recipes/checks/ours.py", "patches/vllm/0001-fix.patch"):
        put(overlay, name)
    assert len(make_plan(load_settings()).targets) == 1
    assert "unknown key unknown" in problem(cuda="12.1")


def test_the_overlay_may_be_the_folder_that_holds_the_settings_and_the_index(overlay):
    shutil.rmtree(overlay)
    for name in (
        "dist/cu130/app-1.0.toml",
        "env/pyvenv.cfg",
        "env/lib/fix.patch",
        "pyproject.toml",
    ):
        put(overlay.parent, name)
    assert len(make_plan(load_settings(overlay=overlay.parent)).targets) == 1


def test_a_checks_script_and_its_neighbours_are_used(winbuild, overlay):
    write(overlay / "recipes/checks/kernels/1.0.toml", CHECK.format("checks/kernels/ours.py"))
    write(overlay / "recipes/extra.toml", CHECK.format("top.py"))
    for name in ("ours.py", "helper.py", "data/settings.toml"):
        put(overlay / "recipes/checks/kernels", name)
    put(overlay, "recipes/top.py")
    assert "  recipes/checks/kernels/1.0.toml" in winbuild("plan")[1].splitlines()
    strays = [put(overlay, name) for name in ("recipes/checks/kernels/2.0.toml", "recipes/x.toml")]
    assert [str(path) in problem() for path in strays] == [True, True]


def test_a_change_that_the_wheel_has_no_place_for_is_refused(overlay, project):
    native = make_patch("lib/a.cpp", "a\n", "b\n")
    project.patch("kernels", "0001-native.patch", native)
    write(overlay / "patches/kernels/1.0/0001-native.patch", native)
    write(overlay / "patches/kernels/0001-tested.patch", PATCH + make_patch("test/a", "a\n", "b\n"))
    make_plan(load_settings())
    for name, text in {
        "0002-installed.patch": make_patch("kernels/a.py", "a\n", "b\n"),
        "1.0/0002-half.patch": PATCH + native,
        "files/kernels/new.py": "",
    }.items():
        path = write(overlay / "patches/kernels" / name, text)
        assert re.match(f"{re.escape(str(path))}: .*python/kernels/ for kernels/", problem())
        make_plan(load_settings(from_source="kernels"))
        path.unlink()


def test_a_plain_file_that_another_of_the_overlay_replaces_is_refused(overlay):
    hidden = put(overlay, "patches/kernels/1.0/files/python/kernels/a.py")
    winner = put(overlay, "patches/kernels/files/python/kernels/a.py")
    assert f"{hidden}: {winner} replaces it" in problem()


def test_a_patch_from_diff_u_gets_advice_on_gits_format(overlay):
    write(overlay / "patches/kernels/0001-fix.patch", PATCH[PATCH.index("--- a/") :])
    assert "Make it with git diff" in problem()


def test_a_backup_among_plain_files_is_refused(overlay):
    path = put(overlay, "patches/kernels/files/python/kernels/a.py.orig")
    assert f"{path}: looks like a backup" in problem()


def test_a_projects_patch_outside_a_versions_folder_is_refused(overlay, project):
    assert str(put(project.root, "patches/kernels/0001-fix.patch")) in problem()
