// torch.ops._vllm_fa2_C.varlen_fwd, with the schema that vLLM calls. It uses only torch's stable
// interface, so one binary serves every Python and every torch from 2.10 on.

#include <Python.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "launch.h"

namespace {

using flash::Flash_fwd_params;
using flash::kNoWindow;
using torch::headeronly::ScalarType;
using torch::stable::Tensor;

constexpr double kLog2E = 1.4426950408889634;
constexpr int64_t kAnySize = -1;
constexpr int64_t kMaxSequences = 65535;  // the most blocks in a grid's second dimension

struct HeadSize {
  int size;
  cudaError_t (*launch)(const Flash_fwd_params&, cudaStream_t);
};
constexpr HeadSize kHeadSizes[] = {{32, flash::launch<32>},   {64, flash::launch<64>},
                                   {96, flash::launch<96>},   {128, flash::launch<128>},
                                   {192, flash::launch<192>}, {256, flash::launch<256>}};

void check_cuda(cudaError_t error) {
  STD_TORCH_CHECK(error == cudaSuccess, "FlashAttention: CUDA error: ", cudaGetErrorString(error));
}

int device_attribute(cudaDeviceAttr attribute, const Tensor& tensor) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, attribute, tensor.get_device_index()));
  return value;
}

// Returns the tensor's address, after checking that the kernels can read it.
void* checked(const char* name, const Tensor& tensor, const Tensor& q, ScalarType type,
              std::initializer_list<int64_t> shape) {
  STD_TORCH_CHECK(tensor.is_cuda() && tensor.get_device_index() == q.get_device_index(), name,
                  " must be on the same GPU as q");
  STD_TORCH_CHECK(tensor.scalar_type() == type, name, " must have the type ",
                  torch::headeronly::toString(type));
  const auto sizes = tensor.sizes();
  STD_TORCH_CHECK(sizes.size() == shape.size(), name, " must have ", shape.size(), " dimensions");
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t wanted = shape.begin()[i];
    STD_TORCH_CHECK(wanted == kAnySize || sizes[i] == wanted, name, " has size ", sizes[i],
                    " in dimension ", i, ", but must have ", wanted);
  }
  STD_TORCH_CHECK(sizes.back() <= 1 || tensor.strides().back() == 1, name,
                  " must be contiguous in its last dimension");
  return tensor.data_ptr();
}

int* checked_indices(const char* name, const Tensor& tensor, const Tensor& q,
                     std::initializer_list<int64_t> shape) {
  return static_cast<int*>(checked(name, tensor, q, ScalarType::Int, shape));
}

// The kernels copy 16 bytes at a time, and a misaligned copy would end the CUDA context.
void* checked_heads(const char* name, const Tensor& tensor, const Tensor& q,
                    std::initializer_list<int64_t> shape) {
  void* address = checked(name, tensor, q, q.scalar_type(), shape);
  bool aligned = reinterpret_cast<uintptr_t>(address) % 16 == 0;
  for (size_t i = 0; i + 1 < shape.size(); ++i) {
    aligned &= tensor.sizes()[i] <= 1 || tensor.strides()[i] % 8 == 0;
  }
  STD_TORCH_CHECK(aligned, "every head of ", name, " must start at a multiple of 16 bytes");
  return address;
}

void set_queries(Flash_fwd_params& params, const Tensor& q, const Tensor& out,
                 const Tensor& cu_seqlens_q) {
  const int64_t tokens = q.size(0), heads = q.size(1), head_size = q.size(2);
  params.is_bf16 = q.scalar_type() == ScalarType::BFloat16;
  params.total_q = static_cast<int>(tokens);
  params.h = static_cast<int>(heads);
  params.d = static_cast<int>(head_size);
  params.q_ptr = checked_heads("q", q, q, {tokens, heads, head_size});
  params.q_row_stride = q.stride(0);
  params.q_head_stride = q.stride(1);
  params.o_ptr = checked_heads("out", out, q, {tokens, heads, head_size});
  params.o_row_stride = out.stride(0);
  params.o_head_stride = out.stride(1);
  params.cu_seqlens_q = checked_indices("cu_seqlens_q", cu_seqlens_q, q, {kAnySize});
  const int64_t sequences = cu_seqlens_q.numel() - 1;
  STD_TORCH_CHECK(sequences >= 1 && sequences <= kMaxSequences, "a batch must have 1 to ",
                  kMaxSequences, " sequences, not ", sequences);
  params.b = static_cast<int>(sequences);
}

