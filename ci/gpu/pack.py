"""Packs a kit that runs a build's Windows extensions on a Linux machine with a GPU.

Run it after winbuild build, with the same home and output folders. No file of the kit is larger
than 50 MB. It holds DLLs of Microsoft's C runtime, so do not publish it.

Example: ci/python -m ci.gpu.pack vllm xformers --kit build/kit --baseline 9.0
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from builder import on_pc
from builder.cli import run_reporting
from builder.console.logs import Log
from builder.console.report import Reporter
from builder.errors import InputError, WinbuildError
from builder.files import remove, write_file
from builder.formats.fatbin import fatbins
from builder.formats.manifest import Wheel, read_manifest
from builder.on_pc.architectures import capability_of
from builder.on_pc.checks import Check
from builder.patch.layers import Layer
from builder.patch.tree import unpack_tree
from builder.plan import Target, make_plan
from builder.project.expectations import selftest_checks, verify_checks
from builder.project.recipe import Recipe
from builder.settings import load_settings
from builder.toolchain.compilers import Compilers, set_up_compilers
from builder.toolchain.venv import Venv
from builder.verify.model import lay_out_files, lay_out_model
from builder.verify.upstream_tests import lay_out_tests
from builder.workspace import Workspace, open_workspace
from ci.gpu import tma
from ci.gpu.baseline import write_baseline
from ci.gpu.link import Linker
from ci.gpu.objects import binary_of, folders_read, objects_of
from ci.gpu.parts import write_parts
from ci.gpu.upstream import add_upstream

_ARCHITECTURES = ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0")
_SHARED = "checks/gpu"
_BRIDGE_COST = Check("bridge-cost", "vllm", "bridge/own_cost.py", 60, needs_gpu=True)


def checks_of(
    recipe: Recipe, recipes: Mapping[str, Recipe], architectures: Sequence[str]
) -> list[Check]:
    """List the checks and self-test cases that need a GPU, and no package but `recipes`."""
    checks = verify_checks(recipe, recipes, architectures)
    return [
        *(check for check in checks if check.needs_gpu and recipes.keys() >= set(check.needs)),
        *(
            replace(case, name=case.name.replace(recipe.name, f"{recipe.name}-selftest", 1))
            for case in selftest_checks(recipe)
            if case.needs_gpu or case.model
        ),
    ]


@dataclass
class Kit:
    """Each folder of `staging` becomes an archive. The runner unpacks them all into one folder."""

    compilers: Compilers
    staging: Path
    log: Log
    recipes: dict[str, Recipe]  # of the packages in the kit
    extensions: dict[Path, list[Path]] = field(default_factory=dict)  # the objects of each
    checks: list[Check] = field(default_factory=list)
    ffi_headers: Path | None = None

    def add_package(
        self, target: Target, wheel: Path, architectures: Sequence[str], baseline: str | None
    ) -> None:
        work, recipe = self.compilers.work, target.recipe
        assert recipe.verify.upstream_tests
        root, installed = work.trees / target.label, self.staging / recipe.name / "windows"
        unpack_tree(installed, [Layer(wheel)])
        globs = recipe.verify.upstream_tests.ffi_libraries
        libraries = sorted(path for glob in globs for path in installed.glob(glob))
        modules = [
            *recipe.verify.upstream_tests.extensions,
            *(path.relative_to(installed).as_posix() for path in libraries),
        ]
        units = {module: objects_of(self.compilers, root, module, self.log) for module in modules}
        # Those that register no operator, such as an allocator, have no Linux baseline.
        pyds = (path.relative_to(installed).with_suffix("") for path in installed.rglob("*.pyd"))
        others = {
            module: objects_of(self.compilers, root, module, self.log)
            for module in sorted({".".join(path.parts) for path in pyds} - units.keys())
        }
        for module, objects in (units | others).items():
            name = binary_of(module)
            _check_objects([unit.path for unit in objects], installed / name)
            self.extensions[self.binaries / name] = [unit.path for unit in objects]
        for binary in [*installed.rglob("*.pyd"), *libraries]:
            binary.unlink()
        folders = folders_read(self.compilers, root, self.log) if libraries else None
        if folders:
            self.ffi_headers = _ffi_headers(folders)
        tests = self.staging / recipe.name / "tests" / recipe.name
        lay_out_tests(
            work.sources, work.plan.project, recipe, tests, target.python, work.plan.stack
        )
        checks = checks_of(recipe, self.recipes, architectures)
        model = self.staging / "model/model"  # every check gets the first that a recipe pins
        if recipe.verify.model and any(check.model for check in checks) and not model.exists():
            lay_out_model(work.sources, recipe, model, target.python)
        for check in checks:
            folder = self.staging / "files/files" / check.name
            lay_out_files(work.sources, recipe, check.name, folder, target.python)
        if baseline:
            folder = self.staging / f"{recipe.name}-baseline/baseline" / recipe.name
            write_baseline(root, units, capability_of(baseline), folder, folders)
        self.checks += map(self._with_script, checks)

    def _with_script(self, check: Check) -> Check:
        """Copy a check's script, its neighbours and their data, and give the check its new path."""
        project = self.compilers.work.plan.project
        script = project.script(check.script)
        for folder in (project.root / "recipes" / _SHARED, script.parent):
            for path in (*folder.glob("*.py"), *folder.glob("data/*")):
                copy = self.staging / "bridge/checks" / path.relative_to(folder.parent)
                write_file(copy, path.read_bytes())
        return replace(check, script=f"checks/{script.parent.name}/{script.name}")

    @property
    def binaries(self) -> Path:
        return self.staging / "binaries/windows"

    def link(self, target: Target, scratch: Path) -> None:
        work = self.compilers.work
        headers = Venv(work.trees / target.label / "env").site_packages / "torch/include"
        bridge = self.staging / "bridge"
        linker = Linker(self.compilers, scratch, self.log)
        linker.link(self.extensions, bridge / "bridge", headers, self.ffi_headers)


