"""Adds the wheels of one build to the index that earlier builds left in the output folder."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.errors import WinbuildError
from builder.formats.manifest import SELFTEST, Lock, Manifest, Wheel, read_manifest
from builder.index.lock import lock_key, require_extras, resolve
from builder.index.lock_settings import check_lock_settings
from builder.index.writer import (
    add_file,
    has_file,
    page_names,
    pages_of,
    require_writable,
    write_index,
)
from builder.project.stack import python_order
from builder.workspace import Workspace


@dataclass(frozen=True)
class IndexUpdate:
    """The index as it will be with some new wheels. Nothing of it has been written yet."""

    earlier: Manifest | None
    manifest: Manifest  # it has only the locks that could be resolved
    new: tuple[Wheel, ...]
    paths: dict[str, Path]  # where the store has each new wheel, by its file name
    unlocked: tuple[str, ...]  # the Pythons that were asked for and could not be locked
    outdated: tuple[str, ...]  # the Pythons that have an earlier lock and could not get a new one


def check_output_folder(work: Workspace) -> None:
    """Refuse what would stop the index from being written, before hours of compiling."""
    packages = (target.recipe.name for target in work.plan.targets)
    require_writable(work.dist, page_names(packages, work.plan.pythons))
    check_lock_settings(work)


def prepare_update(work: Workspace, wheels: Sequence[tuple[Wheel, Path]]) -> IndexUpdate:
    """Put `wheels` in place of their earlier builds, and resolve a lock for each Python."""
    stack, earlier = work.plan.stack, read_manifest(work.dist)
    new = tuple(wheel for wheel, _ in wheels)
    paths = {wheel.filename: path for wheel, path in wheels}
    replaced = {(wheel.name, python) for wheel in new for python in wheel.pythons}
    kept = [
        wheel
        for wheel in (earlier.wheels if earlier else ())
        if wheel.name in (*stack.all_packages, SELFTEST)
        and has_file(work.dist, wheel)
        and not any((wheel.name, python) in replaced for python in wheel.pythons)
    ]
    manifest = Manifest(
        stack=stack.name,
        cuda=stack.cuda,
        torch=work.plan.torch,
        cpu_torch=work.settings.cpu_torch,
        wheels=tuple(sorted([*kept, *new], key=lambda wheel: wheel.filename)),
        verified=earlier.verified if earlier else {},
    )
    before = earlier.locks if earlier else {}
    known = [link for lock in before.values() for link in lock.links]
    locks: dict[str, Lock] = {}
    failed = []
    for python in sorted({*work.plan.pythons, *before}, key=python_order):
        if not (installable := manifest.wheels_for(python)):
            continue
        try:
            require_extras(work, installable, paths)
            if python in before and before[python].key == lock_key(work, installable):
                locks[python] = before[python]
                continue
            with work.report.step(f"lock for Python {python}"):
                locks[python] = resolve(work, python, installable, known, paths)
        except WinbuildError as error:
            failed.append(python)
            if python in work.plan.pythons:
                work.report.error(error)
            else:
                work.report.note(f"warning: {error}", "yellow")
    return IndexUpdate(
        earlier,
        manifest.model_copy(update={"locks": locks}),
        new,
        paths,
        unlocked=tuple(python for python in failed if python in work.plan.pythons),
        outdated=tuple(python for python in failed if python in before),
    )


def write_update(work: Workspace, update: IndexUpdate) -> Manifest:
    """Write the new wheels, then the pages and locks. Returns what the index now holds."""
    manifest, earlier = update.manifest, update.earlier
    require_writable(work.dist, pages_of(manifest), update.new)
    for wheel in update.new:
        add_file(work.dist, wheel, update.paths[wheel.filename])
    if earlier and (update.outdated or update.unlocked):
        usable = [p for p in earlier.locks if _still_installs(work.dist, earlier, p, update.new)]
        if not manifest.locks and usable and len(usable) == len(earlier.locks):
            return earlier
        # A manifest names one torch, so a lock with another cannot stay beside the new ones.
        staying = [p for p in update.outdated if p in usable and earlier.torch == manifest.torch]
        manifest = _with_earlier_locks(manifest, earlier, staying)
        for python in update.outdated:
            outcome = "keeps its earlier wheels and lock" if python in staying else "has no lock"
            work.report.note(f"warning: Python {python} {outcome}", "yellow")
    write_index(work.dist, manifest, work.plan.stack)
    return manifest


def _still_installs(dist: Path, earlier: Manifest, python: str, new: Sequence[Wheel]) -> bool:
    """Whether the wheels of an earlier lock are there, and no new one has overwritten them."""
    hashes = {wheel.filename: wheel.sha256 for wheel in new}
    return all(
        has_file(dist, wheel) and hashes.get(wheel.filename, wheel.sha256) == wheel.sha256
        for wheel in earlier.wheels_for(python)
    )


def _with_earlier_locks(
    manifest: Manifest, earlier: Manifest, pythons: Collection[str]
) -> Manifest:
    """`manifest`, except that these Pythons have the wheels and the locks of `earlier`."""
    served = {wheel.filename: set(wheel.pythons) - set(pythons) for wheel in manifest.wheels}
    wheels = {wheel.filename: wheel for wheel in manifest.wheels}
    for python in pythons:
        for wheel in earlier.wheels_for(python):
            served.setdefault(wheel.filename, set()).add(python)
            wheels.setdefault(wheel.filename, wheel)
    locks = manifest.locks | {python: earlier.locks[python] for python in pythons}
    return manifest.model_copy(
        update={
            "wheels": tuple(
                wheel.model_copy(update={"pythons": tuple(sorted(served[name], key=python_order))})
                for name, wheel in sorted(wheels.items())
                if served[name]
            ),
            "locks": {python: locks[python] for python in sorted(locks, key=python_order)},
        }
    )
