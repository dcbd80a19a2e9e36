"""The command line."""

import io
import signal
import sys
from collections.abc import Callable

import typer

from builder.cli import building, checking, patching, proving, publishing
from builder.errors import WinbuildError, from_os_error
from builder.report import Reporter

app = typer.Typer(
    help="Build CUDA wheels of vLLM for Windows, with an index and locks that pip installs from.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
patch_app = typer.Typer(help="Maintain a patch series.", no_args_is_help=True)
app.command()(building.build)
app.command()(building.plan)
app.command()(building.fetch)
app.command()(building.pin)
app.command()(proving.audit)
app.command()(proving.parity)
app.command()(checking.verify)
app.command()(checking.doctor)
app.command()(publishing.publish)
app.command()(publishing.yank)
app.command()(publishing.serve)
patch_app.command()(building.check)
patch_app.command()(patching.edit)
patch_app.command()(patching.save)
patch_app.command()(patching.rebase)
app.add_typer(patch_app, name="patch")


def main() -> None:
    run_reporting(lambda: app(prog_name="winbuild"))


def run_reporting(command: Callable[[], object]) -> None:
    """Show a user's error as a message and an exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a pipe on Windows is not UTF-8
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command()
    except (WinbuildError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        Reporter().error(error)
        sys.exit(error.exit_code)
