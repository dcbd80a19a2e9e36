"""Runs `winbuild ARGS` on the rehearsal's project, in a home and an index of its own."""

import os
from pathlib import Path

from builder.cli import main
from builder.settings import load_settings
from ci.rehearsal import write_project

settings = load_settings()
home = Path(f"{settings.home}-rehearsal")
write_project(home / "project")
os.environ.update(
    WINBUILD_HOME=str(home),
    WINBUILD_PROJECT=str(home / "project"),
    WINBUILD_OUT=str(settings.out / "rehearsal"),
    WINBUILD_CUDA="13.0",
    WINBUILD_CPU_TORCH="true",
)
main()