def _ffi_headers(folders: set[Path]) -> Path:
    """Find the include folder of the tvm-ffi that a build used, from the folders that it read."""
    for folder in folders:
        if folder.match("tvm/ffi"):
            return folder.parents[1]
    raise InputError(
        "the build read no header of tvm-ffi from its source tree",
        "Correct verify.upstream_tests.ffi_libraries, or add tvm-ffi to [[build.inputs]].",
    )


def _check_objects(objects: Sequence[Path], binary: Path) -> None:
    def gpu_code(*files: Path) -> set[str]:
        return {fatbin.sha256 for file in files for fatbin in fatbins(file.read_bytes())}

    # The wheel's binary may also hold GPU code of NVIDIA's static libraries.
    if not all(map(Path.is_file, objects)) or not gpu_code(*objects) <= gpu_code(binary):
        raise WinbuildError(
            f"the objects in the home folder are not those of the wheel's {binary.name}",
            "Run winbuild build again, then pack with the same home and output folders.",
        )


def _requirements(wheels: Sequence[Wheel]) -> str:
    """List what the wheels need on Linux, whose torch brings its own Triton."""
    texts = (text for wheel in wheels for text in wheel.requires)
    needed = {Requirement(text) for text in (*texts, "ninja")}
    wanted = (r for r in needed if r.name not in ("triton", *(wheel.name for wheel in wheels)))
    return "".join(sorted(f"{r}\n" for r in wanted if "extra" not in str(r.marker)))


