#include "launch.cuh"

template cudaError_t flash::launch<128>(const Flash_fwd_params&, cudaStream_t);
