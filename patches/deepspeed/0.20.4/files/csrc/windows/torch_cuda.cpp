// SPDX-License-Identifier: Apache-2.0

// Defines what the headers in include/ declare. The CUDA build of torch registers its streams with
// c10.dll when it is imported, so they are the same streams that torch.cuda reports.

#include <ATen/cuda/Exceptions.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/Exception.h>

namespace c10::cuda {

cudaStream_t getCurrentCUDAStream()
{
    const auto* devices = c10::impl::getDeviceGuardImpl(c10::DeviceType::CUDA);
    return static_cast<cudaStream_t>(devices->getStream(devices->getDevice()).native_handle());
}

cudaStream_t getStreamFromPool(bool is_high_priority)
{
    const auto* devices = c10::impl::getDeviceGuardImpl(c10::DeviceType::CUDA);
    const auto stream = devices->getStreamFromGlobalPool(devices->getDevice(), is_high_priority);
    return static_cast<cudaStream_t>(stream.native_handle());
}

void checkCudaStatus(cudaError_t status, const char* file, int line)
{
    TORCH_CHECK(
        status == cudaSuccess, "CUDA error: ", cudaGetErrorString(status), " at ", file, ":", line);
}

}  // namespace c10::cuda
