"""The rule that Python can import each extension module which the wheel's own code imports."""

from collections.abc import Callable, Iterator, Sequence

from builder.audit.binaries import Binary
from builder.audit.findings import Finding
from builder.audit.python_imports import module_name, places_that_import
from builder.audit.wheel import AuditedWheel
from builder.formats.pe import NotPe, exports

_EXPORT_IT = (
    "A DLL exports only what is marked. Declare the function with PyMODINIT_FUNC, and give it the "
    "name of the file."
)


def check_module_exports(
    wheel: AuditedWheel, binaries: Sequence[Binary], why_optional: Callable[[str], str | None]
) -> Iterator[Finding]:
    """A .pyd that no statement imports needs no function, as torch.ops.load_library may load it."""
    for binary in binaries:
        function = "PyInit_" + module_name(binary.name).rpartition(".")[2]
        # Python encodes a name that is not ASCII.
        if not (binary.name.lower().endswith(".pyd") and function.isascii()):
            continue
        try:
            exported = exports(binary.content)
        except NotPe as error:
            problem = f"{binary.name} is damaged: {error}"
            yield Finding("binary-format", problem, "Download or build the wheel again.")
            continue
        if function not in exported and places_that_import(wheel, binary.name):
            problem = f"{binary.name} does not export {function}, so importing it fails"
            reason = why_optional(binary.name)
            yield Finding("python-abi", problem, reason or _EXPORT_IT, blocking=not reason)
