// What the torch loaders need from the ELF dynamic linker, beyond the plain loading in system.h.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nk::system {

// The edits to make to a library, as planned by lib/loaders/elf/plan-relink.ts.
struct RelinkPlan {
  struct Patch {
    int64_t offset;
    std::string_view bytes;
  };
  struct Extent {
    int64_t offset = 0, address = 0, size = 0;
  };

  std::vector<Patch> patches;
  Extent constructors;
  Extent deviceCode;
};

// Loads a library from an edited in-memory copy. A torch kernel names libtorch's libraries as dependencies.
// Stand-ins under those names would shut the real ones out of the process for good, so the copy drops the
// names and has its imports bound beforehand.
//
// The library stays open until the process ends. Its constructors have not run yet.
// Throws LOAD_FAILED with the loader's own text.
void* openRelinked(const std::string& path, const RelinkPlan& plan);

// Runs a relinked library's static constructors. Doing so outside dlopen lets their exceptions be caught.
void runConstructors(void* library, const RelinkPlan& plan);

// A function that this addon exports, or null.
void* findOwnSymbol(const std::string& name);

// A symbol from the process's global scope, or null.
void* findGlobalSymbol(const std::string& name);

// Adds the system's libstdc++ to the global scope, so that libraries opened later bind to it first.
void makeCxxRuntimeGlobal();

}  // namespace nk::system
