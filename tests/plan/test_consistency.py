import pytest

from builder.plan import make_plan
from builder.settings import Settings

SOURCE = {"name": "a", "version": "1.0", "sha256": "0" * 64}


@pytest.fixture
def plan(winbuild, project):
    return lambda: winbuild("plan", "--cuda", "13.0", "--project", project.root)


def test_torch_must_change_everywhere(plan, project):
    project.stack["torch"]["version"] = "2.14.1"
    project.add("a", source=SOURCE)
    code, output = plan()
    assert code == 2
    assert "cu130.toml: [torch] has version 2.14.1, but [[environment.wheels]] has" in output
    assert "[[compiled_in]] has torch 2.14.0" in output
    for pin in (*project.stack["environment"]["wheels"], *project.stack["compiled_in"]):
        if pin["name"] in ("torch", "torch-headers"):
            pin["version"] = "2.14.1"
    project.save_stack()
    assert plan()[0] == 0


def test_the_toolkit_must_be_the_stacks_cuda(plan, project):
    project.stack["toolkit"]["version"] = "13.1.0"
    project.add("a", source=SOURCE)
    code, output = plan()
    assert (code, "[toolkit] has version 13.1.0" in output) == (2, True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"compatible_with": {"torch": "==2.14.0", "b": "==3.8.*"}}, None),
        ({"compatible_with": {"torch": "==2.15.0"}}, "torch.version in cu130.toml is 2.14.0"),
        ({"compatible_with": {"b": ">=3.9"}}, "wants b>=3.9, but packages.b in cu130.toml is"),
        ({"dependencies": {"add": ["B<3"]}}, "dependencies.add wants b<3"),
    ],
)
def test_a_recipe_must_accept_the_stacks_versions(plan, project, keys, message):
    project.add("b", "3.8.0.post1", wheel=SOURCE)
    recipe = project.add("a", source=SOURCE, **keys)
    code, output = plan()
    assert code == (2 if message else 0)
    assert not message or (message in output and str(recipe) in output)


def test_built_in_inputs_from_a_linux_wheel_say_so(isolated):
    """Otherwise they are found only if the audit has already downloaded that wheel."""
    recipes = [target.recipe for target in make_plan(Settings(cuda="13.0"), ["all"]).targets]
    inputs = [
        part
        for recipe in recipes
        for part in recipe.build.inputs
        if recipe.audit.upstream and part.sha256 == recipe.audit.upstream.sha256
    ]
    assert {part.linux_wheel for part in inputs} == {True}