def with_required(names: Iterable[str], needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Add to `names` each package of `needs` that they need, since their tests call it too."""
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        chosen += [other for other in needs.get(name, ()) if other in needs and other not in chosen]
    return chosen


def _built_wheels(
    work: Workspace, names: Sequence[str], more_indexes: Sequence[Path]
) -> list[tuple[Target, Wheel, Path]]:
    """Find each package's wheel and its file. A later index overrides an earlier one."""
    built = {
        (wheel.name, wheel.version.partition("+")[0]): (wheel, folder / "files" / wheel.filename)
        for folder in (work.dist, *(out / work.dist.name for out in more_indexes))
        if (manifest := read_manifest(folder))
        for wheel in manifest.wheels
    }
    testable = {t.recipe.name: t for t in work.plan.targets if t.recipe.verify.upstream_tests}
    needs = {
        name: wheel.needs
        for (name, version), (wheel, _) in built.items()
        if name in testable and version == testable[name].recipe.version
    }
    found = []
    for name in with_required(names or testable, needs):
        if name not in testable:
            raise InputError(f"the recipe of {name} has no [verify.upstream_tests]")
        if (entry := built.get((name, testable[name].recipe.version))) is None:
            raise InputError(
                f"{work.dist}: no wheel of {name} {testable[name].recipe.version}",
                f"Run winbuild build {name}, or pass --out.",
            )
        found.append((testable[name], *entry))
    if not found:
        raise InputError(f"no recipe of CUDA {work.plan.stack.cuda} has [verify.upstream_tests]")
    return found


def copy_runner(kit: Path) -> None:
    """Put the runner into a kit, with the part of winbuild that runs and judges a check."""
    folders = {
        "runner": Path(__file__).with_name("runner"),
        "builder/on_pc": Path(on_pc.__path__[0]),
    }
    for name, source in folders.items():
        remove(kit / name)
        shutil.copytree(source, kit / name, ignore=shutil.ignore_patterns("__pycache__"))
    write_file(kit / "builder/__init__.py", "")


def pack(work: Workspace, args: argparse.Namespace) -> None:
    built, out = _built_wheels(work, args.packages, args.out[1:]), args.kit.absolute()
    if out.is_dir() and any(out.iterdir()) and not (out / "runner/__main__.py").is_file():
        raise InputError(f"{out}: not empty, and not a kit", "Name a new folder with --kit.")
    copy_runner(out)
    compilers = set_up_compilers(work)
    with tempfile.TemporaryDirectory(dir=out) as name, work.log("gpu-kit") as log:
        recipes = {wheel.name: target.recipe for target, wheel, _ in built}
        kit, scratch = Kit(compilers, Path(name, "staging"), log, recipes), Path(name, "scratch")
        for target, wheel, path in built:
            with work.report.step(f"{wheel.name}: gather the wheel, its objects and its tests"):
                kit.add_package(target, path, wheel.build.architectures, args.baseline)
            if args.upstream and (pin := target.recipe.audit.upstream):
                with work.report.step(f"{wheel.name}: add upstream's Linux wheel"):
                    folder = kit.staging / "upstream/upstream"
                    linux_wheel = work.sources.file(pin, target.python)
                    add_upstream(linux_wheel, capability_of(args.upstream), folder)
        if args.tma:
            with work.report.step("compile the TMA kernels for 9.0"):
                for module, objects in tma.compile_objects(compilers, log).items():
                    kit.extensions[kit.binaries / f"tma/{module}.pyd"] = objects
                kit.checks += tma.add_checks(kit.staging)
        with work.report.step("link against the bridge"):
            kit.link(built[0][0], scratch)
        if _BRIDGE_COST.package in recipes:
            kit.checks.append(_BRIDGE_COST)
        if args.site_packages:
            shutil.copytree(args.site_packages, kit.staging / "site-packages/site-packages")
        if args.upstream_packages:
            shutil.copytree(args.upstream_packages, kit.staging / "upstream-packages/upstream")
        with work.report.step("compress"):
            folders = sorted(kit.staging.iterdir())
            archives = {folder.name: write_parts(folder, out, folder.name) for folder in folders}
    wheels = [wheel for _, wheel, _ in built]
    contents = {
        "wheels": {wheel.filename: wheel.sha256 for wheel in wheels},
        "archives": archives,
        "packages": list(recipes),
        "checks": [asdict(check) for check in kit.checks],
    }
    write_file(out / "kit.json", json.dumps(contents, indent=1))
    write_file(out / "requirements.txt", _requirements(wheels))
    print(f"Copy {out} to a Linux machine with a GPU and CUDA torch. In it, run: python3 -m runner")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "packages",
        nargs="*",
        help="with those that they require; default: all whose recipes name upstream tests",
    )
    parser.add_argument("--kit", type=Path, required=True, help="the folder to write")
    parser.add_argument("--cuda", default="13.0", help="as for winbuild build")
    parser.add_argument(
        "--out",
        type=Path,
        action="append",
        default=[],
        help="as for winbuild build; repeat it if the wheels are in several indexes",
    )
    parser.add_argument(
        "--baseline",
        metavar="ARCH",
        choices=_ARCHITECTURES,
        help="add the source, to compile Linux binaries for this GPU there and compare with them",
    )
    parser.add_argument(
        "--upstream",
        metavar="ARCH",
        choices=_ARCHITECTURES,
        help="add upstream's Linux wheels, with the code for this GPU, and compare speed with them",
    )
    parser.add_argument(
        "--upstream-packages",
        type=Path,
        metavar="DIR",
        help="add Linux packages for those wheels alone, such as upstream's flashinfer-python",
    )
    parser.add_argument("--tma", action="store_true", help="add some of vLLM's kernels for 9.0")
    parser.add_argument(
        "--site-packages",
        type=Path,
        metavar="DIR",
        help="add Linux packages (pip install --target DIR), for a machine without a network",
    )
    args = parser.parse_args()
    folders = {"--site-packages": args.site_packages, "--upstream-packages": args.upstream_packages}
    for flag, folder in folders.items():
        if folder and not folder.is_dir():
            raise InputError(f"{folder}: no such folder", f"Correct {flag}.")
    if args.upstream_packages and not args.upstream:
        raise InputError("--upstream-packages needs --upstream", "Add it, with your GPU.")
    settings = load_settings(cuda=args.cuda, out=args.out[0] if args.out else None)
    with open_workspace(settings, make_plan(settings, args.packages), Reporter()) as work:
        pack(work, args)


if __name__ == "__main__":
    run_reporting(main)