void set_keys(Flash_fwd_params& params, const Tensor& q, const Tensor& k, const Tensor& v,
              const Tensor& cu_seqlens_k, const std::optional<Tensor>& seqused_k,
              const std::optional<Tensor>& block_table) {
  if (block_table) {
    params.k_ptr = checked_heads("k", k, q, {kAnySize, kAnySize, kAnySize, params.d});
    params.v_ptr = checked_heads("v", v, q, {k.size(0), k.size(1), k.size(2), params.d});
    params.k_batch_stride = k.stride(0);
    params.v_batch_stride = v.stride(0);
    params.page_block_size = static_cast<int>(k.size(1));
    STD_TORCH_CHECK(k.size(1) > 0 && k.size(1) % flash::kPageSizeMultiple == 0,
                    "the block size of the KV cache must be a multiple of ",
                    flash::kPageSizeMultiple, ", not ", k.size(1));
    params.block_table = checked_indices("block_table", *block_table, q, {params.b, kAnySize});
    params.block_table_batch_stride = block_table->stride(0);
  } else {
    params.k_ptr = checked_heads("k", k, q, {kAnySize, kAnySize, params.d});
    params.v_ptr = checked_heads("v", v, q, {k.size(0), k.size(1), params.d});
  }
  const int64_t head = k.dim() - 2, row = k.dim() - 3;
  params.k_row_stride = k.stride(row);
  params.v_row_stride = v.stride(row);
  params.k_head_stride = k.stride(head);
  params.v_head_stride = v.stride(head);
  params.h_k = static_cast<int>(k.size(head));
  STD_TORCH_CHECK(params.h_k > 0 && params.h % params.h_k == 0, "q has ", params.h,
                  " heads, which is not a multiple of k's ", params.h_k);
  params.h_h_k_ratio = params.h / params.h_k;

  if (seqused_k) params.seqused_k = checked_indices("seqused_k", *seqused_k, q, {params.b});
  if (!(block_table && seqused_k)) {  // then vLLM passes a tensor that it never filled
    params.cu_seqlens_k = checked_indices("cu_seqlens_k", cu_seqlens_k, q, {params.b + 1});
  }
  params.is_seqlens_k_cumulative = true;
}

void set_mask(Flash_fwd_params& params, bool causal, int64_t left, int64_t right) {
  if (causal) right = 0;
  // A single query is the last of its sequence, so no key lies to its right.
  if (params.seqlen_q == 1) right = -1;
  params.window_size_left = left < 0 || left >= params.seqlen_k ? kNoWindow : static_cast<int>(left);
  params.window_size_right = right < 0 || right >= kNoWindow ? kNoWindow : static_cast<int>(right);
  params.is_causal = params.window_size_left == kNoWindow && params.window_size_right == 0;
}

