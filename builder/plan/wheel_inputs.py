"""What a wheel is made from. A stored wheel is used again for as long as none of this changes.

A key of a recipe or a stack counts unless it is listed here, so a forgotten one costs a repack and
never gives an outdated wheel. tests/pack/test_stored_wheel_key.py goes through every key.
"""

from typing import TYPE_CHECKING, Any

from builder.plan.architectures import supported_by

if TYPE_CHECKING:
    from builder.plan import Plan, Target

_RECIPE_KEYS_IGNORED: dict[str, Any] = {
    # For locking and for commands that start from a finished wheel:
    **dict.fromkeys(("needs", "extras", "audit", "parity", "verify", "bundle", "selftest"), True),
    # For warnings and refusals:
    **dict.fromkeys(("compatible_with", "never_compiled", "not_ported", "fixes", "replaces"), True),
    "build": {"memory_per_job_gb", "memory_per_job_gb_for"},
}
_STACK_KEYS_IGNORED: dict[str, Any] = {
    # These offer choices, and what was chosen counts:
    **dict.fromkeys(("pythons", "architectures", "msvc", "msvc_component"), True),
    **dict.fromkeys(("packages", "optional_packages"), True),
    # For locking and for other commands:
    **dict.fromkeys(("resolve_as_of", "runtime", "needs", "bundle", "not_for_text"), True),
    **dict.fromkeys(("linux_toolkit", "linux_toolkit_conda"), True),
    "torch": {"index", "packages", "cuda_dlls"},
}


def wheel_inputs(plan: "Plan", target: "Target") -> list[object]:
    """List what the wheel is made from. The store adds this machine's compilers and the signer."""
    recipe, python = target.recipe, target.python
    inputs: list[object] = [
        recipe.model_dump(exclude=_RECIPE_KEYS_IGNORED),
        target.version,  # which holds the `vendor` and `revision` settings
        recipe.pin.digest(python) if recipe.pin.is_pinned else None,
        # The wheel records each patch's name. Plain files and the overlay's patches are among them.
        [(patch.name, patch.sha256, dict(patch.installs)) for patch in target.patches],
    ]
    if target.origin == "compiled":
        inputs += [
            plan.stack.model_dump(mode="json", exclude=_STACK_KEYS_IGNORED),
            [patch.sha256 for patch in plan.environment_patches],
            supported_by(recipe, plan.architectures),
            python,
            plan.project.interpreter(python).files,
        ]
    return inputs
