"""build, plan, fetch, pin and patch check."""

import dataclasses
import json
from typing import Annotated

import typer

from builder import github, pipeline
from builder.choices import choose_packages, require_compiled
from builder.cli import options
from builder.deadline import stop_after
from builder.errors import InputError
from builder.manifest import Input
from builder.page import install_command
from builder.plan import Plan, make_plan, select_stack
from builder.report import Reporter, duration
from builder.settings import MAX_SHARDS, Settings, load_settings
from builder.sources import Sources
from builder.store import is_stored
from builder.workspace import exclusive, open_workspace


def build(
    packages: options.Packages = None,
    python: options.Python = None,
    cuda: options.Cuda = None,
    arch: options.Arch = None,
    force_arch: options.ForceArch = False,
    jobs: options.Jobs = None,
    out: options.Out = None,
    msvc: options.Msvc = None,
    project: options.Project = None,
    config: options.Config = None,
    from_source: options.FromSource = None,
    toolkit: options.Toolkit = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Only compile this share, into the compiler cache."),
    ] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop cleanly after this long: 5h30m.")
    ] = None,
    compiler_cache: Annotated[
        str | None,
        typer.Option(metavar="WHERE", help="A folder, s3://bucket/prefix, WebDAV or github."),
    ] = None,
) -> None:
    """Fetch, patch and compile the packages, then write the index and its locks."""
    settings = load_settings(
        config,
        python=python,
        cuda=cuda,
        arch=arch,
        force_arch=force_arch,
        jobs=jobs,
        out=out,
        msvc=msvc,
        project=project,
        from_source=from_source,
        toolkit=toolkit,
        shard=shard,
        deadline=deadline,
        compiler_cache=compiler_cache,
    )
    with (
        stop_after(settings.deadline.total_seconds() if settings.deadline else None),
        open_workspace(settings, make_plan(settings, packages or ()), Reporter()) as work,
    ):
        if settings.shard:
            objects, title = pipeline.build_shard(work), "Shard {}/{}".format(*settings.shard)
            print(f"{title}: {len(objects)} objects are in the compiler cache.")
            rows = [(span.title, duration(span.seconds)) for span in objects]
            github.summarise(title, ("Object", "Time"), rows)
            return
        manifest = pipeline.build(work)
    wheels = [(w.filename, w.build.origin, ", ".join(w.pythons)) for w in manifest.wheels]
    github.summarise("Wheels", ("File", "Origin", "Python"), wheels)
    for wheel in manifest.wheels:
        print(work.dist / "files" / wheel.filename)
    index = f"--index-url {(work.dist / 'simple').as_uri()}"
    print(f"\nLocks are in {work.dist / 'locks'}. Install on Windows with:")
    print(f"  {install_command(manifest, [index], work.plan.pythons[0])}")
    if manifest.cpu_torch:
        print("This index installs CPU torch (the cpu_torch setting). It is for tests only.")


def plan(
    packages: options.Packages = None,
    python: options.Python = None,
    cuda: options.Cuda = None,
    arch: options.Arch = None,
    force_arch: options.ForceArch = False,
    as_json: options.Json = False,
    project: options.Project = None,
    config: options.Config = None,
    from_source: options.FromSource = None,
    shards: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=MAX_SHARDS, help="For GitHub Actions' matrix."),
    ] = 1,
) -> None:
    """Show what would be built, from what, and why. Needs no toolchain or network."""
    settings = load_settings(
        config,
        python=python,
        cuda=cuda,
        arch=arch,
        force_arch=force_arch,
        project=project,
        from_source=from_source,
    )
    planned = make_plan(settings, packages or ())
    print(_plan_json(settings, planned) if as_json else _plan_text(settings, planned))
    github.set_output("stack", planned.stack.name)
    github.set_output("pythons", planned.pythons)
    github.set_output("shards", [f"{number}/{shards}" for number in range(1, shards + 1)])
    rows = [(t.recipe.name, t.version, t.provenance, ", ".join(t.pythons)) for t in planned.targets]
    github.summarise("Plan", ("Package", "Version", "Origin", "Python"), rows)


