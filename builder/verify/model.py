"""The model that a recipe's checks run, and the further files that a single check pins."""

from pathlib import Path

from builder.fetch.sources import Sources
from builder.files import write_file
from builder.formats.fields import filename_of
from builder.project.pins import Pin
from builder.project.recipe import Recipe


def _copy(sources: Sources, pin: Pin, folder: Path, python: str) -> None:
    file = sources.file(pin, python)
    write_file(folder / filename_of(pin.url or file.name), file.read_bytes())


def lay_out_model(sources: Sources, recipe: Recipe, folder: Path, python: str) -> Path:
    """Put the pinned files side by side in `folder`."""
    for pin in recipe.verify.model:
        _copy(sources, pin, folder, python)
    return folder


def lay_out_files(sources: Sources, recipe: Recipe, name: str, folder: Path, python: str) -> None:
    """Put into `folder` the files of the check that the report calls `name`."""
    for check in recipe.verify.checks:
        for pin in check.files if name == f"{recipe.name}-{check.name}" else ():
            _copy(sources, pin, folder / pin.into, python)
