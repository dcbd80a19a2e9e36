"""How stated licences are read, classed and forbidden, with the built-in catalogue."""

import ast

import pytest

from builder.bundle.component import Component
from builder.bundle.left_out import require_imported_dlls
from builder.bundle.licences import Licences
from builder.bundle.policy import Policy
from builder.bundle.rules import Rules, any_of
from builder.errors import InputError
from builder.project import Project
from builder.settings import Settings
from tests.support import CHECKOUT
from tests.support.binaries import make_dll

CATALOGUE = Project(CHECKOUT).catalogue()
LICENCES = Licences(CATALOGUE)
GCC = "GPL-3.0-or-later WITH GCC-exception-3.1"


def applying(stated, *forbidden):
    policy = Policy(Settings(forbid_licenses=forbidden), LICENCES)
    expression = LICENCES.expression(stated)
    found = LICENCES.applying(expression, policy.forbids) if expression else [stated]
    return {LICENCES.kind(name) for name in found}, any(map(policy.forbids, found))


@pytest.mark.parametrize(
    ("stated", "kinds"),
    [
        ("mit", {"permissive"}),
        ("Apache 2.0", {"permissive"}),
        ("MIT License, Apache Software License", {"permissive"}),
        ("Apache-2.0  OR  GPL-2.0-only", {"permissive"}),
        ("MPL-2.0 AND (Apache-2.0 OR MIT)", {"weak-copyleft", "permissive"}),
        ("MIT OR Zlib, GPL-3.0-only", {"strong-copyleft", "permissive"}),
        ("GPL-2.0+", {"strong-copyleft"}),
        ("GNU General Public License v3 (GPLv3)", {"strong-copyleft"}),
        ("GNU Affero General Public License v3", {"strong-copyleft"}),
        ("GNU Library or Lesser General Public License (LGPL)", {"weak-copyleft"}),
        (GCC, {"weak-copyleft"}),
        ("Apache-2.0 WITH LLVM-exception", {"permissive"}),
        ("BUSL-1.1", {"proprietary"}),
        ("Other/Proprietary License", {"proprietary"}),
        ("LicenseRef-Ours", {"unknown"}),
        ("MIT, ask us first", {"unknown"}),
        ("(" * 400 + "MIT" + ")" * 400, {"unknown"}),
        ("", {"unknown"}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_kind_of_a_licence(stated, kinds):
    assert applying(stated)[0] == kinds


@pytest.mark.parametrize(
    ("word", "stated", "is_forbidden"),
    [
        ("GPL", "GPL-3.0-or-later", True),
        ("GPL", GCC, True),
        ("GPL", "LGPL-2.1-only", False),
        ("GPL", "MIT OR GPL-2.0-only", False),
        ("MIT", "MIT OR GPL-2.0-only", False),
        ("mit, gpl", "MIT OR GPL-2.0-only", True),
        ("GPL", "MIT AND GPL-2.0-only", True),
        ("GPL-3.0-only", "GPLv3", True),
        ("GPL-3.0-only", "GPL-3.0", True),
        ("GPL-3.0", "GPL-2.0-only", False),
        ("*GPL*", "LGPLv3", True),
        ("copyleft", "MPL-2.0", True),
        ("strong-copyleft", GCC, False),
        ("proprietary", "LicenseRef-NVIDIA-CUDA-EULA", True),
        ("NVIDIA", "LicenseRef-NVIDIA-CUDA-EULA", True),
        ("unknown", "ask us first", True),
        ("unknown", "MIT", False),
    ],
)
def test_what_a_word_forbids(word, stated, is_forbidden):
    assert applying(stated, word)[1] == is_forbidden


def test_a_misspelt_licence_is_refused_since_it_would_forbid_nothing():
    with pytest.raises(InputError, match="has copylef, which names no licence") as raised:
        applying("MIT", "copylef")
    assert "Did you mean copyleft?" in raised.value.advice


def test_the_catalogue_classes_every_licence_that_it_names():
    named = [*CATALOGUE.spellings.values(), *CATALOGUE.licenses]
    named += [each.license for each in CATALOGUE.components.values()]
    named += [each.license for each in CATALOGUE.packages.values() if each.license]
    assert [name for name in named if "unknown" in applying(name)[0]] == []
    assert all(p.versions for p in CATALOGUE.packages.values() if p.license or p.absent)


# The names are those in NVIDIA's Windows wheels, which torch's build copies by pattern.
@pytest.mark.parametrize("cuda", ["12.1", "13.0"])
@pytest.mark.parametrize(
    ("dll", "component", "is_left_out"),
    [
        ("cublasLt64_13", "cublas", False),
        ("cudnn_engines_precompiled64_9", "cudnn", False),
        ("cupti64_2025.3.1", "cupti", False),
        ("cusolver64_12", "cusolver", False),
        ("cusolverMg64_12", "cusolver-mg", True),
        ("nvJitLink_130_0", "nvjitlink", False),
        ("nvperf_host", "nvperf", True),
        ("nvrtc-builtins64_130", "nvrtc", False),
        ("nvrtc64_130_0.alt", "nvrtc", False),
    ],
)
def test_nvidias_dlls_in_cuda_torch(cuda, dll, component, is_left_out):
    path = f"torch/lib/{dll}.dll"
    found = [name for name, each in CATALOGUE.components.items() if any_of(each.files).match(path)]
    assert found == [component]
    assert applying(CATALOGUE.components[component].license)[0] == {"proprietary"}
    assert Rules([Project(CHECKOUT).stack(cuda).bundle]).leaves_out(path) == is_left_out


def test_hummings_check_does_without_all_that_a_bundle_leaves_out_of_nvidias_packages():
    script = (CHECKOUT / "recipes/checks/humming-kernels/three_bits.py").read_text("utf-8")
    hidden = ast.literal_eval(script.partition("NOT_IN_A_BUNDLE = ")[2].splitlines()[0])
    left_out = Project(CHECKOUT).stack("13.0").bundle.leave_out
    paths = [glob.removesuffix("/*") for glob in left_out if glob.startswith("nvidia/")]
    assert {path.rpartition("/")[2] for path in paths} == set(hidden)


def package(kept, left_out=()):
    component = Component("a")
    for path, content in kept.items():
        component.add_if_binary(path, content)
    for path in left_out:
        component.leave_out(path, 1)
    return component


@pytest.mark.parametrize("delayed", [False, True])
def test_a_left_out_dll_is_missed_unless_windows_finds_another(delayed):
    importer = {
        "a/a.pyd": make_dll(delayed={"Z.dll": ["f"]}) if delayed else make_dll({"Z.dll": ["f"]})
    }
    loser, other = package({}, ["b/z.DLL"]), {"c/z.dll": make_dll()}
    with pytest.raises(InputError, match=r"b/z.DLL is left out of the bundle, but a/a.pyd imports"):
        require_imported_dlls([package(importer), loser, package(other)])
    require_imported_dlls([package(importer | other), loser])
    require_imported_dlls([package(importer), loser, package({"python/z.dll": make_dll()})])
    require_imported_dlls([package({"a.pyd": make_dll({"bcrypt.dll": ["f"]})}, ["bcrypt.dll"])])