void set_scores(Flash_fwd_params& params, const Tensor& q, double scale, double softcap,
                const std::optional<Tensor>& alibi_slopes) {
  const double outer_scale = softcap > 0 ? softcap : scale;
  params.softcap = softcap > 0 ? static_cast<float>(scale / softcap) : 0.f;
  params.scale_softmax = static_cast<float>(outer_scale);
  params.scale_softmax_log2 = static_cast<float>(outer_scale * kLog2E);
  params.p_dropout = params.rp_dropout = 1.f;  // the share that is kept
  if (!alibi_slopes) return;
  STD_TORCH_CHECK(softcap <= 0, "ALiBi and soft-capping cannot be used together");
  const bool shared = alibi_slopes->dim() == 1;
  params.alibi_slopes_ptr =
      shared ? checked("alibi_slopes", *alibi_slopes, q, ScalarType::Float, {params.h})
             : checked("alibi_slopes", *alibi_slopes, q, ScalarType::Float, {params.b, params.h});
  params.alibi_slopes_batch_stride = shared ? 0 : alibi_slopes->stride(0);
}

// Whether every sequence has one query, whose scores do not depend on its row in a tile.
bool is_plain_decoding(const Flash_fwd_params& params) {
  return params.seqlen_q == 1 && params.total_q == params.b &&
         params.window_size_left == kNoWindow && !params.alibi_slopes_ptr;
}

// Makes the query heads that share a key head the rows of one tile, so that its keys are read
// once. Only strides change: nothing is copied, and the result lands in the caller's tensor.
void group_query_heads(Flash_fwd_params& params) {
  const int group = params.h_h_k_ratio;
  params.q_batch_stride = params.q_row_stride;
  params.q_row_stride = params.q_head_stride;
  params.q_head_stride *= group;
  params.o_batch_stride = params.o_row_stride;
  params.o_row_stride = params.o_head_stride;
  params.o_head_stride *= group;
  params.cu_seqlens_q = nullptr;
  params.seqlen_q = group;
  params.h = params.h_k;
  params.h_h_k_ratio = 1;
  params.seqlenq_ngroups_swapped = true;
}

// The fewest splits of the keys that keep the GPU busy. Two blocks fill one multiprocessor.
int choose_splits(const Flash_fwd_params& params, int multiprocessors) {
  const int64_t slots = 2 * multiprocessors;
  const int64_t tiles = (params.seqlen_q - 1) / flash::kQueriesPerTile + 1;
  const int64_t blocks = tiles * params.b * params.h;
  if (blocks >= 0.8 * slots) return 1;
  const int key_tiles = (params.seqlen_k - 1) / flash::keys_per_tile(params.d) + 1;
  int best = 1;
  double best_use = 0;
  for (int splits = 1; splits <= std::min(key_tiles, flash::kMaxSplits) && best_use < 0.85; ++splits) {
    const int64_t waves = (blocks * splits - 1) / slots + 1;
    const double use = static_cast<double>(blocks * splits) / static_cast<double>(waves * slots);
    if (use > best_use) {
      best = splits;
      best_use = use;
    }
  }
  return best;
}

