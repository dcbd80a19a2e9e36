"""A stored wheel is used again exactly when nothing that changes the wheel has changed.

Each table gives every key another value. A key that is added to recipes, stacks or settings fails
`test_every_key_has_a_decision` until it has a row here. If it does not change the wheel, list it in
builder/plan/wheel_inputs.py too.
"""

import dataclasses
import tomllib
from pathlib import Path

import pytest

from builder.console.report import Reporter
from builder.fetch.sources import Sources
from builder.files import fingerprint
from builder.host import make_host
from builder.pack.store import Store
from builder.plan import make_plan
from builder.plan.wheel_inputs import wheel_inputs
from builder.project.overlay import merged
from builder.project.recipe import Build, Recipe
from builder.project.stack import Stack, Torch
from builder.settings import Settings
from builder.workspace import Workspace
from tests.support import CHECKOUT, make_patch, publish_toolkit, visual_studio, write

PIN = {"name": "other", "version": "1.0", "sha256": "b" * 64}
SOURCE = {"name": "app", "version": "1.0", "sha256": "a" * 64}
OMITTED = [{"name": "part", "reason": "why"}]
LICENCE = [{"name": "zlib", "license": "Zlib"}]
PATCH = make_patch("src/app/f.py", "a\n", "b\n")

RECIPE_CHANGES_THE_WHEEL = {
    "name": "other",
    "version": "2.0",
    "revision": 2,
    "source": SOURCE | {"sha256": "c" * 64},
    "wheel": PIN,
    "dependencies": {"add": ["numpy"]},
    "omitted": OMITTED,
    "compiled_in": LICENCE,
    "build.abi": "per-python",
    "build.tag": "cp311-abi3-win_amd64",
    "build.requires": [PIN],
    "build.inputs": [PIN],
    "build.env": {"A": "1"},
    "build.binaries": ["app/_C.pyd"],
    "build.cuda": False,
    "build.min_architecture": "8.0",
    "build.permissive": "why",
    "build.calls_git": True,
    "build.override_gpu_flags": True,
    "build.torch_cpp": True,
    "build.torch_symbols": {"c10_cuda": ["?f@cuda@c10@@YAXXZ"]},
    "build.makes_symlinks": True,
    "build.cmake": [{"options": ["-DA=1"]}],
    "build.folder": "python",
    "build.installs": {"src/app": "app"},
    "build.from_wheel": ["app/tool.exe"],
    "build.omitted": OMITTED,
}
RECIPE_DOES_NOT = {
    "needs": ["other"],
    "extras": ["more"],
    "compatible_with": {"torch": ">=2"},
    "never_compiled": True,
    "fixes": {"CVE-2026-1": "fix.patch"},
    "replaces": ["0.9"],
    "not_ported": ["rocm/*"],
    "audit": {"posix_only": {"a.py": "why"}},
    "parity": {"python_path": ["tools"]},
    "verify": {"import_failures": {"a": "why"}},
    "bundle": {"commands": ["app"]},
    "selftest": [{"name": "case", "script": "case.py"}],
    "build.memory_per_job_gb": 9,
    "build.memory_per_job_gb_for": {"9.0": 12},
}
STACK_CHANGES_THE_WHEEL = {
    "cuda": "13.1",
    "toolkit": {"version": "13.0.9"},
    "tools": [PIN],
    "environment": {"wheels": [PIN]},
    "import_libraries": {"more": {"dll": "more.dll"}},
    "compiled_in": LICENCE,
    "licenses": [PIN],
    "torch.version": "2.14.1",
    "torch.libraries": ["torch/lib/torch_cuda.lib"],
}
STACK_DOES_NOT = {
    "pythons": ["3.11"],
    "msvc": ">=14.44",
    "msvc_component": "Microsoft.VisualStudio.Component.VC.14.44",
    "resolve_as_of": "2020-01-01",
    "packages": {"other": "1.0"},
    "optional_packages": {"other": "1.0"},
    "architectures": {"compiled": ["8.0"]},
    "runtime": {"min_driver": "999"},
    "needs": {"run": {"disk_gb": 99}},
    "linux_toolkit": [PIN],
    "linux_toolkit_conda": {"files": {}, "folders": {"a": "b"}},
    "bundle": {"leave_out": ["*.txt"]},
    "not_for_text": {"other": ["other"]},
    "torch.index": "https://example.invalid/whl",
    "torch.packages": ["torch", "other"],
    "torch.cuda_dlls": [],
}
SETTING_CHANGES_THE_WHEEL = {
    "arch": ["9.0"],
    "from_source": [],
    "revision": 2,
    "vendor": "acme",
    "sign_command": ["signtool", "{file}"],
}
SETTING_DOES_NOT = {
    "home": Path("elsewhere"),
    "out": Path("elsewhere"),
    "python": ["3.13"],  # the recipe has the stable ABI; test_each_python_has_its_wheel has not
    "force_arch": True,
    "jobs": 3,
    "keep_going": True,
    "shard": "1/2",
    "deadline": "1h",
    "compiler_cache": "cache",
    "cpu_torch": True,
    "index_url": "https://example.invalid/simple",
    "torch_index_url": "https://example.invalid/whl",
    "toolkit_url": "https://example.invalid/cuda",
    "conda_channel_url": "https://example.invalid/conda",
    "ca_bundle": Path("company.pem"),
    "wine": "wine64",
    "osv": "records.zip",
    "locks": Path("locks"),
    "public_url": "https://example.invalid/",
    "mirror": True,
    "allow_cpu_torch": True,
    "bundle_key": Path("site.key"),
    "bundle_spare_keys": ["RWQ" + "A" * 53],
    "text_only": True,
    "forbid_licenses": ["GPL"],
    "accept_components": ["app"],
    "lock": {"add": ["numpy"]},
}
# These say where other inputs are. The tests at the end change what is found there.
SETTING_LOCATES_INPUTS = {"project", "overlay", "cuda", "msvc", "msvc_package", "toolkit"}


