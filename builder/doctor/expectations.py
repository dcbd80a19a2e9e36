"""What a stack and its recipes ask of a PC. The self-test carries this as JSON."""

from builder.formats.documents import Model
from builder.project import Project
from builder.project.stack import Needs, Stack


class ExpectedPackage(Model):
    name: str
    published_as: str  # the name of its publisher's wheel, which a user may have installed instead
    version: str
    binaries: tuple[str, ...]


class GpuNote(Model):
    architecture: str
    text: str


class Expectations(Model):
    """The self-test reads each JSON object as a namespace, so no field may be a dict."""

    stack: str
    cuda: str
    pythons: tuple[str, ...]
    torch_version: str
    torch_packages: tuple[str, ...]
    packages: tuple[ExpectedPackage, ...]
    driver_dll: str
    min_driver: str
    min_vc_runtime: str
    architectures: tuple[str, ...]
    gpu_notes: tuple[GpuNote, ...]
    needs: Needs


class Case(Model):
    name: str
    package: str  # it runs only if this is installed
    script: str  # inside the self-test's package
    needs_gpu: bool
    model: bool
    timeout_minutes: float


class SelfTestPlan(Model):
    expected: Expectations
    cpu_torch: bool
    cases: tuple[Case, ...]


def expectations_of(project: Project, stack: Stack) -> Expectations:
    releases = stack.all_packages.items()
    recipes = (project.recipe(*release).variant(stack.cuda, False) for release in releases)
    notes = stack.architectures.notes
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
        gpu_notes=tuple(GpuNote(architecture=key, text=text) for key, text in notes.items()),
        needs=stack.needs.run,
    )
