#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "flash.h"

namespace flash {

// A window of this size reaches every key.
constexpr int kNoWindow = 1 << 30;
constexpr int kMaxSplits = 128;
// Each thread copies up to this many consecutive keys, which must lie in one page.
constexpr int kPageSizeMultiple = 16;

// The tile of the kernel that can read pages and split the keys.
constexpr int kQueriesPerTile = 64;
constexpr int keys_per_tile(int head_size) {
  return head_size <= 64 ? 256 : head_size <= 128 ? 128 : 64;
}

// Runs attention for heads of at most kHeadSize. With num_splits > 1 there is no mask or ALiBi.
template <int kHeadSize>
cudaError_t launch(const Flash_fwd_params& params, cudaStream_t stream);

}  // namespace flash