def _plan_text(settings: Settings, planned: Plan) -> str:
    stack = planned.stack
    lines = [
        f"CUDA {stack.toolkit.version}, MSVC {stack.msvc}, torch {planned.torch}, "
        f"Python {', '.join(planned.pythons)}, GPUs {', '.join(planned.architectures)}"
    ]
    try:
        require_compiled(stack, planned.architectures)
    except InputError as error:
        lines.append(f"warning: {error.problem}, so a build needs --force-arch")
    for target in planned.targets:
        recipe = target.recipe
        state = "already stored" if is_stored(settings.home, target) else "to be made"
        lines += [
            f"\n{recipe.name} {target.version} ({target.reason}; {state})",
            f"  {target.provenance}",
            f"  for Python {', '.join(target.pythons)}",
            *(f"  with {part.into} from {part}" for part in recipe.build.inputs),
            *(f"  with {glob} from {recipe.wheel}" for glob in recipe.build.from_wheel),
            *(f"  without {omission.name}" for omission in recipe.omitted),
        ]
        if not all(pin.is_pinned for pin in recipe.pins):
            lines.append(f"  not pinned yet: run winbuild pin {recipe.name} --cuda {stack.cuda}")
        if target.warning:
            lines.append(f"  warning: {target.warning}")
    return "\n".join(lines)


def _plan_json(settings: Settings, planned: Plan) -> str:
    wheels = [
        {
            "name": target.recipe.name,
            "version": target.version,
            "origin": target.origin,
            "reason": target.reason,
            "pythons": target.pythons,
            "inputs": [
                (
                    Input.of(pin, target.python) if pin.is_pinned else Input(name=str(pin))
                ).model_dump()
                for pin in target.recipe.pins
            ],
            "pinned": all(pin.is_pinned for pin in target.recipe.pins),
            "never_compiled": target.warning is not None,
            "patches": [patch.path.name for patch in target.patches],
            "omitted": [omission.model_dump() for omission in target.recipe.omitted],
            "key": target.key,
            "stored": is_stored(settings.home, target),
        }
        for target in planned.targets
    ]
    summary = {
        "format": 1,
        "stack": planned.stack.name,
        "torch": planned.torch,
        "pythons": planned.pythons,
        "architectures": planned.architectures,
        "wheels": wheels,
    }
    return json.dumps(summary, indent=1)


def fetch(
    packages: options.Packages = None,
    python: options.Python = None,
    cuda: options.Cuda = None,
    project: options.Project = None,
    config: options.Config = None,
    from_source: options.FromSource = None,
) -> None:
    """Fill the download cache, so that the wheels can be built offline."""
    settings = load_settings(
        config, python=python, cuda=cuda, project=project, from_source=from_source
    )
    with open_workspace(settings, make_plan(settings, packages or ()), Reporter()) as work:
        count = pipeline.fetch(work)
    print(f"{count} files are in {settings.home / 'downloads'}, each with its pinned hash.")


def pin(
    packages: Annotated[list[str], typer.Argument(metavar="PKG...")],
    cuda: options.Cuda = None,
    project: options.Project = None,
    config: options.Config = None,
) -> None:
    """Resolve the refs and addresses that a source recipe leaves open, once, and record them."""
    from builder.pinning import pin_package  # kept out of the start-up of build

    settings, report = load_settings(config, cuda=cuda, project=project), Reporter()
    found, stack = select_stack(settings)
    with exclusive(settings.home, report):
        for name in choose_packages(stack, packages):
            for item in pin_package(Sources(settings, report), found, stack, name).pins:
                print(f"{name}: {item} is {item.digest(stack.oldest_python)}")
    if found.ledger.exists():
        print(f"What the recipes do not state is recorded in {found.ledger}.")


def check(
    packages: options.Packages = None,
    cuda: options.Cuda = None,
    project: options.Project = None,
    config: options.Config = None,
    from_source: options.FromSource = None,
) -> None:
    """Check that each series applies exactly to its pinned source. Needs no toolchain."""
    settings = load_settings(config, cuda=cuda, project=project, from_source=from_source)
    planned = make_plan(settings, packages or ())
    asked = choose_packages(planned.stack, packages or ())
    targets = tuple(target for target in planned.targets if target.recipe.name in asked)
    with open_workspace(
        settings, dataclasses.replace(planned, targets=targets), Reporter()
    ) as work:
        pipeline.check_patches(work)
