#pragma once

#include <cute/tensor.hpp>

#include "namespace_config.h"

namespace FLASH_NAMESPACE {

// Copies tiles of keys and values to shared memory, from pages of any multiple of 16 tokens or
// from a contiguous sequence. Each thread copies consecutive rows, so it needs one page for each
// tile. Tiles must be asked for from the last to the first, keys before values.
template <typename Traits, bool Is_even_K, typename Params>
class KvLoader {
  using Element = typename Traits::Element;
  using index_t = typename Traits::index_t;
  static constexpr int kRows = Traits::kBlockN * Traits::kGmemThreadsPerRow / Traits::kNThreads;
  static_assert(16 % kRows == 0, "a thread's rows must lie in one page");

 public:
  // `k_offset` and `v_offset` lead to the head, and without a block table also to the sequence.
  __forceinline__ __device__ KvLoader(const Params& params, const int* block_table, index_t k_offset,
                                      index_t v_offset, int length, int last_tile)
      : params_(params),
        block_table_(block_table),
        length_(length),
        row_(threadIdx.x / Traits::kGmemThreadsPerRow * kRows),
        column_(threadIdx.x % Traits::kGmemThreadsPerRow * Traits::kGmemElemsPerLoad),
        keys_(static_cast<const Element*>(params.k_ptr) + k_offset + column_),
        values_(static_cast<const Element*>(params.v_ptr) + v_offset + column_),
        next_(locate(last_tile)) {}

  // With Is_last, rows beyond the sequence become zeros.
  template <bool Is_last, typename Shared>
  __forceinline__ __device__ void load_keys(int tile, Shared& shared) {
    current_ = next_;
    copy<Is_last>(keys_, params_.k_batch_stride, params_.k_row_stride, tile, shared);
    next_ = locate(max(tile - 1, 0));  // now, so that no copy has to wait for the block table
  }

  template <bool Is_last, typename Shared>
  __forceinline__ __device__ void load_values(int tile, Shared& shared) const {
    copy<Is_last>(values_, params_.v_batch_stride, params_.v_row_stride, tile, shared);
  }

 private:
  struct Place {
    int page, row;
  };

  __forceinline__ __device__ Place locate(int tile) const {
    const int token = tile * Traits::kBlockN + row_;
    if (token >= length_) return {0, 0};  // the block table may end here
    if (block_table_ == nullptr) return {0, token};
    const unsigned entry = unsigned(token) / unsigned(params_.page_block_size);
    return {block_table_[entry], token - int(entry) * params_.page_block_size};
  }

  template <bool Is_last, typename Shared>
  __forceinline__ __device__ void copy(const Element* head, index_t page_stride, index_t row_stride,
                                       int tile, Shared& shared) const {
    using Chunk = cute::uint128_t;
    const Element* source = head + current_.page * page_stride + current_.row * row_stride;
    const int rows_left = length_ - tile * Traits::kBlockN - row_;
#pragma unroll
    for (int row = 0; row < kRows; ++row, source += row_stride) {
#pragma unroll
      for (int column = 0; column < Traits::kHeadDim; column += Traits::kBlockKSmem) {
        const bool exists =
            (!Is_last || row < rows_left) && (Is_even_K || column_ + column < params_.d);
        cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<Chunk>::copy(
            *reinterpret_cast<const Chunk*>(source + column),
            reinterpret_cast<Chunk&>(shared(row_ + row, column_ + column)), exists);
      }
    }
  }

  const Params& params_;
  const int* const block_table_;
  const int length_, row_, column_;
  const Element* const keys_;
  const Element* const values_;
  Place next_, current_;
};

}  // namespace FLASH_NAMESPACE