// Returns the output, and the logarithm of each row's sum of exponentials as (heads, tokens).
// `num_splits` is 1 for results that do not depend on the batch, or 0 for the fastest.
std::vector<Tensor> varlen_fwd(Tensor q, Tensor k, Tensor v, std::optional<Tensor> given_out,
                               Tensor cu_seqlens_q, Tensor cu_seqlens_k,
                               std::optional<Tensor> seqused_k, std::optional<Tensor> leftpad_k,
                               std::optional<Tensor> block_table, std::optional<Tensor> alibi_slopes,
                               int64_t max_seqlen_q, int64_t max_seqlen_k, double p_dropout,
                               double softmax_scale, bool zero_tensors, bool is_causal,
                               int64_t window_size_left, int64_t window_size_right, double softcap,
                               bool return_softmax, int64_t num_splits, std::optional<Tensor> gen) {
  STD_TORCH_CHECK(p_dropout == 0 && !return_softmax && !zero_tensors && !leftpad_k && !gen,
                  "this FlashAttention is built for inference with vLLM: it has no p_dropout, "
                  "return_softmax, zero_tensors, leftpad_k or gen");
  STD_TORCH_CHECK(num_splits == 0 || num_splits == 1, "num_splits must be 0 or 1");
  STD_TORCH_CHECK(q.scalar_type() == ScalarType::Half || q.scalar_type() == ScalarType::BFloat16,
                  "FlashAttention needs float16 or bfloat16");
  STD_TORCH_CHECK(q.dim() == 3, "q must have the shape (tokens, heads, head size)");
  const int64_t head_size = q.size(2);
  STD_TORCH_CHECK(head_size >= 8 && head_size <= 256 && head_size % 8 == 0,
                  "the head size must be a multiple of 8 up to 256, not ", head_size);
  STD_TORCH_CHECK(q.size(0) < kNoWindow && max_seqlen_q < kNoWindow && max_seqlen_k < kNoWindow,
                  "a batch must have fewer than 2^30 tokens");
  STD_TORCH_CHECK(q.is_cuda(), "q must be on a GPU");
  const torch::stable::accelerator::DeviceGuard guard(q.get_device_index());
  STD_TORCH_CHECK(device_attribute(cudaDevAttrComputeCapabilityMajor, q) >= 8,
                  "FlashAttention needs compute capability 8.0 (RTX 30) or newer");

  const Tensor out = given_out ? *given_out : torch::stable::new_empty(q, q.sizes());
  const Tensor lse = torch::stable::new_empty(q, {q.size(1), q.size(0)}, ScalarType::Float);
  const HeadSize& kernels = *std::find_if(std::begin(kHeadSizes), std::end(kHeadSizes),
                                          [&](const HeadSize& h) { return h.size >= head_size; });
  Flash_fwd_params params{};
  params.seqlen_q = static_cast<int>(max_seqlen_q);
  params.seqlen_k = static_cast<int>(max_seqlen_k);
  params.d_rounded = kernels.size;
  params.softmax_lse_ptr = lse.data_ptr();
  params.unpadded_lse = true;
  params.num_splits = 1;
  set_queries(params, q, out, cu_seqlens_q);
  set_keys(params, q, k, v, cu_seqlens_k, seqused_k, block_table);
  set_mask(params, is_causal, window_size_left, window_size_right);
  set_scores(params, q, softmax_scale, softcap, alibi_slopes);
  if (q.numel() == 0 || max_seqlen_q <= 0) return {out, lse};

  if (is_plain_decoding(params)) {
    group_query_heads(params);
    if (num_splits == 0) {
      params.num_splits = choose_splits(params, device_attribute(cudaDevAttrMultiProcessorCount, q));
    }
  }
  std::optional<Tensor> partial;  // each split's output, followed by each split's logarithms
  if (params.num_splits > 1) {
    const int64_t rows = params.num_splits * lse.numel();
    partial = torch::stable::new_empty(q, {rows * (kernels.size + 1)}, ScalarType::Float);
    params.oaccum_ptr = partial->data_ptr();
    params.softmax_lseaccum_ptr = static_cast<float*>(partial->data_ptr()) + rows * kernels.size;
  }
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(q.get_device_index(), &stream));
  check_cuda(kernels.launch(params, static_cast<cudaStream_t>(stream)));
  return {out, lse};
}

}  // namespace

STABLE_TORCH_LIBRARY(_vllm_fa2_C, library) {
  library.def(
      "varlen_fwd(Tensor! q, Tensor k, Tensor v, Tensor!? out, Tensor cu_seqlens_q, "
      "Tensor cu_seqlens_k, Tensor? seqused_k, Tensor? leftpad_k, Tensor? block_table, "
      "Tensor? alibi_slopes, int max_seqlen_q, int max_seqlen_k, float p_dropout, "
      "float softmax_scale, bool zero_tensors, bool is_causal, int window_size_left, "
      "int window_size_right, float softcap, bool return_softmax, int num_splits, Tensor? gen) "
      "-> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(_vllm_fa2_C, CUDA, library) {
  library.impl("varlen_fwd", TORCH_BOX(&varlen_fwd));
}

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, nullptr};
  return PyModule_Create(&module);
}
