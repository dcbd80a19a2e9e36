#include "launch.cuh"

template cudaError_t flash::launch<96>(const Flash_fwd_params&, cudaStream_t);
