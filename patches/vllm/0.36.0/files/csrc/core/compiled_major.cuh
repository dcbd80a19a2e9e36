#pragma once

#include <algorithm>
#include <initializer_list>

namespace vllm {

// The major architecture whose features this source's kernels are sure to have
// on a GPU of `device_major`. That is the GPU's own if the source is compiled
// for it. Otherwise the GPU runs PTX, which may be that of the oldest one.
static constexpr int compiled_major(int device_major) {
#ifdef __CUDA_ARCH_LIST__
  int oldest = device_major;
  for (int architecture : {__CUDA_ARCH_LIST__}) {  // 890 stands for 8.9
    if (architecture / 100 == device_major) return device_major;
    oldest = std::min(oldest, architecture / 100);
  }
  return oldest;
#else
  return device_major;
#endif
}

}  // namespace vllm
