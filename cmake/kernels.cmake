# The kernel addons: <flavour>/kernels.so, each exporting the built-in ops as tvm-ffi functions.
add_library(kernel_headers INTERFACE)
target_include_directories(kernel_headers INTERFACE cuda)
target_include_directories(kernel_headers SYSTEM INTERFACE "${NK_TVM_FFI_INCLUDE_DIR}" "${NK_CUDA_INCLUDE_DIR}")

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

# nvcc runs as a custom command rather than as CMake's CUDA language. So it can be given relative paths,
# and a host toolkit can cross-compile without the target's. It hashes the source's absolute path into
# symbol names unless --orig_src_path_name gives it another.
function(nk_compile_cuda objects_variable flavour)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" cuda/*.cu)
  file(RELATIVE_PATH root "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
  string(REGEX REPLACE "/$" "" root "${root}")
  file(CREATE_LINK "${NK_TVM_FFI_INCLUDE_DIR}" "${PROJECT_BINARY_DIR}/tvm-ffi" SYMBOLIC)
  set(objects "")
  foreach(source IN LISTS sources)
    set(object "objects/${flavour}/${source}.o")
    string(MAKE_C_IDENTIFIER "${source}" module)
    cmake_path(GET object PARENT_PATH folder)
    file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
    # The top of that file says why.
    string(COMPARE NOTEQUAL "${source}" cuda/megakernel/decode.cu may_fuse)
    add_custom_command(OUTPUT "${object}" DEPENDS "${source}" "${NK_NVCC}" DEPFILE "${object}.d"
      COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} "${NK_NVCC}" ${NK_NVCC_FLAGS} -ccbin "${CMAKE_CXX_COMPILER}"
        -std=c++20 -O3 -DNDEBUG --expt-relaxed-constexpr -Xfatbin=-compress-all ${ARGN}
        $<$<NOT:${may_fuse}>:-fmad=false>
        -Xcompiler=-fPIC,-fvisibility=hidden "-I${root}/cuda" -isystem tvm-ffi
        -DNK_MODULE_NAME=nk_${module} -include "${root}/cmake/module-name.cuh"
        "-Xcudafe=--orig_src_path_name=${source}"
        -MD -MF "${object}.d" -c "${root}/${source}" -o "${object}"
      COMMENT "Building ${source} for ${flavour}" VERBATIM COMMAND_EXPAND_LISTS)
    list(APPEND objects "${PROJECT_BINARY_DIR}/${object}")
  endforeach()
  set(${objects_variable} ${objects} PARENT_SCOPE)
endfunction()

# NK_FLAVOURS lists name:target, such as cuda13-sm90:sm_90a or cuda13-ptx:compute_80.
function(nk_add_cuda_flavours)
  file(GLOB_RECURSE glue_sources CONFIGURE_DEPENDS cuda/ops.cc)
  if(glue_sources)
    # The glue has slow headers and no device code, so all flavours share one compilation of it.
    add_library(glue OBJECT ${glue_sources})
    target_link_libraries(glue PRIVATE kernel_headers)
    set(glue_objects $<TARGET_OBJECTS:glue>)
  endif()
  target_link_libraries(kernel_headers INTERFACE "${NK_CUDART_STATIC}" ${CMAKE_DL_LIBS} pthread rt)

  foreach(entry IN LISTS NK_FLAVOURS)
    string(REGEX REPLACE "[:_]" ";" fields "${entry}")
    list(POP_FRONT fields flavour code architecture)
    string(REGEX MATCH "[0-9]+" sm "${architecture}")
    string(COMPARE EQUAL "${architecture}" 90a is_hopper)
    nk_compile_cuda(objects ${flavour} -DNK_SM=${sm} -DNK_HOPPER=${is_hopper}
      -gencode=arch=compute_${architecture},code=${code}_${architecture})
    nk_add_kernel_addon(${flavour} ${objects} ${glue_objects})
  endforeach()
endfunction()
