"""The "upstream tests" of ffi_sample.cpp. test_ffi_bridge.py runs them on the bridge."""

from pathlib import Path

import pytest
import sample
import torch
import tvm_ffi

library = tvm_ffi.load_module(str(Path(sample.__file__).with_name("kernels.dll")))


def test_an_array_goes_out_and_back():
    planned = library.plan(torch.zeros(3), 2**40)
    assert list(planned) == [3, 2**40]
    assert library.run(planned, None) == 2**40 + 3
    assert library.run([1, 2], torch.tensor([0.5])) == 1.5


def test_an_error_keeps_its_kind():
    with pytest.raises(ValueError, match="no bfloat16"):
        library.refuse(torch.zeros(1, dtype=torch.bfloat16))
    with pytest.raises(TypeError, match="Mismatched type on argument #0"):
        library.refuse("text")


def test_a_standard_exception_becomes_an_error():
    with pytest.raises(Exception, match="thrown by MSVC's code"):
        library.throw_standard()


def test_a_missing_function_is_no_attribute():
    assert not hasattr(library, "absent")
