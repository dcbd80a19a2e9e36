// SPDX-License-Identifier: Apache-2.0

// In place of torch's header: see c10/cuda/CUDAStream.h in this folder.

#pragma once

#include <cuda_runtime_api.h>

namespace c10::cuda {

// Throws c10::Error, which Python sees as RuntimeError, unless `status` is cudaSuccess.
void checkCudaStatus(cudaError_t status, const char* file, int line);

}  // namespace c10::cuda

#define C10_CUDA_CHECK(call) ::c10::cuda::checkCudaStatus((call), __FILE__, __LINE__)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
