// The core addon's calls to the operating system and to the compiler's ABI library. No file outside this
// folder includes a system header. system_linux.cc and system_windows.cc have the parts that differ. The
// folder's other files serve the torch loaders, which only Linux has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace nk::system {

extern const char* const kDriverLibrary;

// Libraries stay open until the process ends: CUDA holds pointers into them.
// Throws LOAD_FAILED with the loader's own text.
void* openLibrary(const std::string& path);
// As openLibrary, but null when no library of that name is installed.
void* openLibraryIfPresent(const std::string& name);
// As openLibrary, and undoes any crash handler that the library installs: V8 needs its own.
void* openLibraryKeepingSignals(const std::string& path);
void* findSymbol(void* library, const std::string& name);
#ifdef _WIN32
// The names that a DLL exports. None of its code runs. On Linux, lib/loaders/elf reads them.
std::vector<std::string> exportsOf(const std::string& path);
#endif
// The C++ declaration that a symbol stands for, or the symbol itself if it is not a mangled name.
std::string demangle(const std::string& symbol);

// Sets an environment variable for the libraries in this process.
void setVariable(const std::string& name, const std::string& value);

// Aligned to kAlignment. Null when there is not enough memory.
void* allocate(size_t bytes);
void release(void* memory);
// Gives the system the released memory that the C library has kept for reuse.
void trimHeap();
// Makes the first touch of a large, fresh range cheaper.
void preferHugePages(void* memory, size_t bytes);
// Faults a range in at once, which is several times quicker than page by page. Changes no contents.
void prepareForWriting(void* memory, size_t bytes);
// A memcpy for data that a GPU reads next, which is slower from the processor's caches than from memory.
// `target` is aligned to 16 bytes.
void copyPastCaches(char* target, const char* source, size_t bytes);

// Reads from a file that Node has opened, and gives the number of bytes, which is 0 at the end of the file.
size_t readSome(int descriptor, int64_t position, void* target, size_t bytes);
// Reads exactly `bytes`, or throws.
void readFile(int descriptor, int64_t position, void* target, size_t bytes);

}  // namespace nk::system
