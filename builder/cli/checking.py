"""verify and doctor."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from builder import github
from builder.cli import options
from builder.errors import InputError, WinbuildError
from builder.host import make_host
from builder.plan import make_plan, select_stack
from builder.project import Project
from builder.report import Reporter, duration
from builder.settings import load_settings
from builder.workspace import open_workspace


def verify(
    python: options.Python = None,
    cuda: options.Cuda = None,
    locked: Annotated[
        bool, typer.Option("--locked", help="Install from the hashed lock, not by name.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK", help="Run just this check and keep no report. Repeats."),
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Delete each environment afterwards, to save disk.")
    ] = False,
    work_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to install. Default: under WINBUILD_HOME."),
    ] = None,
    out: options.Out = None,
    msvc: options.Msvc = None,
    project: options.Project = None,
    config: options.Config = None,
) -> None:
    """Install from the index into a clean Windows environment, and exercise it."""
    from builder.verify import run  # kept out of the start-up of build

    settings = load_settings(config, python=python, cuda=cuda, out=out, msvc=msvc, project=project)
    folder = work_dir.absolute() if work_dir else None
    failed = []
    with open_workspace(settings, make_plan(settings), Reporter()) as work:
        for version in work.plan.pythons:
            report = run.verify(work, version, folder=folder, locked=locked, only=only or ())
            if clean:
                run.clean_up(work, version, folder)
            print(f"Python {version} on {report.host}, {report.gpu or 'no GPU'}")
            for check in report.checks:
                facts = json.dumps(check.facts) if check.facts else ""
                print(f"  {check.status:8}{check.name} ({duration(check.seconds)}) {facts}")
            rows = [(c.name, c.status, duration(c.seconds)) for c in report.checks]
            github.summarise(f"Python {version}", ("Check", "Result", "Time"), rows)
            failed += [check.name for check in report.checks if check.status == "failed"]
    if failed:
        raise WinbuildError(f"{', '.join(failed)} failed, as shown above")


def doctor(
    env: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A Python environment to examine, not the build box."),
    ] = None,
    wheel: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A wheel that pip refuses there. Repeats."),
    ] = None,
    cuda: options.Cuda = None,
    as_json: options.Json = False,
    msvc: options.Msvc = None,
    project: options.Project = None,
    config: options.Config = None,
    toolkit: options.Toolkit = None,
) -> None:
    """Explain what this build box, or an installed environment, lacks."""
    from builder.doctor.build_box import check_build_box  # kept out of the start-up of build
    from builder.doctor.environment import check_environment, find_python

    settings = load_settings(config, cuda=cuda, msvc=msvc, project=project, toolkit=toolkit)
    if settings.cuda is None:
        newest = max(Project(settings.project).stacks(), key=float)
        settings = settings.model_copy(update={"cuda": newest})
    if wheel and not env:
        raise InputError("--wheel needs an environment to compare with", "Add --env DIR.")
    found, stack = select_stack(settings)
    with contextlib.closing(make_host(settings)) as host:
        findings = list(
            check_environment(found, stack, host, find_python(env), wheel or ())
            if env
            else check_build_box(settings, stack, host)
        )
    if as_json:
        listed = [dataclasses.asdict(finding) for finding in findings]
        print(json.dumps({"format": 1, "stack": stack.name, "findings": listed}, indent=1))
    else:
        for finding in findings:
            mend = finding.mend.replace("\n", "\n  ")
            print(f"{finding.level} [{finding.rule}]: {finding.problem}\n  {mend}")
        if not findings:
            print(f"{env or 'This build box'} lacks nothing for CUDA {stack.cuda}.")
    if any(finding.level == "error" for finding in findings):
        raise typer.Exit(1)
