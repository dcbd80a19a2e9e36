// SPDX-License-Identifier: Apache-2.0

// The pre-built Windows operators find this folder before torch's headers of the same names.
//
// torch's own headers import from c10_cuda.dll, whose import library only the CUDA build of torch
// has, and they take most of the time that nvcc spends on a source. The operators need no more than
// a stream's handle and an error check, which torch_cuda.cpp gets from c10.dll and the CUDA runtime.

#pragma once

#include <cuda_runtime_api.h>

namespace c10::cuda {

// Both are for the current device.
cudaStream_t getCurrentCUDAStream();
cudaStream_t getStreamFromPool(bool is_high_priority = false);

}  // namespace c10::cuda

namespace at::cuda {

using c10::cuda::getCurrentCUDAStream;
using c10::cuda::getStreamFromPool;

}  // namespace at::cuda
