// SPDX-License-Identifier: Apache-2.0

// In place of torch's header: see c10/cuda/CUDAStream.h in this folder.

#pragma once

#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDAStream.h>

// The operators rely on torch's header to include these.
#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
