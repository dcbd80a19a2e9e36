"""What winbuild 0.2 stored still opens whole, and what its manual shows is still accepted.

Commit e4268d2 wrote or accepted everything in the folder `released_0_2`, which never changes.

site                An overlay from `init`, `patch edit` and `patch save`, over `released/project`.
bundle              The two lists of the bundle that was made from that overlay.
vllm-site           An overlay over the built-in recipes.
project             Its stacks, and a recipe with the keys that `released/project` lacks.
every-setting.toml  Each of its settings.
interface.json      Its commands and flags, the parts of `clean`, and the build workflow's inputs.
"""

import json
import shutil
import tomllib
import zipfile

import pytest
import yaml
from typer.main import get_command

from builder.cli import app
from builder.on_pc.bundle_files import slot
from builder.on_pc.integrity import check_bundle, described
from builder.project import Project
from builder.settings import load_settings
from tests.compatibility.test_stored_formats import RELEASED, assert_holds
from tests.support import CHECKOUT, sha256, tar_bytes, write
from tests.support.binaries import make_dll
from tests.support.small_index import OLD

STORED = RELEASED.with_name("released_0_2")
INTERFACE = json.loads((STORED / "interface.json").read_bytes())
LISTED = [line[66:] for line in (STORED / "bundle/SHA256SUMS").read_text("utf-8").splitlines()]
PACKAGE = "python/Lib/site-packages/app_windows"


def stored(name):
    return tomllib.loads((STORED / name).read_text("utf-8"))


@pytest.fixture
def built(winbuild, server, tmp_path, monkeypatch):
    """Build the stored overlay in a copy of its folder, and return the index."""
    for wheel in (*RELEASED.glob("registry/*.whl"), *STORED.glob("registry/*.whl")):
        server.publish(wheel.name, wheel.read_bytes(), OLD)
    project = shutil.copytree(RELEASED / "project", tmp_path / "project")
    name, python = "win-64/python-3.11.0-0.tar", tar_bytes({"python.exe": make_dll()})
    server.add(name, python)
    write(project / "recipes/python/3.11.toml", f'format = 1\nfiles."{name}" = "{sha256(python)}"')
    monkeypatch.setenv("WINBUILD_PROJECT", str(project))
    monkeypatch.setenv("WINBUILD_INDEX_URL", f"{server.url}/simple")
    monkeypatch.setenv("WINBUILD_TORCH_INDEX_URL", f"{server.url}/simple")
    monkeypatch.setenv("WINBUILD_CONDA_CHANNEL_URL", f"{server.url}/files")
    monkeypatch.chdir(shutil.copytree(STORED / "site", tmp_path / "site"))
    code, output = winbuild("build")
    assert code == 0, output
    return tmp_path / "site/dist/cu130"


def test_the_overlay_builds_with_its_patches_plain_files_recipes_and_settings(built):
    with zipfile.ZipFile(built / "files/app-1.0+wb.1.acme.2-py3-none-any.whl") as wheel:
        assert wheel.read("app_windows/__init__.py") == b"VERSION = 'patched'\nSITE = 'acme'\n"
        assert wheel.read("app_windows/added.py") == b"ADDED = True\n"
        assert wheel.read("app_windows/plain.py") == b"PLAIN = True\n"
        assert b"Requires-Dist: tool" in wheel.read("app-1.0+wb.1.acme.2.dist-info/METADATA")
    assert (built / "files/tool-1.0-py3-none-any.whl").is_file()
    assert "helper==1.0 " in (built / "locks/requirements.cp311.txt").read_text("utf-8")


def test_the_checks_inside_an_overlays_recipe_are_kept():
    project = Project(RELEASED / "project", overlay=STORED / "site/overlay")
    assert_holds(project.recipe("app", "1.0"), stored("site/overlay/recipes/app.toml"))
    assert project.script("checks/site.py") == STORED / "site/overlay/recipes/checks/site.py"


def test_an_overlay_still_changes_the_built_in_recipes_and_their_checks(winbuild):
    code, output = winbuild("plan", "all", "--config", STORED / "vllm-site/winbuild.toml")
    assert code == 0, output
    plain, changed = Project(CHECKOUT), Project(CHECKOUT, overlay=STORED / "vllm-site/overlay")
    versions = plain.stack("13.0").all_packages
    before, after = (each.recipe("vllm", versions["vllm"]).verify for each in (plain, changed))
    checks = {check.name: check for check in after.checks}
    assert checks.keys() == {"site", *(check.name for check in before.checks)}
    assert (checks["serve"].timeout_minutes, after.upstream_tests.cases) == (99, 3)
    assert after.env == before.env | {"SITE": "acme"}
    flashinfer = changed.recipe("flashinfer-python", versions["flashinfer-python"])
    assert_holds(flashinfer, stored("vllm-site/overlay/recipes/flashinfer-python.toml"))


