"""What of a recipe's series and variables the Linux reference gets."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from builder.errors import InputError
from builder.formats.patches import Patch, PlainFile
from builder.parity.reference import Reference, with_msvc_branches
from builder.project.recipe import Build, Parity

SERIES = ("files/generate.py", "files/other.py", "0001-long.patch", "0002-pages.patch")


def reference(*globs, **variables):
    recipe = SimpleNamespace(name="app", parity=Parity(patches=globs), build=Build(env=variables))
    patches = [SimpleNamespace(name=name) for name in SERIES]
    return Reference(None, SimpleNamespace(recipe=recipe, patches=patches), ())


def test_only_the_named_patches_apply_and_in_the_order_of_the_series():
    assert reference()._patches == []
    names = [patch.name for patch in reference("0002-*", "files/gen*")._patches]
    assert names == ["files/generate.py", "0002-pages.patch"]


def test_a_glob_that_matches_nothing_is_an_error():
    with pytest.raises(InputError, match=r"0003-\* in parity\.patches matches nothing"):
        _ = reference("0003-*")._patches


def adding(line, name="0001-align.patch"):
    header = "Subject: #ifdef _MSC_VER\n\ndiff --git a/a.cu b/a.cu\n--- a/a.cu\n+++ b/a.cu\n"
    hunk = f"@@ -1,2 +1,2 @@\n #ifdef _MSC_VER\n-#if defined(_MSC_VER) && OLD\n+{line}\n"
    return Patch(Path(name), header + hunk)


@pytest.mark.parametrize(
    "line",
    ["#ifdef {}", "  # ifndef {}", "#if defined({}) && NEW", "#if NEW && !defined {}"],
)
def test_only_the_tests_for_msvc_that_a_patch_adds_become_true(line):
    assert with_msvc_branches(adding(line.format("_MSC_VER"))) == adding(line.format("__CUDACC__"))


@pytest.mark.parametrize(
    "patch",
    [
        adding("#if _MSC_VER >= 1930"),
        adding("#ifdef _MSC_VERSION"),
        PlainFile.of(Path(), "a.cuh", "#ifdef _MSC_VER\n#endif\n"),
    ],
)
def test_an_msvc_patch_with_no_branch_to_take_is_an_error(patch):
    with pytest.raises(InputError, match="is no patch that adds #ifdef _MSC_VER"):
        with_msvc_branches(patch)


def test_the_reference_takes_the_branches_of_msvc_patches_alone():
    series = [adding("#ifdef _MSC_VER", f"000{number}-align.patch") for number in (1, 2, 3)]
    parity = Parity(patches=("0002-*",), msvc_patches=("0001-*",))
    target = SimpleNamespace(recipe=SimpleNamespace(parity=parity), patches=series)
    assert Reference(None, target, ())._patches == [adding("#ifdef __CUDACC__"), series[1]]


def test_generators_get_the_variables_that_name_nothing_of_the_windows_build():
    assert reference(SIZES="64,128", FOLDER="{source}")._variables == {"SIZES": "64,128"}
