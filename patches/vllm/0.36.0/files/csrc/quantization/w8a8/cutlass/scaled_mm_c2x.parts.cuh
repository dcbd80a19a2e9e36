// Shares the kernels of scaled_mm_c2x.cu among eight objects. Each has one
// epilogue and one output type for every architecture, so they take equally
// long whatever the build is for. The main source keeps only host code.
#pragma once

#include <optional>

#include "scaled_mm_c2x.cuh"
#include "scaled_mm_c2x_sm75_dispatch.cuh"
#include "scaled_mm_c2x_sm80_dispatch.cuh"
#include "scaled_mm_c2x_sm89_fp8_dispatch.cuh"
#include "scaled_mm_c2x_sm89_int8_dispatch.cuh"

#include "cutlass_extensions/epilogue/scaled_mm_epilogues_c2x.hpp"

#define C2X_TENSOR torch::stable::Tensor const&
#define C2X_OPTIONAL std::optional<torch::stable::Tensor> const&

// The variable arguments are the epilogue's, after the two scales.
#define C2X_INSTANCE(DISPATCH, IN, OUT, EPILOGUE, ...)                           \
  template void vllm::DISPATCH<IN, cutlass::OUT, vllm::c2x::EPILOGUE>(           \
      torch::stable::Tensor&, C2X_TENSOR, C2X_TENSOR, C2X_TENSOR, C2X_TENSOR     \
      __VA_OPT__(, ) __VA_ARGS__);

#define C2X_INSTANCES(EXTERN, ...)                                               \
  EXTERN C2X_INSTANCE(cutlass_gemm_sm75_dispatch, int8_t, __VA_ARGS__)           \
  EXTERN C2X_INSTANCE(cutlass_gemm_sm80_dispatch, int8_t, __VA_ARGS__)           \
  EXTERN C2X_INSTANCE(cutlass_gemm_sm89_int8_dispatch, int8_t, __VA_ARGS__)      \
  EXTERN C2X_INSTANCE(cutlass_gemm_sm89_fp8_dispatch, cutlass::float_e4m3_t, __VA_ARGS__)

// Only the epilogues without a zero point have a batch-invariant form.
#define C2X_SYMMETRIC_INSTANCES(EXTERN, ...)                                     \
  C2X_INSTANCES(EXTERN, __VA_ARGS__)                                             \
  EXTERN C2X_INSTANCE(cutlass_gemm_sm89_fp8_batch_invariant_dispatch,            \
                      cutlass::float_e4m3_t, __VA_ARGS__)

#define C2X_PLAIN(EXTERN, OUT) C2X_SYMMETRIC_INSTANCES(EXTERN, OUT, ScaledEpilogue)
#define C2X_BIAS(EXTERN, OUT) C2X_SYMMETRIC_INSTANCES(EXTERN, OUT, ScaledEpilogueBias, C2X_TENSOR)
#define C2X_ZERO_POINT(EXTERN, OUT) \
  C2X_INSTANCES(EXTERN, OUT, ScaledEpilogueBiasAzp, C2X_TENSOR, C2X_OPTIONAL)
#define C2X_TOKEN_ZERO_POINTS(EXTERN, OUT) \
  C2X_INSTANCES(EXTERN, OUT, ScaledEpilogueBiasAzpToken, C2X_TENSOR, C2X_TENSOR, C2X_OPTIONAL)

#define C2X_PART1(EXTERN) C2X_PLAIN(EXTERN, half_t)
#define C2X_PART2(EXTERN) C2X_PLAIN(EXTERN, bfloat16_t)
#define C2X_PART3(EXTERN) C2X_BIAS(EXTERN, half_t)
#define C2X_PART4(EXTERN) C2X_BIAS(EXTERN, bfloat16_t)
#define C2X_PART5(EXTERN) C2X_ZERO_POINT(EXTERN, half_t)
#define C2X_PART6(EXTERN) C2X_ZERO_POINT(EXTERN, bfloat16_t)
#define C2X_PART7(EXTERN) C2X_TOKEN_ZERO_POINTS(EXTERN, half_t)
#define C2X_PART8(EXTERN) C2X_TOKEN_ZERO_POINTS(EXTERN, bfloat16_t)

#ifdef C2X_PART
C2X_PART()
#else
C2X_PART1(extern)
C2X_PART2(extern)
C2X_PART3(extern)
C2X_PART4(extern)
C2X_PART5(extern)
C2X_PART6(extern)
C2X_PART7(extern)
C2X_PART8(extern)
#endif
