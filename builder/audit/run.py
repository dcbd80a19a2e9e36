"""Applies every rule to one wheel."""

import fnmatch
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from builder.audit import packing
from builder.audit.binaries import check_python_abi, is_required, read_binaries
from builder.audit.cache import scratch_folder
from builder.audit.dll_imports import check_imports
from builder.audit.findings import Finding
from builder.audit.gpu_code import check_gpu_code
from builder.audit.module_exports import check_module_exports
from builder.audit.provenance import check_sbom, check_upstream
from builder.audit.providers import Candidate, Providers, candidates_of
from builder.audit.python_files import check_python
from builder.audit.python_imports import is_optional_module, module_name
from builder.audit.torch_pin import check_torch_pin
from builder.audit.wheel import AuditedWheel, open_wheel
from builder.errors import InputError
from builder.fetch.registry import NoSolution, look_up
from builder.formats.manifest import Manifest
from builder.pack.sbom import compiled_in_of
from builder.plan.architectures import spell_architectures
from builder.project.recipe import Recipe
from builder.toolchain.torch_index import links_of
from builder.workspace import Workspace


def audit(
    work: Workspace,
    path: Path,
    manifest: Manifest | None,
    *,
    claimed: Sequence[str] = (),
    unpublished: Mapping[str, Path] | None = None,
) -> list[Finding]:
    """Check a wheel, and return the findings, with those that block first.

    The wheel may import DLLs from the locks of `manifest`. `claimed` are the GPU architectures to
    check for, by default those that the wheel records. `unpublished` has, by file name, the paths
    of wheels that are in the manifest but not in the index yet.
    """
    with scratch_folder(work) as scratch, open_wheel(path, scratch) as wheel:
        stack, recipe = work.plan.stack, _recipe(work, wheel)
        python = _python(work, wheel, manifest)
        claimed = claimed or _recorded_architectures(path, wheel)
        compiled_in = compiled_in_of(stack, recipe) if recipe and wheel.compiled_by_us else ()
        required = recipe.build.binaries if recipe else ()
        binaries, findings = read_binaries(wheel, required)
        providers = _providers(work, wheel, python, manifest, unpublished or {})
        providers.listed_symbols = recipe.build.torch_symbols if recipe else {}
        why_optional = partial(_why_optional, work, wheel, required)
        findings += [
            *packing.check_metadata(wheel),
            *packing.check_tags(wheel),
            *packing.check_record(wheel),
            *packing.check_not_empty(wheel, required),
            *packing.check_path_length(wheel),
            *check_python_abi(wheel, binaries),
            *check_module_exports(wheel, binaries, why_optional),
            *check_imports(binaries, providers, why_optional),
            *check_torch_pin(wheel, binaries, stack.torch.packages[0]),
            *check_gpu_code(wheel, binaries, stack, claimed),
            *check_python(wheel, recipe.audit.posix_only if recipe else {}),
            *check_sbom(wheel, compiled_in),
        ]
        if wheel.record and recipe and recipe.audit.upstream:
            findings += check_upstream(work, wheel, wheel.record, recipe.audit.upstream, python)
    return sorted(findings, key=lambda finding: not finding.blocking)


def _recorded_architectures(path: Path, wheel: AuditedWheel) -> Sequence[str]:
    recorded = wheel.record.architectures if wheel.record else ()
    try:
        return spell_architectures(recorded)
    except InputError:
        raise InputError(
            f"{path.name}: its winbuild.json lists something that is not a GPU architecture",
            "Build the wheel again.",
        ) from None


def _recipe(work: Workspace, wheel: AuditedWheel) -> Recipe | None:
    """Find the stack's recipe for this release, if it has one, whoever built the wheel."""
    version = work.plan.stack.all_packages.get(wheel.name)
    if version != wheel.version.public:
        return None
    recipe = work.plan.project.recipe(wheel.name, version)
    return recipe.variant(work.plan.stack.cuda, wheel.compiled_by_us)


def _python(work: Workspace, wheel: AuditedWheel, manifest: Manifest | None) -> str:
    """Choose a Python of the stack that can install the wheel, preferring one with a lock."""
    stack = work.plan.stack
    exact = all(tag.abi.startswith("cp") for tag in wheel.tags)
    fitting = [p for p in stack.pythons if not exact or int(p.split(".")[1]) in wheel.pythons]
    locked = [python for python in fitting if manifest and python in manifest.locks]
    return next(iter(locked or fitting), stack.oldest_python)


def _why_optional(
    work: Workspace, wheel: AuditedWheel, required: Sequence[str], binary: str
) -> str | None:
    """Say why the package is usable even if this binary cannot load. Ours must all load."""
    if wheel.compiled_by_us or is_required(binary, required):
        return None
    for glob, reason in work.plan.stack.runtime.import_failures.items():
        if fnmatch.fnmatchcase(module_name(binary), glob):
            return f"The stack expects this, in runtime.import_failures: {reason}."
    if is_optional_module(wheel, binary):
        return "The module is optional: the package catches ImportError wherever it imports it."
    return None


def _providers(
    work: Workspace,
    wheel: AuditedWheel,
    python: str,
    manifest: Manifest | None,
    unpublished: Mapping[str, Path],
) -> Providers:
    if manifest is None or python not in manifest.locks:
        cpu_torch = [
            Candidate(str(pin.name), pin.digest(python), partial(work.sources.file, pin, python))
            for pin in work.plan.stack.environment.wheels
            if pin.name in work.plan.stack.torch.packages
        ]
        required = partial(_required_wheels, work, wheel, python)
        return Providers(work, python, cpu_torch, has_cuda_torch=False, more_wheels=required)
    ours = [
        Candidate(
            other.name,
            other.sha256,
            partial(Path, unpublished.get(other.filename, work.dist / "files" / other.filename)),
        )
        for other in manifest.wheels_for(python)
        if other.name != wheel.name
    ]
    locked = candidates_of(work, manifest.locks[python].links)
    return Providers(work, python, [*locked, *ours], has_cuda_torch=not manifest.cpu_torch)


def _required_wheels(work: Workspace, wheel: AuditedWheel, python: str) -> list[Candidate]:
    """Find the index's newest wheels that fit the wheel's requirements, in place of a lock.

    Those that the stack supplies, and those that are required by address, are not looked up.
    """
    stack, lines = work.plan.stack, []
    for line in wheel.headers("METADATA").get_all("Requires-Dist", ()):
        try:
            requirement = Requirement(" ".join(str(line).split()))
        except InvalidRequirement:
            continue  # the metadata rule reports it
        name = canonicalize_name(requirement.name)
        from_stack = name in stack.all_packages or name in stack.torch.packages
        if not (from_stack or requirement.url or "extra" in str(requirement.marker)):
            lines.append(str(requirement))
    if not lines:
        return []
    try:
        packages = look_up(work.settings, python, lines, ["--only-binary=:all:"])
    except NoSolution as error:
        work.report.note(f"warning: its requirements were not searched for DLLs: {error.problem}")
        return []
    return candidates_of(work, (link for package in packages for link in links_of(package)))
