"""What of a recipe's series and variables the Linux reference gets."""

from types import SimpleNamespace

import pytest

from builder.errors import InputError
from builder.parity.reference import Reference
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


def test_generators_get_the_variables_that_name_nothing_of_the_windows_build():
    assert reference(SIZES="64,128", FOLDER="{source}")._variables == {"SIZES": "64,128"}
