# The kernel addons: <flavour>/kernels.so, each exporting the built-in ops as tvm-ffi functions.
add_library(kernel_headers INTERFACE)
target_include_directories(kernel_headers INTERFACE cuda)
target_include_directories(kernel_headers SYSTEM INTERFACE "${NK_TVM_FFI_INCLUDE_DIR}")

function(nk_add_kernel_addon flavour)
  if(NOT ARGN)
    add_custom_target(${flavour})
    return()
  endif()
  add_library(${flavour} MODULE ${ARGN})
  set_target_properties(${flavour} PROPERTIES
    PREFIX "" OUTPUT_NAME kernels LINKER_LANGUAGE CXX INSTALL_RPATH "$ORIGIN/.."
    LIBRARY_OUTPUT_DIRECTORY "${NK_OUTPUT_DIR}/${flavour}")
  target_link_libraries(${flavour} PRIVATE kernel_headers "${NK_TVM_FFI_LIBRARY}")
  target_link_options(${flavour} PRIVATE LINKER:--no-undefined)
endfunction()

function(nk_add_cpu_flavour)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS cuda/*.cpu.cc)
  nk_add_kernel_addon(cpu ${sources})
endfunction()

# NK_FLAVOURS lists name:architecture:code, such as cuda13-sm90:90a:sm or cuda13-ptx:80:compute.
# A macro, because a language can be enabled only at file scope.
macro(nk_add_cuda_flavours)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)

  file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS cuda/*.cu)
  file(GLOB_RECURSE glue_sources CONFIGURE_DEPENDS cuda/ops.cc)
  if(glue_sources)
    # The glue has slow headers and no device code, so all flavours share one compilation of it.
    add_library(glue OBJECT ${glue_sources})
    target_link_libraries(glue PRIVATE kernel_headers)
    target_include_directories(glue SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
    list(APPEND device_sources $<TARGET_OBJECTS:glue>)
  endif()

  foreach(entry IN LISTS NK_FLAVOURS)
    string(REPLACE ":" ";" fields "${entry}")
    list(POP_FRONT fields flavour architecture code)
    string(REGEX MATCH "[0-9]+" sm "${architecture}")
    string(COMPARE EQUAL "${architecture}" 90a is_hopper)
    nk_add_kernel_addon(${flavour} ${device_sources})
    target_compile_definitions(${flavour} PRIVATE NK_SM=${sm} NK_HOPPER=${is_hopper})
    set(flags --expt-relaxed-constexpr -Xfatbin=-compress-all
      -gencode=arch=compute_${architecture},code=${code}_${architecture})
    target_compile_options(${flavour} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
  endforeach()
endmacro()
