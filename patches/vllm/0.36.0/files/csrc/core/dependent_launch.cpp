// Replaces the CUDA runtime's cudaLaunchKernelExC, in builds that hold PTX for
// an architecture before 9.0 (see cmake/windows_sources.cmake).
//
// Many kernels ask for a programmatic dependent launch, which lets them start
// before the previous kernel has finished. They then wait for its results, but
// only code that was compiled for 9.0 or newer has that wait. A newer GPU that
// runs older PTX would read those results too early, so such a kernel gets an
// ordinary launch.
#ifdef _WIN32

  #include <cuda_runtime_api.h>

  #include <vector>

// The same launch, but for what a null stream means.
extern "C" cudaError_t cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t* config,
                                                const void* kernel, void** arguments);

static bool can_wait_for_previous_kernel(const void* kernel) {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

extern "C" cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* requested, const void* kernel,
                                           void** arguments) {
  cudaLaunchConfig_t config = *requested;
  if (config.stream == nullptr) config.stream = cudaStreamLegacy;

  thread_local std::vector<cudaLaunchAttribute> kept;
  kept.clear();
  for (unsigned index = 0; index < config.numAttrs; index++) {
    const cudaLaunchAttribute& attribute = config.attrs[index];
    if (attribute.id != cudaLaunchAttributeProgrammaticStreamSerialization ||
        (attribute.val.programmaticStreamSerializationAllowed &&
         can_wait_for_previous_kernel(kernel))) {
      kept.push_back(attribute);
    }
  }
  config.attrs = kept.data();
  config.numAttrs = static_cast<unsigned>(kept.size());
  return cudaLaunchKernelExC_ptsz(&config, kernel, arguments);
}

#endif
