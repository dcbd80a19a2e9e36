// Chooses and launches a kernel. Upstream compiles every combination of features, about 200 for
// each head size and type. Ten are enough for inference: the common cases get a kernel of their
// own, and the rare ones run with a sliding window, which can express every mask.
#pragma once

#include "launch.h"

#include "flash_fwd_kernel.h"

namespace flash {

enum class Masking { kNone, kCausal, kWindow };
enum class Scores { kPlain, kSoftCapped, kAlibi };

// Keys and values are contiguous. Its tiles suit long queries.
template <typename Traits, bool kCausal, bool kWholeHead>
__global__ void contiguous_kernel(__grid_constant__ const Flash_fwd_params params) {
  compute_attn<Traits, /*Is_dropout=*/false, kCausal, /*Is_local=*/false, /*Has_alibi=*/false,
               /*Is_even_MN=*/false, kWholeHead, /*Is_softcap=*/false,
               /*Return_softmax=*/false>(params);
}

// Keys and values may be in pages. With kSplit, several blocks share the keys of one query.
template <typename Traits, Masking kMasking, Scores kScores, bool kSplit>
__global__ void general_kernel(__grid_constant__ const Flash_fwd_params params) {
  compute_attn_splitkv<Traits, kMasking == Masking::kCausal, kMasking == Masking::kWindow,
                       kScores == Scores::kAlibi, /*Is_even_MN=*/false, /*Is_even_K=*/false,
                       kScores == Scores::kSoftCapped, kSplit, /*Append_KV=*/false>(params);
}

template <typename Traits, int kRows, int kLogMaxSplits>
__global__ void combine_kernel(__grid_constant__ const Flash_fwd_params params) {
  combine_attn_seqk_parallel<Traits, kRows, kLogMaxSplits, /*Is_even_K=*/false>(params);
}

using Kernel = void (*)(Flash_fwd_params);

template <typename Traits>
cudaError_t run(Kernel kernel, const Flash_fwd_params& params, cudaStream_t stream) {
  const int tiles = cute::ceil_div(params.seqlen_q, Traits::kBlockM);
  const dim3 grid = params.num_splits > 1 ? dim3(tiles, params.num_splits, params.b * params.h)
                                          : dim3(tiles, params.b, params.h);
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Traits::kSmemSize);
  if (error != cudaSuccess) return error;
  kernel<<<grid, Traits::kNThreads, Traits::kSmemSize, stream>>>(params);
  return cudaGetLastError();
}

template <typename Traits>
cudaError_t combine_splits(const Flash_fwd_params& params, cudaStream_t stream) {
  // A block's 128 threads load 512 values at a time.
  constexpr int kRows = Traits::kHeadDim % 128 == 0 ? 4 : Traits::kHeadDim % 64 == 0 ? 8 : 16;
  Kernel kernel = combine_kernel<Traits, kRows, 7>;
  if (params.num_splits <= 32) kernel = combine_kernel<Traits, kRows, 5>;
  if (params.num_splits <= 8) kernel = combine_kernel<Traits, kRows, 3>;
  const int blocks = cute::ceil_div(params.b * params.h * params.seqlen_q, kRows);
  kernel<<<blocks, Traits::kNThreads, 0, stream>>>(params);
  return cudaGetLastError();
}

// Upstream's tiles for GPUs with 100 KB of shared memory, which every RTX card from 30 on has.
template <typename T, int kHeadSize, bool kCausal>
struct ContiguousTile {
  static constexpr bool kSquare = kHeadSize == 256 || (kCausal && kHeadSize > 64 && kHeadSize <= 128);
  static constexpr int kQueries = kSquare ? 64 : 128;
  static constexpr int kKeys = kHeadSize <= 64 ? 128 : (kHeadSize == 128 && !kCausal) ? 32 : 64;
  static constexpr int kWarps = kHeadSize == 192 ? 8 : 4;
  using Traits = Flash_fwd_kernel_traits<kHeadSize, kQueries, kKeys, kWarps, false, false, T>;
};

template <typename T, int kHeadSize, bool kCausal, bool kWholeHead>
cudaError_t run_contiguous(const Flash_fwd_params& params, cudaStream_t stream) {
  using Traits = typename ContiguousTile<T, kHeadSize, kCausal>::Traits;
  return run<Traits>(contiguous_kernel<Traits, kCausal, kWholeHead>, params, stream);
}

template <typename T, int kHeadSize>
cudaError_t launch_for_type(const Flash_fwd_params& params, cudaStream_t stream) {
  using Traits =
      Flash_fwd_kernel_traits<kHeadSize, kQueriesPerTile, keys_per_tile(kHeadSize), 4, false, false, T>;
  const bool soft_capped = params.softcap > 0;

  if (params.num_splits > 1) {
    Kernel kernel = general_kernel<Traits, Masking::kNone, Scores::kPlain, true>;
    if (soft_capped) kernel = general_kernel<Traits, Masking::kNone, Scores::kSoftCapped, true>;
    const cudaError_t error = run<Traits>(kernel, params, stream);
    return error != cudaSuccess ? error : combine_splits<Traits>(params, stream);
  }

  const bool unmasked = params.window_size_left == kNoWindow && params.window_size_right == kNoWindow;
  Kernel kernel = general_kernel<Traits, Masking::kWindow, Scores::kPlain, false>;
  if (soft_capped) {
    kernel = general_kernel<Traits, Masking::kWindow, Scores::kSoftCapped, false>;
  } else if (params.alibi_slopes_ptr) {
    kernel = general_kernel<Traits, Masking::kWindow, Scores::kAlibi, false>;
  } else if (unmasked) {
    if (!params.block_table) {
      return params.d == kHeadSize ? run_contiguous<T, kHeadSize, false, true>(params, stream)
                                   : run_contiguous<T, kHeadSize, false, false>(params, stream);
    }
    kernel = general_kernel<Traits, Masking::kNone, Scores::kPlain, false>;
  } else if (params.is_causal) {
    if (!params.block_table && params.d == kHeadSize) {
      return run_contiguous<T, kHeadSize, true, true>(params, stream);
    }
    kernel = general_kernel<Traits, Masking::kCausal, Scores::kPlain, false>;
  }
  return run<Traits>(kernel, params, stream);
}

template <int kHeadSize>
cudaError_t launch(const Flash_fwd_params& params, cudaStream_t stream) {
  return params.is_bf16 ? launch_for_type<cutlass::bfloat16_t, kHeadSize>(params, stream)
                        : launch_for_type<cutlass::half_t, kHeadSize>(params, stream);
}

}  // namespace flash
