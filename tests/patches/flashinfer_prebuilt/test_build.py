"""The build backend: the module set, the GPU code, ninja's file and the wheel."""

import json
import zipfile

import pytest
from prebuilt import backend, compiler, packing, sources
from prebuilt.compiler import GpuCode
from prebuilt.module_set import Attention, ModuleSetError, Sampling, read_modules

from builder.project.overlay import merged
from tests.patches.flashinfer_prebuilt import RECIPE
from tests.support import write

GROUP = "attention dtype=bfloat16 kv_cache=auto,fp8_e5m2 head_size=512 soft_cap=no"


def test_the_recipe_has_sampling_and_each_type_cache_and_head_size():
    modules = read_modules(RECIPE["build"]["env"])
    assert Sampling() in modules
    for dtype in ("float16", "bfloat16"):
        for kv_cache in ("auto", "fp8_e4m3"):
            for head_size in (64, 128, 256):
                assert Attention(dtype, kv_cache, head_size, soft_cap=False) in modules


def test_an_overlay_adds_a_group_and_removes_one():
    site = {"FLASHINFER_MODULES_SITE": GROUP, "FLASHINFER_MODULES_SOFT_CAP": ""}
    before = set(read_modules(RECIPE["build"]["env"]))
    after = set(read_modules(merged(RECIPE, {"build": {"env": site}})["build"]["env"]))
    assert {module.name for module in after - before} == {
        "attention_bfloat16_kv_auto_head_512",
        "attention_bfloat16_kv_fp8_e5m2_head_512",
    }
    assert {module.soft_cap for module in before - after} == {True}


def test_a_module_that_two_groups_name_is_compiled_once():
    assert len(read_modules({"FLASHINFER_MODULES_A": GROUP, "FLASHINFER_MODULES_B": GROUP})) == 2


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("norm", "'norm' is not a kind of module"),
        ("sampling dtype=float16", "is not a kind of module"),
        (GROUP.replace("512", "96"), "head_size takes 64, 128, 256, 512, not '96'"),
        (GROUP.replace("512", "64, 128"), "head_size takes 64, 128, 256, 512, not ''"),
        (GROUP.replace("head_size", "head"), "'head' is not one of dtype, kv_cache"),
        (f"{GROUP} dtype=float16", "dtype is given twice"),
        ("attention dtype=float16 head_size=64", "it lacks kv_cache and soft_cap"),
    ],
)
def test_a_wrong_group_names_its_variable_and_the_cause(text, problem):
    with pytest.raises(ModuleSetError, match=f"FLASHINFER_MODULES_SITE in .*{problem}"):
        read_modules({"FLASHINFER_MODULES_SITE": text})


def test_the_build_ends_without_a_traceback_if_no_module_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("FLASHINFER_MODULES_SITE", " ")
    with pytest.raises(SystemExit, match=r"^error: .*no variable names a module"):
        backend.build_wheel(str(tmp_path))


@pytest.mark.parametrize(
    ("architectures", "codes"),
    [
        ("8.6;8.9+PTX;12.0", ["86,code=sm_86", "86,code=sm_120", "86,code=compute_86"]),
        ("8.0;8.9;9.0", ["80,code=sm_80", "80,code=sm_90"]),
        ("12.0+PTX", ["120,code=sm_120", "120,code=compute_120"]),
    ],
)
def test_all_code_comes_from_one_pass_for_the_oldest_gpu(architectures, codes):
    options = GpuCode.for_architectures(architectures).nvcc_options()
    assert options == [f"-gencode=arch=compute_{code}" for code in codes]


@pytest.mark.parametrize("architectures", ["7.5;8.6", ""])
def test_gpus_before_8_0_are_refused(architectures):
    with pytest.raises(ValueError, match=r"built for 8\.0 and newer"):
        GpuCode.for_architectures(architectures)


def test_ninja_gets_paths_with_spaces_and_the_compiler_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTORCH_NVCC", "cached nvcc")
    source = tmp_path / "a $b" / "module.cu"
    text = "\n".join(compiler.ninja_lines({"one": [source]}, GpuCode((86,), None)))
    assert "command = cached nvcc " in text
    assert "a$ $$b" in text.partition("build one.module.obj: compile ")[2].splitlines()[0]
    assert f'folder = "-I{source.parent}"'.replace("$", "$$") in text
    assert "build one.dll: link one.module.obj" in text


def test_a_module_s_source_is_written_once(monkeypatch, tmp_path):
    template = "{{ dtype_q }} {{ dtype_kv }} {{ head_dim_qk }} {{ variant_name }}"
    write(tmp_path / "csrc/batch_prefill_customize_config.jinja", template)
    monkeypatch.setattr(sources, "ROOT", tmp_path)
    monkeypatch.setattr(sources, "GENERATED", tmp_path / "generated")
    module = Attention("float16", "fp8_e4m3", 64, soft_cap=True)
    [source] = sources.write_sources(module)
    config = source.with_name("batch_prefill_config.inc")
    expected = "half __nv_fp8_e4m3 64 DefaultAttention<use_custom_mask, true, true, false>"
    assert config.read_text("utf-8") == expected
    written = config.stat().st_mtime_ns
    sources.write_sources(module)
    assert config.stat().st_mtime_ns == written


def test_the_wheel_holds_python_code_and_modules_but_no_sources(monkeypatch, tmp_path):
    kept = ["__init__.py", "jit/core.py", "experimental/__init__.py", "msa_ops/shapes.json"]
    for name in (*kept, "__main__.py", "comm/mnnvl.py", "experimental/x/a.py", "gemm/a.cu"):
        write(tmp_path / "flashinfer" / name, "")
    write(tmp_path / "PKG-INFO", "Name: flashinfer-python\nVersion: 1.0\nLicense-File: LICENSE\n")
    write(tmp_path / "LICENSE", "text")
    monkeypatch.setattr(packing, "ROOT", tmp_path)
    libraries = {"sampling": write(tmp_path / "sampling.dll", "code")}
    path = packing.write_wheel(tmp_path, libraries, GpuCode((86, 120), 86), "13.0")
    with zipfile.ZipFile(path) as wheel:
        names = set(wheel.namelist())
        manifest = json.loads(wheel.read("flashinfer/data/prebuilt/modules.json"))
    package = [*kept, "data/prebuilt/sampling.dll", "data/prebuilt/modules.json"]
    metadata = ["METADATA", "WHEEL", "RECORD", "licenses/LICENSE"]
    assert names == {
        *(f"flashinfer/{name}" for name in package),
        *(f"flashinfer_python-1.0.dist-info/{name}" for name in metadata),
    }
    assert (manifest["modules"], manifest["machine_code"]) == (["sampling"], [86, 120])
