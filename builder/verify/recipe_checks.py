"""Prepares what the recipes' checks need in the clean environment, and runs them there."""

from functools import cached_property, partial
from pathlib import Path

from pydantic import JsonValue

from builder.console.logs import Log
from builder.errors import WinbuildError
from builder.formats.manifest import SELFTEST, Manifest
from builder.host.inspection import inspect
from builder.on_pc.checks import Check, Machine, lacking, run_check
from builder.on_pc.facts import Gpu
from builder.project.expectations import verify_checks
from builder.project.recipe import Recipe
from builder.verify.imports import check_imports
from builder.verify.model import lay_out_files, lay_out_model
from builder.verify.sandbox import Sandbox
from builder.verify.stand_ins import make_stand_ins
from builder.verify.upstream_tests import lay_out_tests

Facts = dict[str, JsonValue]


class CheckFailed(WinbuildError):
    """A script failed. `facts` are those that it reported all the same."""

    def __init__(self, error: WinbuildError, facts: Facts) -> None:
        super().__init__(error.problem, error.advice)
        self.facts = facts


class RecipeChecks:
    def __init__(self, box: Sandbox, manifest: Manifest) -> None:
        self.box, self.manifest, self.work = box, manifest, box.work
        wheels = [wheel for wheel in manifest.wheels_for(box.python) if wheel.name != SELFTEST]
        self.recipes = {
            wheel.name: box.work.plan.project.recipe(wheel.name, wheel.version.partition("+")[0])
            for wheel in wheels
        }
        self.by_name = {
            check.name: check
            for w in wheels
            for check in verify_checks(self.recipes[w.name], self.recipes, w.build.architectures)
        }
        self._stand_ins: dict[str, str] | None = None

    @cached_property
    def gpu(self) -> Gpu | None:
        """Find the GPU that the installed torch can use."""
        if self.manifest.cpu_torch:
            return None
        gpus = inspect(self.work.host, self.box.venv.python, self.work.plan.stack).gpus
        return gpus[0] if gpus else None

    def imports(self, log: Log) -> Facts:
        expected = dict(self.work.plan.stack.runtime.import_failures)
        for name in self.manifest.locks[self.box.python].exclude:
            modules = self.work.plan.stack.not_for_text.get(name, ())
            expected |= {f"missing:{module}": f"The lock excludes {name}" for module in modules}
        env = dict(self._dlls(log))
        for recipe in self.recipes.values():
            expected |= recipe.verify.import_failures
            env |= recipe.verify.env
        return check_imports(self.box, self.manifest, expected, bool(self.gpu), env, log)

    def lacking(self, name: str) -> str | None:
        """Say what the check needs and this machine or this index does not have, if anything."""
        return lacking(self.by_name[name], self._machine(self.by_name[name]))

    def run(self, name: str, log: Log) -> Facts:
        """Run a check for which nothing is lacking. Raises CheckFailed unless it passes."""
        check, box, plan = self.by_name[name], self.box, self.work.plan
        cwd, sources = box.scratch(name), self.work.sources
        if owner := self._model_owner(check):
            lay_out_model(sources, owner, self._model_folder(owner), box.python)
        recipe = self.recipes[check.package]
        lay_out_files(sources, recipe, name, cwd, box.python)
        if check.upstream_tests:
            lay_out_tests(sources, plan.project, recipe, cwd, box.python, plan.stack)
        dlls = self._dlls(log) if check.stand_ins else {}
        start = partial(box.start, plan.project.script(check.script), cwd, dlls, log)
        outcome = run_check(check, self._machine(check), start)
        if outcome.status != "passed":
            raise CheckFailed(log.failure(outcome.reason, last=True), outcome.result)
        return outcome.result

    def _machine(self, check: Check) -> Machine:
        owner = self._model_owner(check)
        model = self.work.host.path(self._model_folder(owner)) if owner else None
        return Machine(self.recipes, self.gpu.architecture if self.gpu else None, model)

    def _model_owner(self, check: Check) -> Recipe | None:
        """Find the recipe that pins the check's model: its own, or one that it needs."""
        recipes = (self.recipes.get(name) for name in (check.package, *check.needs))
        return next((r for r in recipes if check.model and r and r.verify.model), None)

    def _model_folder(self, owner: Recipe) -> Path:
        return self.box.root / "models" / owner.name

    def _dlls(self, log: Log) -> dict[str, str]:
        if self._stand_ins is None:
            self._stand_ins = {} if self.gpu else make_stand_ins(self.box, self.manifest, log)
        return self._stand_ins
