import json
import re

import pytest

from builder.compile.build import job_count, memory_per_job
from builder.formats.patches import PlainFile
from builder.plan import make_plan
from builder.project import Project, builtin_root
from builder.settings import Settings
from tests.support import make_patch

SOURCE = {"name": "a", "version": "1.0", "sha256": "0" * 64}


def planned(winbuild, *arguments):
    code, output = winbuild("plan", "--json", *arguments)
    assert code == 0, output
    return json.loads(output)


def test_the_builtin_stack_plans_its_wheels_with_true_labels(winbuild):
    plan = planned(winbuild, "--python", "3.11", "--cuda", "13.0")
    assert [
        (w["name"], re.sub(r"wb\.\d+", "wb.N", w["version"]), w["origin"]) for w in plan["wheels"]
    ] == [
        ("triton", "3.8.0.post29+wb.N", "repackaged"),
        ("bitsandbytes", "0.51.0", "unchanged"),
        ("humming-kernels", "0.1.20+wb.N", "repackaged"),
        ("vllm-gguf-plugin", "0.0.5+cu130.torch2.14.wb.N", "compiled"),
        ("xformers", "0.0.35+cu130.torch2.14.wb.N", "compiled"),
        ("vllm-flash-attn", "2.8.3.post2+cu130.torch2.14.wb.N", "compiled"),
        ("flashinfer-python", "0.7.6.post1+cu130.torch2.14.wb.N", "compiled"),
        ("vllm", "0.36.0+cu130.torch2.14.wb.N", "compiled"),
    ]
    assert plan["torch"] == "2.14.0+cu130"
    assert plan["architectures"] == ["7.5", "8.6", "8.9+PTX", "12.0"]


@pytest.mark.parametrize("cuda", ["12.1", "cu121", "12.1.1", "12"])
def test_the_cu121_stack_builds_xformers_for_each_python(winbuild, cuda):
    plan = planned(winbuild, "vllm", "--cuda", cuda, "--python", "311", "--python", "312")
    assert (plan["torch"], plan["architectures"]) == ("2.5.1+cu121", ["8.6", "8.9"])
    compiled = [(w["version"].partition(".wb")[0], w["pythons"]) for w in plan["wheels"][-3:]]
    assert compiled == [
        ("0.0.28.post3+cu121.torch2.5", ["3.11"]),
        ("0.0.28.post3+cu121.torch2.5", ["3.12"]),
        ("0.7.3+cu121.torch2.5", ["3.10", "3.11", "3.12"]),
    ]


@pytest.mark.parametrize("cuda", ["12.1", "13.0"])
def test_from_source_says_what_is_unpinned_and_never_compiled(winbuild, cuda):
    wheels = planned(winbuild, "--cuda", cuda, "--from-source", "triton,bitsandbytes")["wheels"]
    assert wheels == planned(winbuild, "--cuda", cuda, "--from-source", "all")["wheels"]
    wheels = [w for w in wheels if w["name"] in ("triton", "bitsandbytes")]
    assert [(w["origin"], w["pinned"], w["never_compiled"]) for w in wheels] == [
        ("compiled", False, True),
        ("compiled", cuda == "12.1", True),
    ]
    assert "+msvc.wb." in wheels[0]["version"]
    assert not any(w["never_compiled"] for w in planned(winbuild, "--cuda", cuda)["wheels"][:2])
    output = winbuild("plan", "triton", "--cuda", cuda, "--from-source", "triton")[1]
    assert "never been compiled" in output
    assert f"run winbuild pin triton --cuda {cuda}" in output


def test_from_source_needs_a_source_unless_it_is_all(winbuild, project):
    project.add("a", wheel=SOURCE)
    arguments = ("plan", "--cuda", "13.0", "--project", project.root, "--from-source")
    assert winbuild(*arguments, "all")[0] == 0
    code, output = winbuild(*arguments, "a")
    assert (code, "has no [source]" in output) == (2, True)


@pytest.mark.parametrize("cuda", ["12.1", "13.0"])
def test_every_builtin_patch_explains_itself_and_every_check_exists(cuda):
    plan = make_plan(Settings(cuda=cuda, python=("all",)), ["all"])
    patches = [*plan.environment_patches, *(p for t in plan.targets for p in t.patches)]
    patches = [patch for patch in patches if not isinstance(patch, PlainFile)]
    assert patches
    for patch in patches:
        for field in ("Subject", "Symptom", "Cause", "Upstream"):
            assert f"\n{field}: " in patch.text, patch.path
    for check in (check for target in plan.targets for check in target.recipe.verify.checks):
        assert Project(builtin_root()).script(check.script).is_file()


def test_needs_are_added_with_their_reason(winbuild):
    wheels = planned(winbuild, "vllm", "--cuda", "13.0")["wheels"]
    assert {w["name"]: w["reason"] for w in wheels} == {
        "triton": "needed by vllm",
        "bitsandbytes": "needed by vllm",
        "flashinfer-python": "needed by vllm",
        "humming-kernels": "needed by vllm",
        "vllm-flash-attn": "needed by vllm",
        "vllm-gguf-plugin": "needed by vllm",
        "vllm": "asked for",
    }


