"""Estimates how long a package takes to compile, from the times recorded beside its recipe."""

from builder.plan import Plan, Target


def compile_seconds(plan: Plan, target: Target, jobs: int) -> float | None:
    """For a first build, on cores like those that recorded the times. None without such times.

    More architectures than were recorded take longer in proportion, and fewer count as the same.
    So the estimate is on the high side: some sources serve several architectures with one code.
    """
    times = plan.project.times(target.recipe)
    seconds = times.seconds.values()
    if target.origin != "compiled" or not seconds:
        return None
    factor = max(1, len(plan.architectures_of(target)) / times.architectures)
    return factor * max(sum(seconds) / jobs, *seconds)
