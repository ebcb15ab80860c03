# Settings of every binary.
if(NOT NK_OUTPUT_DIR)
  message(FATAL_ERROR "Run `npm run build`: it fetches the toolchain and tells CMake where it is.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${NK_OUTPUT_DIR}")
# Binaries are used where they are built, so they must not point into this machine's folders.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers ${NK_HOST_FLAGS})
add_link_options(LINKER:--as-needed LINKER:--gc-sections LINKER:--exclude-libs,ALL ${NK_LINK_FLAGS})