def test_all_pythons_share_a_stable_wheel(winbuild):
    names = [w["name"] for w in planned(winbuild, "--cuda", "13.0", "--python", "all")["wheels"]]
    assert (names.count("vllm"), names.count("triton")) == (1, 4)


@pytest.mark.parametrize(("cuda", "python"), [("cu130", "312"), ("13", "cp312"), ("130", "3.12.4")])
def test_other_spellings(winbuild, cuda, python):
    plan = planned(winbuild, "--cuda", cuda, "--python", python, "--arch", "sm_86;8.6+ptx")
    assert (plan["stack"], plan["pythons"]) == ("cu130", ["3.12"])
    assert plan["architectures"] == ["8.6+PTX"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--cuda 11.8", "Supported: 12.1, 13.0"),
        ("", "Add --cuda 12.1 or 13.0"),
        ("--cuda 12.1 --python 3.13", "Supported: 3.10, 3.11, 3.12, or all"),
        ("--cuda 12.1 --arch 12.0", "12.0 needs --cuda 13.0"),
        ("--cuda 12.1 --from-source torch", "It has: triton"),
        ("--cuda 13.0 --python 3.9", "Supported: 3.11, 3.12"),
        ("--cuda 13.0 torch", "It has: triton"),
        ("--cuda 13.0 --arch 6.1", "Supported: 7.5"),
        ("--cuda 13.0 --arch 10.0", "--force-arch"),
        ("--cuda 13.0 --project nowhere", "no stack files"),
    ],
)
def test_bad_choices_list_what_is_supported(winbuild, arguments, message):
    code, output = winbuild("plan", *arguments.split())
    assert code == 2
    assert message in output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": {"name": "a", "version": "1.0"}}, "give sha256 with name and version"),
        ({"source": {"git": "https://host.invalid/a"}}, "give ref or commit"),
        ({"source": {"git": "https://host.invalid/a", "commit": "main"}}, "40 hexadecimal"),
        ({"source": {"git": "git@host.invalid:a", "ref": "main"}}, "starts with https://"),
        (
            {"source": SOURCE, "build": {"inputs": [{"url": "http://h.invalid/{v}.zip"}]}},
            "one entry",
        ),
        ({"source": SOURCE, "build": {"from_wheel": ["a"]}}, "needs a [wheel]"),
        ({"source": SOURCE | {"sha256": "abc"}}, "64 hexadecimal digits"),
        ({"source": {"sha256": "0" * 64}}, "give name and version, or url"),
        ({"source": SOURCE | {"url": "https://me:pw@host.invalid/a.zip"}}, "keep credentials out"),
        ({}, "either a [source]"),
        ({"source": SOURCE, "build": {"env": {"A": "{source.parent}"}}}, "is not one of"),
        ({"source": SOURCE, "build": {"inputs": [SOURCE | {"into": "../x"}]}}, "stay inside"),
        ({"source": SOURCE, "revison": 2}, "did you mean revision?"),
        ({"source": SOURCE, "format": 2}, "Upgrade winbuild"),
    ],
)
def test_bad_recipes_name_the_file_and_the_key(winbuild, project, keys, message):
    path = project.add("a", **keys)
    code, output = winbuild("plan", "--cuda", "13.0", "--project", project.root)
    assert code == 2
    assert str(path) in output
    assert message in output


def test_the_key_follows_what_shapes_the_wheel_and_nothing_else(project):
    def key(**settings):
        return make_plan(Settings(cuda="13.0", project=project.root, **settings)).targets[0].key

    build = {"abi": "stable"}
    project.add("a", source=SOURCE, build=build)
    first = key()
    assert key(jobs=3, cpu_torch=True, python=("3.13",)) == first
    project.add("a", source=SOURCE, build=build, verify={"import_failures": {"a.b": "optional"}})
    assert key() == first
    others = [key(arch=("8.6",)), key(revision=2)]
    patch = make_patch("f", "a\n", "b\n")
    project.patch("a", "0001-x.patch", patch)
    others.append(key())
    project.patch("a", "0001-x.patch", patch.replace("\n", "\r\n").encode("utf-16"))
    assert key() == others[-1]
    project.stack["tools"][0]["sha256"] = "1" * 64
    project.save_stack()
    assert len({first, *others, key()}) == 5


@pytest.mark.parametrize(("cores", "gb", "jobs"), [(2, 64, 2), (32, 17, 4), (8, 1, 1)])
def test_jobs_fit_cores_and_memory(cores, gb, jobs):
    assert job_count(cores, gb << 30, 4) == jobs


def test_an_architecture_with_larger_sources_asks_for_more_memory():
    build = make_plan(Settings(cuda="13.0"), ["vllm"]).targets[-1].recipe.build
    assert memory_per_job(build, ["8.6", "9.0+PTX"]) > memory_per_job(build, ["8.6"])
