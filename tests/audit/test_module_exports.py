import pytest

from tests.audit.conftest import Result
from tests.support.binaries import make_dll

IMPORTS = {"kernel32.dll": ["GetLastError"]}
FAILS = "does not export PyInit__C, so importing it fails"


@pytest.mark.parametrize("file", ["app/_C.pyd", "app/_C.cp311-win_amd64.pyd"])
@pytest.mark.parametrize(
    "code", ["from . import _C", "import app._C", "def run():\n    from ._C import kernel"]
)
def test_a_module_that_is_imported_must_export_its_function(audit_files, file, code):
    def audit(*exports):
        return audit_files({"app/__init__.py": code, file: make_dll(IMPORTS, exports)})

    assert audit("PyInit__C") == Result([], [])
    assert audit() == audit("PyInit_other") == Result([f"{file} {FAILS}"], [])


def test_a_library_that_torch_loads_needs_no_function(audit_files):
    code = "import torch\ntorch.ops.load_library('_C.pyd')"
    assert audit_files({"app/__init__.py": code, "app/_C.pyd": make_dll(IMPORTS)}) == Result([], [])


def test_an_optional_module_of_another_builder_only_warns(audit_files):
    code = "try:\n    from . import _C\nexcept ImportError:\n    _C = None"
    result = audit_files({"app/__init__.py": code, "app/_C.pyd": make_dll(IMPORTS)})
    assert result == Result([], [f"app/_C.pyd {FAILS}"])
