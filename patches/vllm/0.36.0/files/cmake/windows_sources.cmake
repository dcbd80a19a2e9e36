#
# Changes to the extensions' sources and their GPU architectures. They are made
# after CMakeLists.txt has run, so they do not depend on how it is written.
#

# Sets OUT to the highest of the numbers in ARGN from LOW to HIGH, or to nothing.
function(_highest_between OUT LOW HIGH)
  set(found "")
  foreach(number IN LISTS ARGN)
    if(number GREATER_EQUAL LOW AND number LESS_EQUAL HIGH)
      set(found ${number})
      set(LOW ${number})
    endif()
  endforeach()
  set(${OUT} "${found}" PARENT_SCOPE)
endfunction()

# Sets OUT to the architectures, such as 86, in the flags of SOURCE that match
# "code=<KIND>_<architecture><SUFFIX>".
function(_architectures_of OUT SOURCE KIND SUFFIX)
  get_property(options SOURCE "${SOURCE}" PROPERTY COMPILE_OPTIONS)
  string(REGEX MATCHALL "code=${KIND}_[0-9]+${SUFFIX}>" codes "${options}")
  list(TRANSFORM codes REPLACE "[^0-9]" "")
  set(${OUT} ${codes} PARENT_SCOPE)
endfunction()

# Sets OUT to the entries of TORCH_CUDA_ARCH_LIST that end in SUFFIX, as numbers.
function(_requested_architectures OUT SUFFIX)
  string(REGEX MATCHALL "[0-9]+[.][0-9]${SUFFIX}" entries "$ENV{TORCH_CUDA_ARCH_LIST}")
  list(TRANSFORM entries REPLACE "[^0-9]" "")
  set(${OUT} ${entries} PARENT_SCOPE)
endfunction()

# vLLM gives newer GPUs only PTX for some sources, Marlin among them, which the
# driver then compiles on the user's machine. Compile that PTX in the build.
function(_add_machine_code SOURCE)
  _architectures_of(machine_code "${SOURCE}" sm "[af]?")
  _architectures_of(ptx "${SOURCE}" compute "")
  _requested_architectures(requested "")
  foreach(arch IN LISTS requested)
    math(EXPR generation "${arch} / 10 * 10")
    _highest_between(usable ${generation} ${arch} ${machine_code})
    _highest_between(from 0 ${arch} ${ptx})
    if(from AND NOT usable)
      set_gencode_flag_for_srcs(SRCS "${SOURCE}" ARCH compute_${from} CODE sm_${arch})
    endif()
  endforeach()
endfunction()

# vLLM ignores "+PTX", because its Linux wheels hold machine code for every GPU.
# For "8.9+PTX", keep the PTX of the machine code that an 8.9 GPU would run.
function(_add_requested_ptx SOURCE)
  _architectures_of(machine_code "${SOURCE}" sm "")
  _architectures_of(ptx "${SOURCE}" compute "")
  _requested_architectures(requested "[+]PTX")
  foreach(arch IN LISTS requested)
    math(EXPR generation "${arch} / 10 * 10")
    _highest_between(from ${generation} ${arch} ${machine_code})
    if(from AND NOT from IN_LIST ptx)
      set_gencode_flag_for_srcs(SRCS "${SOURCE}" ARCH compute_${from} CODE compute_${from})
    endif()
  endforeach()
endfunction()

# The Hadamard transform's PTX for 8.0 has an instruction that is illegal from
# 9.0 on. Upstream's wheels give those GPUs the PTX for 9.0, so add that as well.
function(_add_hadamard_ptx SOURCE)
  _architectures_of(ptx "${SOURCE}" compute "")
  _requested_architectures(requested "[+]PTX")
  if(SOURCE MATCHES "/hadacore/" AND requested AND NOT 90 IN_LIST ptx)
    set_gencode_flag_for_srcs(SRCS "${SOURCE}" ARCH compute_90 CODE compute_90)
  endif()
endfunction()

# dependent_launch.cpp says why PTX from before 9.0 needs it. It defines a
# function of cudart.lib, and link.exe has no narrower way to allow that.
function(_guard_dependent_launches TARGET)
  _requested_architectures(requested "[+]PTX")
  _highest_between(old_ptx 0 89 ${requested})
  if(old_ptx)
    target_sources(${TARGET} PRIVATE "${PROJECT_SOURCE_DIR}/csrc/core/dependent_launch.cpp")
    target_link_options(${TARGET} PRIVATE /FORCE:MULTIPLE)
  endif()
endfunction()

# NAME.part1.cu, NAME.part2.cu and so on compile some of the kernels of NAME.cu,
# with the same flags. The macro tells NAME.cu to leave those kernels out.
function(_add_parts TARGET SOURCE)
  cmake_path(ABSOLUTE_PATH SOURCE OUTPUT_VARIABLE pattern)
  cmake_path(REPLACE_EXTENSION pattern LAST_ONLY ".part*.cu")
  file(GLOB parts "${pattern}")
  if(parts)
    set_property(SOURCE "${SOURCE}" APPEND PROPERTY COMPILE_OPTIONS -DVLLM_COMPILED_IN_PARTS)
    get_property(options SOURCE "${SOURCE}" PROPERTY COMPILE_OPTIONS)
    set_property(SOURCE ${parts} PROPERTY COMPILE_OPTIONS "${options}")
    target_sources(${TARGET} PRIVATE ${parts})
  endif()
endfunction()

function(adjust_cuda_sources TARGET)
  # This kernel needs the headers of DeepGEMM, which has no Windows port.
  foreach(property SOURCES COMPILE_DEFINITIONS)
    get_target_property(values ${TARGET} ${property})
    list(FILTER values EXCLUDE REGEX "fused_mqa_topk[.]cu$|VLLM_ENABLE_FUSED_MQA_TOPK")
    set_property(TARGET ${TARGET} PROPERTY ${property} ${values})
  endforeach()

  get_target_property(sources ${TARGET} SOURCES)
  list(FILTER sources INCLUDE REGEX "[.]cu$")
  list(REMOVE_DUPLICATES sources)
  foreach(source IN LISTS sources)
    # Machete runs on sm_90a only, but vLLM compiles it for every architecture.
    if(source MATCHES "/machete/generated/")
      set_property(SOURCE "${source}" PROPERTY COMPILE_OPTIONS)
      set_gencode_flags_for_srcs(SRCS "${source}" CUDA_ARCHS 9.0a)
    endif()
    _add_machine_code("${source}")
    _add_requested_ptx("${source}")
    _add_hadamard_ptx("${source}")
    _add_parts(${TARGET} "${source}")
  endforeach()
  _guard_dependent_launches(${TARGET})
endfunction()
