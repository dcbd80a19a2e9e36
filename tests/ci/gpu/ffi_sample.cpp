// A library that exports functions through tvm-ffi, with the kinds of value that FlashInfer uses.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <stdexcept>

using tvm::ffi::Array;
using tvm::ffi::Optional;
using tvm::ffi::Tensor;
using tvm::ffi::TensorView;

Array<int64_t> plan(TensorView tensor, int64_t more) { return {tensor.size(0), more}; }

double run(Array<int64_t> planned, Optional<Tensor> scale) {
  return double(planned[0] + planned[1]) * (scale ? *static_cast<float*>(scale.value().data_ptr()) : 1);
}

void refuse(TensorView tensor) { TVM_FFI_THROW(ValueError) << "no " << tensor.dtype(); }

void throw_standard() { throw std::runtime_error("thrown by MSVC's code"); }

TVM_FFI_DLL_EXPORT_TYPED_FUNC(plan, plan);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(refuse, refuse);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(throw_standard, throw_standard);
