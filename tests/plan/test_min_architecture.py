"""A package that serves only newer GPUs, as FlashAttention does in the built-in stack."""

import pytest

from builder.errors import InputError
from builder.plan import make_plan
from builder.settings import Settings

PACKAGE = "vllm-flash-attn"


def plan_for(arch, *packages):
    return make_plan(Settings(cuda="13.0", arch=arch), packages)


def test_it_is_compiled_only_for_its_own_architectures(isolated):
    plan = plan_for("7.5,8.6,12.0+PTX", "vllm")
    assert plan.architectures_of(plan.target_of(PACKAGE)) == ("8.6", "12.0+PTX")
    assert plan.architectures_of(plan.target_of("vllm")) == ("7.5", "8.6", "12.0+PTX")
    assert f"{PACKAGE}~=2.8.3" in plan.target_of("vllm").recipe.dependencies.add
    assert plan.target_of(PACKAGE).key == plan_for("8.6,12.0+PTX").target_of(PACKAGE).key


@pytest.mark.parametrize("packages", [(), ("vllm",)])
def test_a_build_for_older_gpus_neither_makes_nor_requires_it(isolated, packages):
    plan = plan_for("7.5", *packages)
    vllm = plan.target_of("vllm").recipe
    assert PACKAGE not in [target.recipe.name for target in plan.targets]
    assert PACKAGE not in " ".join((*vllm.needs, *vllm.dependencies.add))
    assert "tornado>=6.1" in vllm.dependencies.add


def test_naming_it_for_older_gpus_is_refused(isolated):
    with pytest.raises(InputError, match=r"needs GPU architecture 8\.0 or newer.* is for 7\.5"):
        plan_for("7.5", PACKAGE)


def test_the_plan_says_what_it_does_with_the_package(winbuild):
    assert "only for the GPUs 8.6, 8.9+PTX, 12.0" in winbuild("plan", "--cuda", "13.0")[1]
    assert f"{PACKAGE} is left out" in winbuild("plan", "--cuda", "13.0", "--arch", "turing")[1]
