"""Sharing out and ordering objects, the timeline, the deadline, and what GitHub is told."""

import itertools
import random
import subprocess

import pytest
from filelock import FileLock

from builder.console import github
from builder.console.forecast import seconds_left
from builder.console.report import Span
from builder.console.timeline import lanes, timeline_page
from builder.host.payloads.schedule_ninja import longest_first, share_out
from builder.settings import load_settings
from tests.support import CHECKOUT, WINBUILD, clean_environment, make_wheel, run, sha256
from tests.support.services import program


@pytest.mark.parametrize("seed", range(10))
def test_shards_are_disjoint_whole_balanced_and_the_same_in_any_order(seed):
    chance = random.Random(seed)
    seconds = {f"{n}.obj": chance.choice([5, 5, 20, 300]) for n in range(chance.randrange(1, 99))}
    count = chance.randrange(1, 12)
    shares = share_out(seconds, count)
    assert sorted(itertools.chain(*shares)) == sorted(seconds)
    loads = [sum(seconds[name] for name in share) for share in shares]
    assert max(loads) - min(loads) <= max(seconds.values())
    assert share_out(dict(chance.sample(list(seconds.items()), len(seconds))), count) == shares


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_objects_change_places_with_their_variables_and_nothing_else_moves(newline):
    short = "build A$:\\a$ b.obj: cc a.cu $\n    | a.h\n  FLAGS = -a\n"
    long = "build dir/Z.obj | z.d: cc z.cu\n  FLAGS = -z $\n -y\n"
    layout = "rule cc\n  command = cc\n{}\nbuild x.dll: link a.obj\n{}default x.dll\n"
    before, after = (
        layout.format(*order).replace("\n", newline).encode()
        for order in ((short, long), (long, short))
    )
    assert longest_first(before, {"a:/a b.obj": 1, "dir/z.obj": 2}) == after
    assert longest_first(before, {"a:/a b.obj": 3, "dir/z.obj": 2}) == before


@pytest.mark.parametrize(
    "takes",
    [lambda seconds: seconds / 3, lambda seconds: seconds * 2, lambda seconds: 12],
    ids=["faster", "slower", "cached"],
)
def test_the_time_left_holds_though_the_longest_objects_come_first(takes):
    expected = {f"{n}.cu": seconds for n, seconds in enumerate([1100, 900, 300, 250] + [80] * 36)}
    cores, ends = [0.0, 0.0], {}
    for name, seconds in expected.items():
        cores.sort()
        ends[name] = cores[0] = cores[0] + takes(seconds)
    whole = max(cores)
    assert seconds_left(expected, {}, 2, 5) is None
    for now in sorted(ends.values())[:-4]:
        took = {name: takes(expected[name]) for name in ends if ends[name] <= now}
        assert seconds_left(expected, took, 2, now) == pytest.approx(whole - now, abs=whole / 20)
    assert seconds_left(expected, took, 2, whole * 2) is None


@pytest.mark.parametrize("first_take", [1, 100], ids=["resumed", "another architecture"])
def test_the_time_left_recovers_from_first_objects_that_were_quicker_than_the_rest(first_take):
    expected = {f"{n}.cu": seconds for n, seconds in enumerate([300] * 8 + [60] * 48)}
    took = {f"{n}.cu": seconds for n, seconds in enumerate([first_take] * 8 + [60] * 8)}
    assert seconds_left(expected, took, 2, sum(took.values()) / 2) == 40 * 60 / 2


def test_the_timeline_has_a_lane_for_each_job_and_keeps_names_as_text():
    spans = [Span("<b>.cu", 0, 10, "object"), Span("b", 0, 4, "object"), Span("c", 4, 5, "other")]
    assert [[span.title for span in lane] for lane in lanes(spans)] == [["<b>.cu"], ["b", "c"]]
    page = timeline_page("x", spans)
    assert "2 jobs were busy for 75%" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("typed", "seconds"), [("5h30m", 19800), ("5H 30", 19800), ("90s", 90), ("45", 2700), (3, 180)]
)
def test_a_deadline_is_read_as_people_write_it(isolated, typed, seconds):
    assert load_settings(deadline=typed).deadline.total_seconds() == seconds


@pytest.mark.parametrize(
    ("flag", "value", "mend"),
    [
        ("--shard", "0/4", "1/8 to 8/8"),
        ("--shard", "5/4", "1/8 to 8/8"),
        ("--shard", "2", "1/8 to 8/8"),
        ("--deadline", "soon", "5h30m"),
        ("--deadline", "0", "5h30m"),
        ("--compiler-cache", "ftp://u:hunter2@x/y", "s3://bucket"),
    ],
)
def test_a_bad_value_is_refused_with_an_example(winbuild, flag, value, mend):
    code, output = winbuild("build", "--cuda", "13.0", flag, value)
    assert (code, flag in output, mend in output, "hunter2" in output) == (2, True, True, False)


def test_the_deadline_stops_a_build_that_is_waiting(project, server, tmp_path):
    name, data = make_wheel("app", "1.0")
    project.add("app", wheel={"url": server.add(name, data), "sha256": sha256(data)})
    env = clean_environment(WINBUILD_HOME=tmp_path, WINBUILD_PROJECT=project.root)
    with FileLock(tmp_path / ".winbuild-lock"):
        command = [*WINBUILD, "build", "--cuda", "13.0", "--deadline", "2s"]
        code, output = run(command, env=env, cwd=tmp_path)
    assert (code, "deadline of 2 s has passed" in output) == (75, True)


def test_github_takes_no_text_for_a_command_or_for_markup(monkeypatch, tmp_path):
    text = github.as_text("::add-mask::a\n  ::error::b\r::c ##[error]d std::vector")
    assert not any(line.strip().startswith("::") or "##[" in line for line in text.splitlines())
    assert text.endswith("std::vector")
    assert github.command("error", "50%\n::x https://u:p@h/") == "::error::50%25%0A::x https://h/"
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    github.summarise("T", ["A"], [["x|y\n<b>"]])
    assert "| x&#124;y&#10;&#60;b&#62; |" in (tmp_path / "summary").read_text()


@pytest.mark.linux
def test_the_workflows_pass_actionlint():
    workflows = sorted(CHECKOUT.glob(".github/workflows/*.yml"))
    assert len(workflows) == 5
    assert subprocess.run([program("actionlint"), *workflows], cwd=CHECKOUT).returncode == 0
