# Configured through cmake-js by `npm run build`, which finds the tools and sets the NK_* variables.
# One build tree holds the host binaries, or the kernel addons of one CUDA toolkit.
cmake_minimum_required(VERSION 3.24)
project(node_kernels LANGUAGES C CXX)

include(cmake/common.cmake)
include(cmake/kernels.cmake)

if(NK_NVCC)
  nk_add_cuda_flavours()
else()
  include(cmake/core.cmake)
  nk_add_cpu_flavour()
endif()
