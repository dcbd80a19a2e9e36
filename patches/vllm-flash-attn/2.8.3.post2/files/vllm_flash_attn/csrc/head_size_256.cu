#include "launch.cuh"

template cudaError_t flash::launch<256>(const Flash_fwd_params&, cudaStream_t);
