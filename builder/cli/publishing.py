"""publish, yank and serve."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from builder import github
from builder.cli import options
from builder.documents import MAX_TOML_BYTES, read_text
from builder.errors import InputError
from builder.page import install_command
from builder.plan import make_plan, select_stack
from builder.project import Project
from builder.publish.targets import is_upload_api, open_storage
from builder.report import Reporter
from builder.settings import load_settings
from builder.workspace import exclusive, open_workspace

_STORAGE = "A folder, a share or s3://bucket/prefix"


def publish(
    target: Annotated[
        str, Argument(metavar="TARGET", help=f"{_STORAGE}, or an upload API's address.")
    ],
    cuda: options.Cuda = None,
    public_url: Annotated[
        str | None,
        Option(
            "--url", metavar="URL", help="Where users reach TARGET. For an upload API: its index."
        ),
    ] = None,
    mirror: Annotated[
        bool, Option("--mirror", help="Copy the dependencies too, for machines without internet.")
    ] = False,
    allow_cpu_torch: Annotated[
        bool, Option("--allow-cpu-torch", help="Publish a test index that installs CPU torch.")
    ] = False,
    out: options.Out = None,
    project: options.Project = None,
    config: options.Config = None,
) -> None:
    """Add the built index to a private one. What is published there never changes."""
    from builder.publish import release, static, upload  # kept out of the start-up of build

    settings = load_settings(
        config,
        cuda=cuda,
        public_url=public_url,
        mirror=mirror,
        allow_cpu_torch=allow_cpu_torch,
        out=out,
        project=project,
    )
    with open_workspace(settings, make_plan(settings), Reporter()) as work:
        release.require_index(work)
        with exclusive(work.dist, work.report):
            manifest = release.publishable(work)
            if is_upload_api(target):
                server = upload.Server(work, target)
                locks, source = str(upload.publish(work, manifest, server)), server.source
            else:
                storage = open_storage(target, manifest.stack)
                made = static.publish(work, manifest, storage)
                root = made.url or f"{Path(str(storage)).as_uri()}/"
                locks, source = f"{root}locks/{made.id}/", made.source(root)
    command = install_command(manifest, source)
    print(f"Published. Its locks are in {locks}\nInstall on Windows with:\n  {command}")
    github.summarise("Published", ("Install with", "Locks"), [(command, locks)])


def yank(
    target: Annotated[str, Argument(metavar="TARGET", help=f"{_STORAGE}.")],
    pinned: Annotated[str, Argument(metavar="PKG==VERSION")],
    cuda: options.Cuda = None,
    reason: Annotated[str, Option(metavar="TEXT", help="Shown by installers.")] = "",
    undo: Annotated[bool, Option("--undo", help="Take a yank back.")] = False,
    project: options.Project = None,
    config: options.Config = None,
) -> None:
    """Have installers skip a published version, unless it is pinned. Its files stay."""
    from builder.publish import static  # kept out of the start-up of build

    if is_upload_api(target):
        raise InputError(f"{target}: the upload API has no way to yank", "Use the server's own.")
    _, stack = select_stack(load_settings(config, cuda=cuda, project=project))
    for name in static.yank(open_storage(target, stack.name), pinned, None if undo else reason):
        print(f"{name} is {'no longer ' * undo}yanked")


def serve(
    target: Annotated[
        str | None, Argument(metavar="[TARGET]", help=f"{_STORAGE}. Default: --out.")
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a password.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8080,
    password_file: Annotated[
        Path | None, Option(metavar="FILE", help="Default: WINBUILD_PASSWORD.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="A PEM certificate.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key, if apart.")] = None,
    out: options.Out = None,
    project: options.Project = None,
    config: options.Config = None,
) -> None:
    """Serve a built or published index until Ctrl-C."""
    from builder.publish.serve import Site, listening  # kept out of the start-up of build

    settings = load_settings(config, out=out, project=project)
    password = os.environ.get("WINBUILD_PASSWORD") or None
    if password_file and not (password := read_text(password_file, MAX_TOML_BYTES).strip()):
        raise InputError(f"{password_file}: is empty", "Put the password in it.")
    storage = open_storage(target or str(settings.out))
    known = (path.stem for path in Project(settings.project).stacks().values())
    stacks = tuple(name for name in known if storage.size(f"{name}/index.html"))
    if not stacks:
        raise InputError(
            f"{storage}: holds no index such as cu130",
            "Name what winbuild build or winbuild publish wrote to.",
        )
    site = Site(storage, stacks, Reporter(), os.environ.get("WINBUILD_USERNAME") or None, password)
    with listening(site, host, port, tls_cert, tls_key) as server:
        name = f"[{host}]" if ":" in host else host
        root = f"{'https' if tls_cert else 'http'}://{name}:{server.bind_addr[1]}"
        for stack in stacks:
            print(f"Serving {root}/{stack}/simple/", flush=True)
        server.serve()
