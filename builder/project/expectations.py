"""Describes a stack and its recipes for the code that runs on a user's PC."""

from collections.abc import Iterator, Mapping, Sequence

from builder.on_pc.architectures import capability_of
from builder.on_pc.checks import Check
from builder.on_pc.expectations import Expectations, ExpectedPackage, Needs
from builder.project import Project
from builder.project.recipe import Recipe
from builder.project.stack import Stack


def verify_checks(
    recipe: Recipe, recipes: Mapping[str, Recipe], architectures: Sequence[str]
) -> Iterator[Check]:
    """Give a recipe's [[verify.checks]], for its wheel that is built for `architectures`.

    `recipes` are those of the installed packages, by name.
    """
    for check in recipe.verify.checks:
        used = (recipe, *(recipes[name] for name in check.needs if name in recipes))
        yield Check(
            **check.model_dump(exclude={"name", "files"}),
            name=f"{recipe.name}-{check.name}",
            package=recipe.name,
            env=recipe.verify.env,
            min_architecture=max((each.build.min_architecture for each in used), key=capability_of),
            architectures=architectures,
        )


def selftest_checks(recipe: Recipe) -> Iterator[Check]:
    """Give a recipe's [[selftest]] cases. They are published, so they get none of verify.env."""
    for case in recipe.selftest:
        yield Check(
            **case.model_dump(exclude={"name"}),
            name=f"{recipe.name}-{case.name}",
            package=recipe.name,
            model_is_argument=case.model,
            min_architecture=recipe.build.min_architecture,
        )


def expectations_of(project: Project, stack: Stack) -> Expectations:
    """Gather what doctor and the self-test compare a PC with."""
    releases = stack.all_packages.items()
    recipes = (project.recipe(*release).variant(stack.cuda, False) for release in releases)
    return Expectations(
        stack=stack.name,
        cuda=stack.cuda,
        pythons=stack.pythons,
        torch_version=stack.torch.version,
        torch_packages=stack.torch.packages,
        packages=tuple(
            ExpectedPackage(
                name=recipe.name,
                published_as=(recipe.wheel and recipe.wheel.name) or recipe.name,
                version=recipe.version,
                binaries=recipe.build.binaries,
            )
            for recipe in recipes
        ),
        driver_dll=stack.runtime.driver_dll,
        min_driver=stack.runtime.min_driver,
        min_vc_runtime=stack.runtime.min_vc_runtime,
        architectures=stack.architectures.supported,
        gpu_notes=stack.architectures.notes,
        needs=Needs(**stack.needs.run.model_dump()),
    )
