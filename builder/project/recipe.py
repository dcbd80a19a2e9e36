"""The recipe format: how one version of one package becomes a wheel. See docs/recipes.md."""

import string
from collections.abc import Collection
from typing import Annotated, Literal, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from builder.formats.documents import Model, optional
from builder.formats.fields import (
    InnerPath,
    Name,
    PlainVersion,
    RequirementText,
    Specifier,
    no_control_characters,
)
from builder.formats.manifest import Omission
from builder.project.checks import Architecture, ChecksFile, VariableName
from builder.project.pins import CompiledIn, InputPin, Pin, SourcePin

PLACEHOLDERS = ("version", "source", "cuda", "jobs", "capabilities")


def _template(value: str) -> str:
    no_control_characters(value)
    for _, field, spec, conversion in string.Formatter().parse(value):
        if field is not None and (field not in PLACEHOLDERS or spec or conversion):
            raise ValueError(f"{{{field}}} is not one of: {', '.join(PLACEHOLDERS)}")
    return value


Template = Annotated[str, AfterValidator(_template)]
Symbol = Annotated[str, StringConstraints(pattern=r"^[\w?@$]+$")]


class CMakeStep(Model):
    folder: InnerPath = ""
    options: tuple[Template, ...] = ()


class Build(Model):
    # "stable": the binaries work with every Python, so the stack's oldest builds them once.
    abi: Literal["stable", "per-python"] = "per-python"
    tag: Annotated[str, StringConstraints(pattern=r"^\w+-\w+-win_amd64$")] | None = None
    requires: tuple[Pin, ...] = ()
    inputs: tuple[InputPin, ...] = ()
    env: dict[VariableName, Template] = Field(default={})
    # Files that the wheel must hold: a build that quietly skips its kernels is a failure.
    binaries: tuple[InnerPath, ...] = ()
    memory_per_job_gb: float = Field(default=2, gt=0)
    memory_per_job_gb_for: dict[str, Annotated[float, Field(gt=0)]] = optional({})  # architectures
    cuda: bool = optional(True)  # whether nvcc compiles any of it
    min_architecture: Architecture | None = optional(None)  # the oldest GPU that it serves
    permissive: str = optional("")  # why MSVC's conforming mode (/permissive-) cannot compile it
    calls_git: bool = optional(False)  # it gets a git.exe that answers "not a git repository"
    makes_symlinks: bool = optional(False)  # its os.symlink copies instead
    override_gpu_flags: bool = optional(False)  # --arch and --jobs replace what setup.py passes
    torch_cpp: bool = optional(False)  # it uses torch's C++ interface, and not only the stable one
    torch_symbols: dict[Symbol, tuple[Symbol, ...]] = optional({})  # by import library
    cmake: tuple[CMakeStep, ...] = optional(())
    folder: InnerPath = optional("")  # where the Python project is
    # For a recipe with both origins:
    installs: dict[InnerPath, InnerPath] = optional({})  # folders of the source, and of the wheel
    from_wheel: tuple[InnerPath, ...] = optional(())  # globs to copy from the publisher's wheel
    omitted: tuple[Omission, ...] = optional(())  # what only the compiled wheel lacks


class Dependencies(Model):
    """Changes to the requirements in the wheel's METADATA, made in this order."""

    remove: dict[Name, str] = Field(default={})  # every requirement on a project, and why
    add: tuple[RequirementText, ...] = ()
    extras: dict[Name, tuple[RequirementText, ...]] = Field(default={})


class Audit(Model):
    upstream: Pin | None = None  # its Linux wheel
    posix_only: dict[str, str] = Field(default={})  # why Windows never runs `file` or `file:name`


class Difference(Model):
    """Kernels that are known not to match the Linux build. `source` and `kernel` are globs."""

    source: str
    kernel: str = "*"
    architectures: tuple[Architecture, ...] = optional(())  # if they differ only for these
    reason: str


class Parity(Model):
    # Python scripts of the source that write more sources, each with its arguments.
    generate: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = ()
    python_path: tuple[InnerPath, ...] = ()
    # Globs of the patches and plain files (files/PATH) that the reference gets too. They are for
    # changes that alter the kernels on every system, and for generators that the series adds.
    patches: tuple[str, ...] = optional(())
    # Globs of patches that give kernels other types under `#ifdef _MSC_VER`. The reference gets
    # them with that branch taken, so that everything else about those kernels is still compared.
    msvc_patches: tuple[str, ...] = optional(())
    expected: tuple[Difference, ...] = ()