def keys_of(model, **tables):
    """`format` is left out, since it has only one valid value."""
    nested = {f"{name}.{key}" for name, table in tables.items() for key in table.model_fields}
    return model.model_fields.keys() - {"format", *tables} | nested


def test_every_key_has_a_decision():
    assert keys_of(Recipe, build=Build) == {*RECIPE_CHANGES_THE_WHEEL, *RECIPE_DOES_NOT}
    assert keys_of(Stack, torch=Torch) == {*STACK_CHANGES_THE_WHEEL, *STACK_DOES_NOT}
    decided = {*SETTING_CHANGES_THE_WHEEL, *SETTING_DOES_NOT, *SETTING_LOCATES_INPUTS}
    assert keys_of(Settings) == decided


@pytest.fixture
def settings(isolated, project, tmp_path):
    """Of a project whose one package is compiled, and could be taken as a wheel too."""
    project.add("app", source=SOURCE, wheel=SOURCE, build={"abi": "stable"})
    msvc = visual_studio(tmp_path / "studio", "14.44.35207")
    return {"project": project.root, "cuda": "13.0", "msvc": msvc, "from_source": ["app"]}


def folder(settings, **changes):
    """Where the wheel is stored, inside the home folder."""
    chosen, report = Settings(**settings | changes), Reporter()
    plan = make_plan(chosen)
    work = Workspace(chosen, plan, report, Sources(chosen, report), make_host(chosen))
    signer = "key" if chosen.sign_command else ""  # test_signing.py tests the key itself
    return Store(work).folder(plan.targets[0], signer).relative_to(chosen.home)


def changed(model, key, value):
    table, _, inner = key.partition(".")
    change = {table: {inner: value} if inner else value}
    document = merged(model.model_dump(mode="json", exclude_defaults=True), change)
    result = type(model).model_validate(document)
    assert result != model, f"give {key} a value that it does not have already"
    return result


def test_recipe_keys(settings):
    plan = make_plan(Settings(**settings))
    (target,) = plan.targets

    def key_with(recipe):
        return fingerprint(wheel_inputs(plan, dataclasses.replace(target, recipe=recipe)))

    def counts(key, value):
        base = changed(target.recipe, "wheel", PIN) if key == "build.from_wheel" else target.recipe
        return key_with(changed(base, key, value)) != key_with(base)

    table = RECIPE_CHANGES_THE_WHEEL | RECIPE_DOES_NOT
    assert {key for key in table if counts(key, table[key])} == set(RECIPE_CHANGES_THE_WHEEL)


