"""Resolves our wheels' dependencies for Windows, with CUDA torch from PyTorch's index."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli_w

from builder.errors import WinbuildError, redact
from builder.files import fingerprint
from builder.manifest import Link, Lock, Wheel
from builder.pins import filename_of
from builder.registry import Package, compile_lock, index_address
from builder.workspace import Workspace


def _torch_index(work: Workspace) -> str:
    return work.settings.torch_index_url or work.plan.stack.torch.index


def lock_key(work: Workspace, wheels: Sequence[Wheel]) -> str:
    """A wheel's bytes are not part of it, so a changed patch needs no network."""
    return fingerprint(
        sorted((wheel.install_name, wheel.version, wheel.requires) for wheel in wheels),
        work.plan.stack.model_dump(mode="json", include={"resolve_as_of", "torch"}),
        work.plan.torch,
        redact(_torch_index(work)),
        redact(index_address(work.settings) or ""),
    )


def resolve(
    work: Workspace,
    python: str,
    wheels: Sequence[Wheel],
    known: Sequence[Link],
    stored: Mapping[str, Path] | None = None,
) -> Lock:
    """`known` are links of earlier locks: a file's hash may never change.

    `stored` finds, by name, the wheels that are not in the index yet.
    """
    stack = work.plan.stack
    names = {wheel.name: wheel.install_name for wheel in wheels}
    paths = {w.filename: work.dist / "files" / w.filename for w in wheels} | dict(stored or {})
    ours = [f"{wheel.install_name} @ {paths[wheel.filename].as_uri()}" for wheel in wheels]
    # A first pass shows which of torch's packages are needed, and which files have upload times.
    draft = [p for p in _compile(work, python, ours, (), []) if p["name"] not in names]
    undated = {p["name"] for p in draft if not all("upload-time" in w for w in p["wheels"])}
    cuda = (
        set() if work.settings.cpu_torch else {p["name"] for p in draft} & {*stack.torch.packages}
    )
    options = []
    if len(undated) < len(draft):
        options.append(f"--exclude-newer={stack.resolve_as_of}T00:00:00Z")
        options += [f"--exclude-newer-package={name}=false" for name in sorted(undated | cuda)]
    packages = _compile(work, python, ours, cuda, options)
    links = tuple(link for p in packages if p["name"] not in names for link in _links(p))
    _check(work, links, known)
    return Lock(key=lock_key(work, wheels), install=tuple(sorted(names.values())), links=links)


def locate_cuda_torch(work: Workspace, python: str) -> Link:
    """Its wheel on PyTorch's index, with the hash that the index gives."""
    torch = work.plan.stack.torch.packages[:1]
    return _links(_compile(work, python, [], torch, ["--no-deps"])[0])[0]


def _compile(
    work: Workspace, python: str, ours: list[str], cuda: Collection[str], options: list[str]
) -> list[Package]:
    torch = work.plan.stack.torch
    index = _torch_index(work)
    pinned = f"{torch.version}+{work.plan.stack.name}" if cuda else torch.version
    project = {
        "project": {"name": "winbuild-lock", "version": "0", "dependencies": [*ours, *cuda]},
        "tool": {
            "uv": {
                "constraint-dependencies": [f"{torch.packages[0]}=={pinned}"],
                "sources": {name: {"index": "torch"} for name in cuda},
                "index": [{"name": "torch", "url": redact(index), "explicit": True}],
            }
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "pyproject.toml")
        source.write_text(tomli_w.dumps(project), encoding="utf-8")
        try:
            return compile_lock(
                work.settings, python, source, ["--only-binary=:all:", *options], _sign_in(index)
            )
        except WinbuildError as error:
            if not cuda:
                raise
            raise WinbuildError(
                error.problem,
                f"CUDA torch comes from {index}. If this machine cannot reach it, "
                "set WINBUILD_TORCH_INDEX_URL to a mirror of it.",
            ) from None


def _sign_in(index: str) -> Mapping[str, str]:
    parts = urlsplit(index)
    if parts.username is None:
        return {}
    return {
        "UV_INDEX_TORCH_USERNAME": unquote(parts.username),
        "UV_INDEX_TORCH_PASSWORD": unquote(parts.password or ""),
    }


def _links(package: Package) -> list[Link]:
    links = []
    for file in package["wheels"]:
        url, sha256 = file.get("url", ""), file.get("hashes", {}).get("sha256")
        if not (url.startswith(("https://", "http://")) and sha256):
            raise WinbuildError(
                f"{package['name']} {package['version']} has no web address with a sha256",
                "Use an index that serves wheels over HTTP and lists their hashes.",
            )
        links.append(
            Link(
                name=package["name"],
                version=package["version"],
                filename=filename_of(url),
                url=redact(url).partition("#")[0],
                sha256=sha256,
            )
        )
    return links


def _check(work: Workspace, links: Sequence[Link], known: Sequence[Link]) -> None:
    stack = work.plan.stack
    recorded = {link.filename: link.sha256 for link in known}
    for link in links:
        if link.name in stack.packages:
            raise WinbuildError(
                f"{link.name} is needed, and would come from the public index",
                f"Build it too, and add it to `needs` in the recipe that requires {link.name}.",
            )
        wants_cuda = link.name in stack.torch.packages and not work.settings.cpu_torch
        if wants_cuda and not link.version.endswith(f"+{stack.name}"):
            raise WinbuildError(
                f"{link.filename} is not built for {stack.name}",
                f"Check that {_torch_index(work)} is PyTorch's index for CUDA {stack.cuda}.",
            )
        if recorded.get(link.filename, link.sha256) != link.sha256:
            raise WinbuildError(
                f"{link.url}: its sha256 has changed since it was first locked",
                f"Find out why. To accept the new file, delete {work.dist / 'manifest.json'}.",
            )
