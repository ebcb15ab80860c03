# The core addon. It opens libcuda and libtvm_ffi at run time and links neither.
# It holds the host code of the built-in kernels, whose device code is in the packs.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS binding/*.cc cuda/*.cc)
set_property(SOURCE binding/abi/builtin/builtins.cc PROPERTY COMPILE_DEFINITIONS NK_KERNEL_SOURCES="${NK_KERNEL_SOURCES}")
# Its loops vectorise only without errno and floating-point traps, and its registers hold lanes of any type.
set_property(SOURCE cuda/ops/elementwise/interpreter.cc PROPERTY COMPILE_OPTIONS
  -fno-math-errno -fno-trapping-math -fwrapv -fno-strict-aliasing --param=vect-epilogues-nomask=0)
# They pass vectors by value, but only between functions that are inlined into one another.
set_property(SOURCE cuda/formats/cpu.cc cuda/ops/matmul/cpu_dots.cc PROPERTY COMPILE_OPTIONS -Wno-psabi)
# linux.cmake and windows.cmake add the sources that only one system has.
set(linux_sources ${core_sources})
set(linux_only "/binding/(abi/torch/|os/(dynamic_linker|forwarding|system_linux)|exports/forwarding)")
list(FILTER linux_sources INCLUDE REGEX "${linux_only}")
list(FILTER core_sources EXCLUDE REGEX "${linux_only}|/system_windows")

# The runtimes that the package carries unchanged.
foreach(library IN LISTS NK_CARRIED_LIBRARIES)
  cmake_path(GET library FILENAME name)
  add_custom_command(OUTPUT "${NK_OUTPUT_DIR}/${name}" DEPENDS "${library}" COMMENT "Copying ${name}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${library}" "${NK_OUTPUT_DIR}/${name}" VERBATIM)
  list(APPEND carried "${NK_OUTPUT_DIR}/${name}")
endforeach()

add_library(binding_headers INTERFACE)
target_include_directories(binding_headers INTERFACE binding cuda include "${CMAKE_BINARY_DIR}/generated")
target_include_directories(binding_headers SYSTEM INTERFACE
  ${CMAKE_JS_INC} "${NK_CUDA_INCLUDE_DIR}" "${NK_TVM_FFI_INCLUDE_DIR}")
# A worker that is being terminated can no longer be thrown at, which would otherwise abort the process.
target_compile_definitions(binding_headers INTERFACE
  NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)

add_library(core_addon MODULE ${core_sources})
set_target_properties(core_addon PROPERTIES PREFIX "" OUTPUT_NAME node-kernels SUFFIX .node)
target_link_libraries(core_addon PRIVATE binding_headers)
add_custom_target(core DEPENDS ${carried})
add_dependencies(core core_addon)

string(TOLOWER "${CMAKE_SYSTEM_NAME}" system)
include(cmake/${system}.cmake)
