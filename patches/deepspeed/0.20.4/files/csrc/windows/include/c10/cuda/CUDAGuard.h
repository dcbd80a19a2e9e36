// SPDX-License-Identifier: Apache-2.0

// In place of torch's header: see CUDAStream.h in this folder.

#pragma once

#include <c10/core/DeviceGuard.h>

namespace at::cuda {

using OptionalCUDAGuard = c10::OptionalDeviceGuard;

}  // namespace at::cuda
