# Device code. Each .cu file becomes one module for each pack: modules/<pack>/<path>.module, a cubin or PTX.
# scripts/build/pack.ts then compresses them into prebuilds/device.
#
# nvcc runs as a custom command rather than as CMake's CUDA language, so that it can be given relative paths.
# It hashes the source's absolute path into symbol names unless --orig_src_path_name gives it another.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" cuda/*.cu)
file(RELATIVE_PATH cuda_folder "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}/cuda")
# For DLPack's header.
file(CREATE_LINK "${NK_TVM_FFI_INCLUDE_DIR}" "${PROJECT_BINARY_DIR}/tvm-ffi" SYMBOLIC)

# NK_PACKS lists name:target, such as cuda13-sm90:sm_90a or cuda13-ptx:compute_80.
foreach(entry IN LISTS NK_PACKS)
  string(REPLACE ":" ";" fields "${entry}")
  list(POP_FRONT fields pack architecture)
  string(REGEX MATCH "^compute" is_ptx "${architecture}")
  set(modules "")
  foreach(source IN LISTS sources)
    string(REGEX REPLACE "^cuda/(.*)\\.cu$" "\\1" name "${source}")
    set(module "modules/${pack}/${name}.module")
    cmake_path(GET module PARENT_PATH folder)
    file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
    # The top of decode.cu says why that kernel must not fuse multiplies and adds.
    string(REGEX MATCH "^megakernel/decode/" is_decode "${name}")
    add_custom_command(OUTPUT "${module}" DEPENDS "${source}" "${NK_NVCC}" DEPFILE "${module}.d"
      COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} "${NK_NVCC}" -ccbin "${CMAKE_CXX_COMPILER}"
        -std=c++20 -O3 -DNDEBUG --expt-relaxed-constexpr -arch=${architecture}
        $<IF:$<BOOL:${is_ptx}>,-ptx,-cubin> $<$<BOOL:${is_decode}>:-fmad=false>
        "-I${cuda_folder}" -Igenerated -isystem tvm-ffi "-Xcudafe=--orig_src_path_name=${source}"
        -MD -MF "${module}.d" "${cuda_folder}/${name}.cu" -o "${module}"
      COMMENT "Building ${source} for ${pack}" VERBATIM COMMAND_EXPAND_LISTS)
    list(APPEND modules "${module}")
  endforeach()
  add_custom_target(${pack} DEPENDS ${modules})
endforeach()
