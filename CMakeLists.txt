# Configured through cmake-js by `npm run build`, which finds the tools and sets the NK_* variables.
# One build tree holds the host binaries of one platform, or the device code of one CUDA toolkit.
cmake_minimum_required(VERSION 3.24)
project(node_kernels LANGUAGES C CXX)

if(NK_NVCC)
  include(cmake/device.cmake)
else()
  include(cmake/common.cmake)
  include(cmake/core.cmake)
endif()