class BundleRules(Model):
    """What `winbuild bundle` does beyond installing. The stack's and all recipes' are combined.

    In the globs, `*` also matches `/`, and case is ignored.
    """

    commands: tuple[Name, ...] = ()  # console scripts that get a launcher
    unset: tuple[VariableName, ...] = ()  # variables that the launchers remove, besides PYTHON*
    leave_out: tuple[str, ...] = ()  # globs, relative to site-packages
    keep: tuple[str, ...] = ()  # exceptions to leave_out, besides each recipe's build.binaries
    leave_out_of_python: tuple[str, ...] = ()  # globs, relative to the folder of python.exe
    bytecode: tuple[str, ...] = ()  # globs of the sources to compile, relative to site-packages
    no_bytecode: tuple[str, ...] = ()  # exceptions to bytecode


class Times(Model):
    """How long each source took to compile, on any one machine."""

    format: Literal[1] = 1
    architectures: Annotated[int, Field(ge=1)] = optional(1)  # how many each compile was for
    seconds: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(default={})
    # By glob, sources that are not compiled once for each architecture: they are compiled once
    # for each of these ranges that the build has an architecture in.
    once_for: dict[str, tuple[Specifier, ...]] = optional({})


class Recipe(ChecksFile):
    format: Literal[1]
    name: Name
    version: PlainVersion
    revision: int = Field(ge=1)
    needs: tuple[Name, ...] = ()
    extras: tuple[Name, ...] = ()
    # The versions of torch and of the stack's other packages that this release works with.
    compatible_with: dict[Name, Specifier] = optional({})
    replaces: tuple[PlainVersion, ...] = optional(())  # earlier versions that another stack keeps
    source: SourcePin | None = None
    wheel: Pin | None = None
    never_compiled: bool = optional(False)  # nobody has yet built the source with this recipe
    not_ported: tuple[str, ...] = optional(())  # globs of sources that Windows never builds or runs
    fixes: dict[str, str] = optional(
        {}
    )  # by a vulnerability's ID, a glob of the patch that fixes it
    build: Build = Field(default_factory=Build)
    dependencies: Dependencies | None = optional(None)
    omitted: tuple[Omission, ...] = ()
    compiled_in: tuple[CompiledIn, ...] = ()
    audit: Audit = Field(default_factory=Audit)
    parity: Parity = Field(default_factory=Parity)
    bundle: BundleRules | None = optional(None)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.source or self.wheel):
            raise ValueError("give either a [source] to compile or a [wheel] to take, or both")
        if self.build.from_wheel and not self.wheel:
            raise ValueError("build.from_wheel needs a [wheel]")
        if not self.verify.model and any(c.model and not c.needs for c in self.verify.checks):
            raise ValueError("a check uses a model, so verify.model must pin its files")
        runs_tests = any(check.upstream_tests for check in self.verify.checks)
        if runs_tests and not (self.verify.upstream_tests and self.source):
            raise ValueError(
                "a check runs upstream's tests, so give [source] and [verify.upstream_tests]"
            )
        return self

    @property
    def pin(self) -> Pin:
        pin = self.source or self.wheel
        assert pin is not None
        return pin

    @property
    def pins(self) -> tuple[Pin, ...]:
        """List all that the wheel is made from, the main pin first."""
        borrowed = (self.wheel,) if self.source and self.wheel else ()
        return (self.pin, *self.build.inputs, *borrowed)

    def without(self, packages: Collection[str]) -> "Recipe":
        """Give the recipe for a build that leaves out some of the stack's `packages`."""
        update: dict[str, object] = {"needs": tuple(n for n in self.needs if n not in packages)}
        if self.dependencies:
            names = {r: canonicalize_name(Requirement(r).name) for r in self.dependencies.add}
            kept = tuple(line for line, name in names.items() if name not in packages)
            update["dependencies"] = self.dependencies.model_copy(update={"add": kept})
        return self.model_copy(update=update)

    def requiring(self, line: str) -> "Recipe":
        """Give the recipe with one more requirement for its wheel."""
        changes = self.dependencies or Dependencies()
        changes = changes.model_copy(update={"add": (*changes.add, line)})
        return self.model_copy(update={"dependencies": changes})

    def variant(self, cuda: str, from_source: bool) -> "Recipe":
        """Give the recipe for one stack and one origin."""
        digits = cuda.replace(".", "")
        binaries = tuple(glob.replace("{cuda_digits}", digits) for glob in self.build.binaries)
        if self.wheel and self.source and not from_source:
            update: dict[str, object] = {
                "source": None,
                "build": Build(binaries=binaries),
                "compiled_in": (),
            }
        else:
            update = {
                "wheel": self.wheel if self.build.from_wheel or not self.source else None,
                "build": self.build.model_copy(update={"binaries": binaries}),
                "omitted": (*self.omitted, *self.build.omitted),
            }
        return self.model_copy(update=update)
