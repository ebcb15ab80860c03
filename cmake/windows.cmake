# The core addon for Windows, cross-compiled with MinGW-w64.
target_sources(core_addon PRIVATE binding/os/system_windows.cc)
# The C++ runtime is linked in. The C runtime is the UCRT, which is part of Windows 10.
target_link_options(core_addon PRIVATE -static LINKER:--no-insert-timestamp)
# GCC spills AVX registers as if the stack were aligned to 32 bytes, which on Windows it is not (GCC bug 54412).
target_compile_options(core_addon PRIVATE -Wa,-muse-unaligned-vector-move)

# Node-API comes from the program that loads the addon, which need not be called node.exe. So its functions are
# delay-loaded, and a hook in system_windows.cc says where from.
set(node_api "${PROJECT_SOURCE_DIR}/node_modules/node-api-headers/def/node_api.def")
add_custom_command(OUTPUT libnode_api.a DEPENDS "${node_api}" VERBATIM
  COMMAND "${CMAKE_DLLTOOL}" --input-def "${node_api}" --output-delaylib libnode_api.a)
target_sources(core_addon PRIVATE libnode_api.a)
target_link_libraries(core_addon PRIVATE "${PROJECT_BINARY_DIR}/libnode_api.a")