def test_stack_keys(settings):
    plan = make_plan(Settings(**settings))

    def key_with(stack):
        return fingerprint(wheel_inputs(dataclasses.replace(plan, stack=stack), plan.targets[0]))

    table, first = STACK_CHANGES_THE_WHEEL | STACK_DOES_NOT, key_with(plan.stack)
    counted = {key for key in table if key_with(changed(plan.stack, key, table[key])) != first}
    assert counted == set(STACK_CHANGES_THE_WHEEL)


def test_settings(settings):
    table, first = SETTING_CHANGES_THE_WHEEL | SETTING_DOES_NOT, folder(settings)
    counted = {key for key in table if folder(settings, **{key: table[key]}) != first}
    assert counted == set(SETTING_CHANGES_THE_WHEEL)


@pytest.mark.parametrize("from_source", [["app"], []], ids=["compiled", "repackaged"])
def test_patches_plain_files_and_the_overlay(settings, project, tmp_path, from_source):
    overlay, series = tmp_path / "overlay", project.root / "patches/app/1.0"
    overlay.mkdir()
    settings["from_source"] = from_source
    assert folder(settings, overlay=overlay) == folder(settings)
    seen = [folder(settings)]
    for change in (
        lambda: write(series / "0001-a.patch", PATCH),
        lambda: write(series / "0001-a.patch", PATCH.replace("+b", "+c")),
        lambda: (series / "0001-a.patch").rename(series / "0001-b.patch"),
        lambda: write(series / "files/src/app/new.py", "1"),
        lambda: write(series / "files/src/app/new.py", "2"),
        lambda: (series / "files/src/app/new.py").rename(series / "files/src/app/moved.py"),
        lambda: write(overlay / "patches/app/1.0/0001-b.patch", PATCH),
        lambda: write(overlay / "patches/app/0001-site.patch", PATCH),
        lambda: write(overlay / "recipes/app.toml", "dependencies.add = ['numpy']"),
        lambda: write(overlay / "recipes/app-1.0.toml", "build.installs = { 'src/app' = 'app' }"),
        lambda: write(overlay / "recipes/app-1.0.toml", "build.installs = { 'src/app' = 'new' }"),
    ):
        change()
        seen.append(folder(settings, overlay=overlay))
    assert len(set(seen)) == len(seen)


def test_the_build_environment_and_the_compilers(settings, project, tmp_path):
    interpreter = project.root / "recipes/python/3.11.toml"
    digest = next(iter(tomllib.loads(interpreter.read_text("utf-8"))["files"].values()))
    patches = project.root / "patches" / project.stack["environment"]["patches"]
    seen = [folder(settings)]
    for change in (
        lambda: write(interpreter, interpreter.read_text("utf-8").replace(digest, "d" * 64)),
        lambda: write(patches / "9999-more.patch", PATCH),
        lambda: write(next(settings["msvc"].rglob("cl.exe")), "updated in place"),
        lambda: visual_studio(settings["msvc"], "14.45.1", sdks=[]),
        lambda: visual_studio(settings["msvc"], sdks=["10.0.27000.0"]),
    ):
        change()
        seen.append(folder(settings))
    assert len(set(seen)) == len(seen)


def test_the_toolkit_of_a_stack_that_does_not_pin_it(settings, project, server):
    cu121 = tomllib.loads((CHECKOUT / "recipes/stacks/cu121.toml").read_text("utf-8"))
    components = cu121["toolkit"]["redistributables"] | {"components": ["cuda_nvcc"]}
    project.stack["toolkit"] |= {"parts": [], "redistributables": components}
    project.save_stack()
    version, seen = project.stack["toolkit"]["version"], set()
    for content in ("one", "two"):
        url = publish_toolkit(server, version, {"cuda_nvcc": {"bin/nvcc.exe": content}})
        seen.add(folder(settings, toolkit_url=url, home=Path(content).absolute()))
    assert len(seen) == 2


def test_the_host_that_the_wheel_records(settings, monkeypatch):
    first = folder(settings)
    monkeypatch.setattr(type(make_host(Settings())), "name", "Other")
    assert folder(settings) != first


def test_each_python_has_its_wheel(settings, project):
    project.add("app", source=SOURCE)
    assert folder(settings, python=["3.12"]) != folder(settings, python=["3.11"])


def test_another_winbuild_builds_again(settings, monkeypatch):
    before = folder(settings)
    monkeypatch.setattr("builder.plan.own_code_hash", lambda: "other code")
    assert folder(settings) != before
