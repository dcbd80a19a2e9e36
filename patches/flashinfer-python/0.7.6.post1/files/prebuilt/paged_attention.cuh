// One attention module: FlashInfer's own kernels, host code and bindings in one translation unit.
//
// FlashInfer compiles ten sources for a module. Nearly all that time goes into kernels that vLLM
// never launches, so this file instantiates only paged attention, causal or unmasked, at the tile
// sizes that a GPU selects. Every other call raises an error.
#pragma once

#include <algorithm>
#include <cstdint>
#include <flashinfer/utils.cuh>

namespace flashinfer::prebuilt {

struct SharedMemory {
  uint32_t per_multiprocessor, per_block;
};

// Whether FlashInfer's launcher selects this NUM_MMA_KV on any GPU. The arguments are its own
// constants, and the arithmetic is that of BatchPrefillWithPagedKVCacheDispatched.
constexpr bool is_selected(uint32_t num_mma_kv, uint32_t fixed_bytes, uint32_t bytes_per_mma,
                           uint32_t least_num_mma_kv, uint32_t num_mma_q) {
  constexpr SharedMemory gpus[] = {
      {102400, 101376},  // 8.6, 8.9 and 12.x
      {167936, 166912},  // 8.0
      {233472, 232448},  // 9.0 and 10.x
  };
  for (const SharedMemory gpu : gpus) {
    const uint32_t least_bytes = fixed_bytes + least_num_mma_kv * bytes_per_mma;
    const uint32_t blocks = gpu.per_multiprocessor >= 2 * least_bytes ? 2 : 1;
    const uint32_t bytes = std::min(gpu.per_multiprocessor / blocks, gpu.per_block);
    const uint32_t fitting = bytes > fixed_bytes ? (bytes - fixed_bytes) / bytes_per_mma : 0;
    const uint32_t most = std::min(fitting, 8 / num_mma_q);
    if (num_mma_kv <= most && most < 2 * num_mma_kv) return true;
  }
  return false;
}

}  // namespace flashinfer::prebuilt

#define PREBUILT_TRY_NUM_MMA_KV(value, max_mma_kv, NUM_MMA_KV, ...)                       \
  if constexpr (prebuilt::is_selected(value, kFixedSmem, kKVSmemPerMmaKV, kMinValidMmaKV, \
                                      NUM_MMA_Q)) {                                       \
    if (!is_launched && (max_mma_kv) >= value) {                                          \
      is_launched = true;                                                                 \
      constexpr size_t NUM_MMA_KV = value;                                                \
      __VA_ARGS__                                                                         \
    }                                                                                     \
  }

// A GPU with another amount of shared memory gets the largest tile that fits.
#undef DISPATCH_NUM_MMA_KV
#define DISPATCH_NUM_MMA_KV(max_mma_kv, NUM_MMA_KV, ...)                                         \
  {                                                                                              \
    bool is_launched = false;                                                                    \
    PREBUILT_TRY_NUM_MMA_KV(8, max_mma_kv, NUM_MMA_KV, __VA_ARGS__)                              \
    PREBUILT_TRY_NUM_MMA_KV(4, max_mma_kv, NUM_MMA_KV, __VA_ARGS__)                              \
    PREBUILT_TRY_NUM_MMA_KV(2, max_mma_kv, NUM_MMA_KV, __VA_ARGS__)                              \
    PREBUILT_TRY_NUM_MMA_KV(1, max_mma_kv, NUM_MMA_KV, __VA_ARGS__)                              \
    if (!is_launched) {                                                                          \
      FLASHINFER_ERROR("No attention kernel of this build fits into this GPU's shared memory."); \
    }                                                                                            \
  }

#include <flashinfer/attention/prefill.cuh>

// batch_prefill.cu declares and calls these two. With the names below, it calls ours.
#define BatchPrefillWithPagedKVCacheDispatched PrebuiltPagedAttention
#define BatchPrefillWithRaggedKVCacheDispatched PrebuiltRaggedAttention
#include "batch_prefill.cu"
#undef BatchPrefillWithPagedKVCacheDispatched
#undef BatchPrefillWithRaggedKVCacheDispatched

namespace flashinfer {

template <bool SAME_KV_STRIDES, uint32_t CTA_TILE_Q, uint32_t HEAD_DIM_QK, uint32_t HEAD_DIM_VO,
          PosEncodingMode POS_ENCODING_MODE, bool USE_FP16_QK_REDUCTION, MaskMode MASK_MODE,
          bool USE_TOKEN_HEAD_SF, typename AttentionVariant, typename Params>
cudaError_t PrebuiltPagedAttention(Params params, typename Params::DTypeO* tmp_v, float* tmp_s,
                                   bool /*enable_pdl*/, cudaStream_t stream) {
  if constexpr (SAME_KV_STRIDES &&
                (MASK_MODE == MaskMode::kNone || MASK_MODE == MaskMode::kCausal)) {
    // Programmatic dependent launch stays off. Code that is compiled for a GPU before 9.0 does not
    // wait for the kernel before it, and newer GPUs run that code too.
    return BatchPrefillWithPagedKVCacheDispatched<
        SAME_KV_STRIDES, CTA_TILE_Q, HEAD_DIM_QK, HEAD_DIM_VO, POS_ENCODING_MODE,
        USE_FP16_QK_REDUCTION, MASK_MODE, USE_TOKEN_HEAD_SF, AttentionVariant, Params>(
        params, tmp_v, tmp_s, /*enable_pdl=*/false, stream);
  } else {
    TVM_FFI_THROW(NotImplementedError)
        << "This build of FlashInfer has no kernels for custom masks or multi-item scoring. "
           "It has paged attention that is causal or unmasked.";
    return cudaErrorNotSupported;
  }
}

template <uint32_t CTA_TILE_Q, uint32_t HEAD_DIM_QK, uint32_t HEAD_DIM_VO,
          PosEncodingMode POS_ENCODING_MODE, bool USE_FP16_QK_REDUCTION, MaskMode MASK_MODE,
          bool USE_TOKEN_HEAD_SF, typename AttentionVariant, typename Params>
cudaError_t PrebuiltRaggedAttention(Params, typename Params::DTypeO*, float*, bool, cudaStream_t) {
  TVM_FFI_THROW(NotImplementedError)
      << "This build of FlashInfer has no kernels for a ragged KV cache. "
         "Use BatchPrefillWithPagedKVCacheWrapper.";
  return cudaErrorNotSupported;
}

}  // namespace flashinfer

#include "batch_prefill_jit_binding.cu"
