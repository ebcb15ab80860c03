#include "dynamic_linker.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "failure.h"
#include "system.h"

namespace nk::system {

namespace {

template <class Result>
Result checked(Result result, const char* doing) {
  if (result >= 0) return result;
  throw Failure("LOAD_FAILED", std::string(doing) + " failed: " + std::generic_category().message(errno));
}

struct Descriptor {
  ~Descriptor() {
    if (value >= 0) close(value);
  }
  int value;
};

void copyRange(int target, int source, off_t begin, off_t end) {
  checked(lseek(target, begin, SEEK_SET), "copying it");
  while (begin < end) {
    if (checked(sendfile(target, source, &begin, end - begin), "copying it") == 0) {
      throw Failure("LOAD_FAILED", "it changed while it was being read");
    }
  }
}

RelinkPlan::Extent wholePagesOf(const RelinkPlan::Extent& extent) {
  int64_t page = sysconf(_SC_PAGESIZE);
  int64_t skipped = -extent.offset & (page - 1);
  if (extent.size < skipped + page) return {};
  return {extent.offset + skipped, extent.address + skipped, (extent.size - skipped) & -page};
}

char* baseOf(void* library) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  return reinterpret_cast<char*>(map->l_addr);
}

}  // namespace

void* openRelinked(const std::string& path, const RelinkPlan& plan) {
  Descriptor file{checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "opening it")};
  off_t size = checked(lseek(file.value, 0, SEEK_END), "opening it");
  std::string label = path.substr(path.rfind('/') + 1, 200);
  Descriptor copy{checked(memfd_create(label.c_str(), MFD_CLOEXEC), "memfd_create")};

  // Device code can run to hundreds of megabytes, and nothing reads it before the constructors. The copy
  // has a hole there, which is then covered by the file's own pages.
  RelinkPlan::Extent hole = wholePagesOf(plan.deviceCode);
  checked(ftruncate(copy.value, size), "copying it");
  copyRange(copy.value, file.value, 0, hole.offset);
  copyRange(copy.value, file.value, hole.offset + hole.size, size);
  for (const auto& [offset, bytes] : plan.patches) {
    checked(pwrite(copy.value, bytes.data(), bytes.size(), offset), "copying it");
  }

  // With the process's number in place of "self", the path also works for a debugger.
  std::string copyPath = std::filesystem::canonical("/proc/self/fd") / std::to_string(copy.value);
  void* library = openLibrary(copyPath);
  // The loader knows libraries by path, so this number must never name another file.
  copy.value = -1;

  if (hole.size > 0) {
    void* pages = baseOf(library) + hole.address;
    void* mapped = mmap(pages, hole.size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.value, hole.offset);
    checked(mapped == MAP_FAILED ? -1 : 0, "mapping its device code");
  }
  return library;
}

void runConstructors(void* library, const RelinkPlan& plan) {
  using Constructor = void (*)(int argc, char** argv, char** environment);
  auto* table = reinterpret_cast<Constructor*>(baseOf(library) + plan.constructors.address);
  char* noArguments[] = {nullptr};
  for (size_t i = 0; i < plan.constructors.size / sizeof(Constructor); ++i) table[i](0, noArguments, environ);
}

void* findOwnSymbol(const std::string& name) {
  static void* const addon = [] {
    Dl_info info;
    dladdr(reinterpret_cast<void*>(&findOwnSymbol), &info);
    // Kernels call back into the addon from their destructors, so it has to outlive the last worker.
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  }();
  return findSymbol(addon, name);
}

void* findGlobalSymbol(const std::string& name) { return findSymbol(RTLD_DEFAULT, name); }

void makeCxxRuntimeGlobal() { dlopen("libstdc++.so.6", RTLD_NOW | RTLD_GLOBAL); }

}  // namespace nk::system
