#
# CUDA set-up for MSVC. Included after find_package(Torch).
#

# A CUDA build of torch enables CUDA from its own CMake files. The extensions
# use only torch's stable C interface, so a CPU build of torch has every header
# they need, and this block does the rest. torch_cuda.lib must be on LIB.
if(NOT CUDA_FOUND)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(CUDA_FOUND TRUE)
  set(CUDA_VERSION "${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
  cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH CUDA_TOOLKIT_ROOT_DIR)

  string(REPLACE " " ";" _archs "$ENV{TORCH_CUDA_ARCH_LIST}")
  if(NOT _archs)
    message(FATAL_ERROR "Set TORCH_CUDA_ARCH_LIST, for example to 8.6.")
  endif()
  foreach(_arch IN LISTS _archs)
    string(REGEX REPLACE "[.]|[+]PTX" "" _arch "${_arch}")
    string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_${_arch},code=sm_${_arch}")
  endforeach()
  string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr --expt-extended-lambda")
  set_property(TARGET torch APPEND PROPERTY INTERFACE_LINK_LIBRARIES torch_cuda.lib)
endif()

# On Linux the kernels find cuBLAS through libtorch_cuda. A DLL has to
# name each library that it imports from.
set_property(TARGET torch APPEND PROPERTY INTERFACE_LINK_LIBRARIES cublas.lib)

foreach(_flag /Zc:preprocessor /Zc:__cplusplus /bigobj /utf-8)
  string(APPEND CMAKE_CXX_FLAGS " ${_flag}")
  string(APPEND CMAKE_CUDA_FLAGS " -Xcompiler=${_flag}")
endforeach()
add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _USE_MATH_DEFINES)

set(_compat "${PROJECT_SOURCE_DIR}/csrc/core/msvc_compat.h")
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:/FI${_compat}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:SHELL:-include \"${_compat}\">")

# vLLM joins the folders of a generator's PYTHONPATH with colons, which Windows
# does not split. Python also looks beside a script, so Machete's modules go there.
cmake_path(CONVERT "$ENV{VLLM_CUTLASS_SRC_DIR}" TO_CMAKE_PATH_LIST _cutlass)
file(GLOB _modules
  "${PROJECT_SOURCE_DIR}/csrc/cutlass_extensions/*.py"
  "${_cutlass}/python/cutlass_library")
file(COPY ${_modules} DESTINATION "${PROJECT_SOURCE_DIR}/csrc/quantization/machete")

include(${CMAKE_CURRENT_LIST_DIR}/windows_sources.cmake)
cmake_language(DEFER CALL adjust_cuda_sources _C_stable_libtorch)
cmake_language(DEFER CALL adjust_cuda_sources _moe_C_stable_libtorch)
