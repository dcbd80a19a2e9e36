"""A check that cannot run here is skipped, and the report says what it needs."""

from types import SimpleNamespace

import pytest

from builder.project.recipe import Check
from builder.verify.run import _Checks


@pytest.mark.parametrize(
    ("keys", "lacking"),
    [({"needs_gpu": True}, "a GPU"), ({"needs": ("app", "other")}, "other in the index")],
)
def test_what_is_lacking_is_named(keys, lacking):
    app = SimpleNamespace(name="app")
    checks = SimpleNamespace(gpu=None, recipes=[app])
    assert _Checks._script(checks, app, Check(name="a", script="a.py", **keys), None) == lacking
