"""The format of a package's checks: `[verify]` and `[[selftest]]`. See docs/recipes.md.

They are in recipes/checks/<name>/<version>.toml, beside their scripts, or in the recipe itself.
"""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from builder.formats.documents import Model, optional
from builder.formats.fields import InnerPath, Name, Specifier
from builder.project.pins import Pin

Architecture = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,2}\.[0-9]$")]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def _names_an_error(excuse: str) -> str:
    modules, _, error = (part.strip() for part in excuse.partition(":"))
    if modules != "missing" and not re.match(r"$|no GPU$|\w+: ", error):
        raise ValueError('begin the error with its type, as in "app.*: ImportError: no viewer*"')
    return excuse


ImportExcuse = Annotated[str, AfterValidator(_names_an_error)]


class CheckFile(Pin):
    """A pinned file that a check finds in `into`, below its working folder."""

    into: InnerPath = ""


class Check(Model):
    """A script that `winbuild verify` runs in the clean environment."""

    name: Name
    script: InnerPath
    args: tuple[str, ...] = ()
    model: bool = False  # it runs the model that verify.model pins
    files: tuple[CheckFile, ...] = optional(())
    needs_gpu: bool = False
    stand_ins: bool = False  # without a GPU, put empty DLLs in place of the CUDA ones
    # It is skipped if the index lacks one of these packages, and may use the model that one pins.
    needs: tuple[Name, ...] = optional(())
    upstream_tests: bool = optional(False)  # run it in a folder that holds verify.upstream_tests
    compare: bool = optional(False)  # ci/gpu also runs it on Linux binaries, and compares results
    timeout_minutes: float = Field(default=30, gt=0)


class OnGpus(Model):
    """Tests and excuses that are added to those of `UpstreamTests` on some GPUs only."""

    name: Name
    gpu: Specifier = ""  # the GPU's architecture, such as ">=9.0"
    code: Specifier = ""  # the architecture of the wheel's code that this GPU runs
    files: tuple[str, ...] = ()
    cases_for: dict[str, Annotated[int, Field(ge=1)]] = Field(default={})
    not_run: dict[str, str] = Field(default={})
    expected_failures: dict[str, str] = Field(default={})
    uncalled_operators: dict[str, str] = Field(default={})

    @model_validator(mode="after")
    def _names_gpus(self) -> Self:
        if not (self.gpu or self.code):
            raise ValueError('give gpu or code, such as gpu = ">=9.0"')
        return self


class UpstreamTests(Model):
    """The package's own tests of its compiled operators, which need a GPU.

    The keys of the tables of excuses are globs, and their values are reasons.
    """

    extensions: tuple[str, ...] = ()  # the modules that register the operators
    # Globs of DLLs that export functions through tvm-ffi. Each is an operator, as DLL.FUNCTION.
    ffi_libraries: tuple[InnerPath, ...] = optional(())
    tests_of: Name | None = optional(None)  # another package of the stack, whose source has them
    folder: InnerPath = "tests"  # in the source
    added: InnerPath | None = None  # a folder under recipes/, whose files are copied into `folder`
    files: tuple[str, ...] = Field(min_length=1)  # files or `file::function`, relative to `folder`
    cases: int = Field(ge=1)  # the most cases that run of each of upstream's test functions
    cases_for: dict[str, Annotated[int, Field(ge=1)]] = Field(default={})  # globs of slow functions
    seed: int = 0  # chooses those cases
    marks: tuple[str, ...] = ()  # pytest marks that every case gets
    requires: tuple[Pin, ...] = ()  # pure-Python wheels, such as pytest
    not_run: dict[str, str] = Field(default={})  # test ids
    # By architecture, the test ids that do not run on older GPUs.
    not_run_below: dict[Architecture, dict[str, str]] = optional({})
    expected_failures: dict[str, str] = Field(default={})  # test ids
    uncalled_operators: dict[str, str] = Field(default={})  # operators that no test calls
    on_gpus: tuple[OnGpus, ...] = optional(())

    @property
    def all_files(self) -> tuple[str, ...]:
        """List the files and functions that run on any GPU."""
        return (*self.files, *(entry for scope in self.on_gpus for entry in scope.files))

    @model_validator(mode="after")
    def _names_a_binary(self) -> Self:
        if not (self.extensions or self.ffi_libraries):
            raise ValueError("give extensions or ffi_libraries, the binaries that the tests call")
        return self


class Verify(Model):
    model: tuple[Pin, ...] = ()  # its files
    env: dict[VariableName, str] = Field(default={})
    checks: tuple[Check, ...] = ()
    # Reasons by "MODULE GLOB: ERROR GLOB" or "missing:NAME": see verify/imports.py.
    import_failures: dict[ImportExcuse, str] = Field(default={})
    upstream_tests: UpstreamTests | None = optional(None)


class SelfTestCase(Model):
    """A standalone script under recipes/ that the self-test runs on the user's PC."""

    name: Name
    script: InnerPath
    needs_gpu: bool = False
    model: bool = False  # it runs only if the user names a model, which is its one argument
    timeout_minutes: float = Field(default=15, gt=0)


class ChecksFile(Model):
    verify: Verify = Field(default_factory=Verify)
    selftest: tuple[SelfTestCase, ...] = optional(())
