// Loads a kernel from an edited in-memory copy, as planned by lib/loaders/elf/plan-relink.ts.
//
// A torch kernel names libtorch's libraries as dependencies. Stand-ins under those names would shut the
// real ones out of the process for good, so the copy drops the names and has its imports bound beforehand.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nk::torch {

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

// The library stays open until the process ends. Its constructors have not run yet.
// Throws LOAD_FAILED with the loader's own text.
void* openRelinked(const std::string& path, const RelinkPlan& plan);

// Outside dlopen, an exception from a constructor can be caught.
void runConstructors(void* library, const RelinkPlan& plan);

// A function that this addon exports, or null.
void* findOwnSymbol(const std::string& name);

}  // namespace nk::torch