@pytest.mark.parametrize("earlier", ["bundle", "bundle/SHA256SUMS"])
def test_an_update_is_made_from_the_stored_bundle(winbuild, built, earlier):
    write(built.parents[1] / "overlay/patches/app/files/app_windows/plain.py", "PLAIN = 2\n")
    assert winbuild("build")[0] == 0
    code, output = winbuild("bundle", "--update-from", STORED / earlier)
    assert code == 0, output
    (update,) = built.glob("bundles/*update*.zip")
    with zipfile.ZipFile(update) as archive:
        names = {name.rpartition("/")[2]: name for name in archive.namelist()}
        assert archive.read(names[slot(f"{PACKAGE}/plain.py")]) == b"PLAIN = 2\n"
        assert slot(f"{PACKAGE}/added.py") not in names
        assert set(LISTED) & set(names.values()) == {"winbuild-selftest.exe"}  # which must switch


def test_the_self_test_reads_the_stored_bundles_lists(tmp_path):
    bundle = shutil.copytree(STORED / "bundle", tmp_path / "bundle")
    write(bundle / PACKAGE / "added.py", "ADDED = True\n")
    write(bundle / PACKAGE / "plain.py", "changed")
    found = check_bundle(bundle)
    assert (found.checked, found.damaged) == (len(LISTED), [f"{PACKAGE}/plain.py"])
    present = {"bundle.json", f"{PACKAGE}/added.py", f"{PACKAGE}/plain.py"}
    assert set(found.missing) == set(LISTED) - present
    assert described(bundle, "name") == "app-1.0-wb.1.acme.2-cu130-cp311"


def test_every_command_has_its_flags_and_clean_has_its_parts(winbuild):
    for name, flags in INTERFACE["commands"].items():
        command = get_command(app)
        for word in name.split():
            command = command.commands[word]
        assert set(flags) <= {flag for each in command.params for flag in each.opts}, name
    assert winbuild("clean", *INTERFACE["clean"], "all")[0] == 0


def test_every_setting_is_taken_from_a_file_and_from_its_variable(isolated, monkeypatch):
    from_file = load_settings(STORED / "every-setting.toml")
    values = stored("every-setting.toml")
    assert from_file.model_fields_set >= values.keys()
    monkeypatch.delenv("WINBUILD_HOME")
    for key, value in values.items():
        if key != "format" and not isinstance(value, dict):
            with monkeypatch.context() as one:
                text = " ".join(value) if isinstance(value, list) else str(value)
                one.setenv(f"WINBUILD_{key.upper()}", text)
                assert load_settings().model_fields_set == {key}


def test_no_built_in_stack_drops_an_overlays_change_to_a_version_that_it_had():
    then, now = Project(STORED / "project"), Project(CHECKOUT)
    stacks = [now.stack(cuda) for cuda in now.stacks()]
    built = {release for stack in stacks for release in stack.all_packages.items()}
    for stack in stacks:
        for name, old in built & then.stack(stack.name).all_packages.items():
            recipe = now.recipe(name, stack.all_packages[name])
            assert old in (recipe.version, *recipe.replaces), f"{stack.name}: {name} {old}"


def test_every_key_of_a_recipe_and_a_stack_opens_whole():
    project = Project(STORED / "project")
    recipe = project.recipe("later", "1.0")
    assert_holds(recipe, stored("project/recipes/later-1.0.toml"))
    assert_holds(project.times(recipe), stored("project/recipes/times/later-1.0.toml"))
    for name in ("cu121", "cu130"):
        assert_holds(project.stack(name), stored(f"project/recipes/stacks/{name}.toml"))


def test_the_build_workflow_takes_its_inputs_and_secrets():
    document = yaml.safe_load((CHECKOUT / ".github/workflows/build.yml").read_text("utf-8"))
    declared = document[True]["workflow_call"]  # YAML reads `on` as true
    for kind, names in INTERFACE["workflow"].items():
        assert set(names) <= declared[kind].keys()
