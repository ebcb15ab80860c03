target_link_libraries(core_addon PRIVATE ${CMAKE_DL_LIBS} pthread)
# Node unloads an addon with the last worker that used it, but other libraries keep pointers into this one.
target_link_options(core_addon PRIVATE LINKER:-z,nodelete)

# Both torch adapters are part of the core addon. They need no torch header or library.
set(cxx_support_source "${PROJECT_SOURCE_DIR}/binding/abi/torch/cxx_runtime/since_gcc_13.cc")
list(REMOVE_ITEM linux_sources "${cxx_support_source}")
target_sources(core_addon PRIVATE ${linux_sources})

# libtorch exports the libstdc++ functions that are newer than GCC 8, and kernels import them from it. This
# library supplies them in libtorch's place. It holds the compiler's whole archive and exports all of it, so the
# loader binds its internal calls to the process's libstdc++ wherever that has the symbol. Locales, streams and
# exception state therefore stay single.
add_library(cxx_support MODULE "${cxx_support_source}")
set_target_properties(cxx_support PROPERTIES LINK_OPTIONS "-s")
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.a
  OUTPUT_VARIABLE cxx_archive OUTPUT_STRIP_TRAILING_WHITESPACE)
# Some distributions package the archive separately. A development build there has only the source above.
if(IS_ABSOLUTE "${cxx_archive}")
  # Under its own name, the release build's --exclude-libs would hide its symbols.
  file(CREATE_LINK "${cxx_archive}" "${PROJECT_BINARY_DIR}/libcxx_exported.a" SYMBOLIC)
  target_link_libraries(cxx_support PRIVATE
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,${PROJECT_BINARY_DIR}/libcxx_exported.a>" pthread)
endif()
add_dependencies(core cxx_support)
