#include <windows.h>
// These need windows.h first.
#include <delayimp.h>
#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <system_error>
#include <thread>

#include "cpu/threads.h"
#include "failure.h"
#include "system.h"

// Node-API's functions, the addon's only delay-loaded imports, are those of the running program.
extern "C" {
PfnDliHook __pfnDliNotifyHook2 = [](unsigned event, PDelayLoadInfo) -> FARPROC {
  return event == dliNotePreLoadLibrary ? reinterpret_cast<FARPROC>(GetModuleHandleW(nullptr)) : nullptr;
};
}

namespace nk::system {

namespace {

// Node unloads an addon with the last worker that used it, but the addon's threads run until the process
// ends.
[[gnu::constructor]] void stayLoaded() {
  HMODULE addon;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&stayLoaded), &addon);
}

// The system's text for the last error. std::system_category would give it in the ANSI code page.
std::string lastError() {
  const DWORD code = GetLastError();
  wchar_t text[512];
  const DWORD flags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  const DWORD length = FormatMessageW(flags, nullptr, code, 0, text, std::size(text), nullptr);
  const std::u8string message = std::filesystem::path(text, text + length).u8string();
  return std::string(message.begin(), message.end()) + "(error " + std::to_string(code) + ")";
}

// The loader takes a path of over 260 characters only in the extended form.
std::wstring loaderPath(const std::string& name) {
  const std::filesystem::path path(std::u8string(name.begin(), name.end()));
  if (!path.has_parent_path()) return path;
  const std::wstring full = std::filesystem::absolute(path).make_preferred();
  if (full.size() < MAX_PATH || full.starts_with(LR"(\\?\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

// Dependencies are looked for beside the library, beside the program and in System32, but never in the
// working folder, where anyone might have left one.
HMODULE load(const std::string& name) {
  const bool hasFolder = name.find_first_of("/\\") != std::string::npos;
  return LoadLibraryExW(
      loaderPath(name).c_str(), nullptr,
      LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (hasFolder ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
}

void* checked(void* handle, const std::string& path) {
  if (handle) return handle;
  const std::string reason = lastError();
  throw Failure("LOAD_FAILED", path + ": " + reason);
}

}  // namespace

const char* const kDriverLibrary = "nvcuda.dll";

void* openLibrary(const std::string& path) { return checked(load(path), path); }

void* openLibraryIfPresent(const std::string& name) {
  HMODULE library = load(name);
  return !library && GetLastError() == ERROR_MOD_NOT_FOUND ? nullptr : checked(library, name);
}

// V8 handles its faults before any handler that a library could install.
void* openLibraryKeepingSignals(const std::string& path) { return openLibrary(path); }

void setVariable(const std::string& name, const std::string& value) {
  SetEnvironmentVariableA(name.c_str(), value.c_str());
}

void* findSymbol(void* library, const std::string& name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name.c_str()));
}

std::vector<std::string> exportsOf(const std::string& path) {
  auto own = [&](void* handle, auto release) {
    return std::shared_ptr<void>(checked(handle == INVALID_HANDLE_VALUE ? nullptr : handle, path), release);
  };
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
  const auto file =
      own(CreateFileW(loaderPath(path).c_str(), GENERIC_READ, sharing, nullptr, OPEN_EXISTING, 0, nullptr),
          CloseHandle);
  const auto mapping =
      own(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY | SEC_IMAGE, 0, 0, nullptr), CloseHandle);
  const auto image = own(MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0), UnmapViewOfFile);
  // Windows has checked the headers, but not the export table.
  const char* base = static_cast<const char*>(image.get());
  const auto* headers = reinterpret_cast<const IMAGE_NT_HEADERS*>(
      base + reinterpret_cast<const IMAGE_DOS_HEADER*>(base)->e_lfanew);
  if (headers->FileHeader.Machine != IMAGE_FILE_MACHINE_AMD64)
    throw Failure("LOAD_FAILED", path + " was not built for x64.");
  const size_t size = headers->OptionalHeader.SizeOfImage;
  auto at = [&](size_t offset, size_t bytes) {
    if (offset + bytes > size) throw Failure("LOAD_FAILED", path + " has a damaged export table.");
    return base + offset;
  };
  const DWORD offset = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_EXPORT].VirtualAddress;
  if (offset == 0) return {};
  const auto* table =
      reinterpret_cast<const IMAGE_EXPORT_DIRECTORY*>(at(offset, sizeof(IMAGE_EXPORT_DIRECTORY)));
  const auto* offsets =
      reinterpret_cast<const DWORD*>(at(table->AddressOfNames, table->NumberOfNames * sizeof(DWORD)));
  std::vector<std::string> names;
  for (DWORD i = 0; i < table->NumberOfNames; ++i) {
    const char* name = at(offsets[i], 1);
    names.emplace_back(name, std::find(name, base + size, 0));
  }
  return names;
}

void* allocate(size_t bytes) { return _aligned_malloc(std::max<size_t>(bytes, 1), kAlignment); }

void release(void* memory) { _aligned_free(memory); }

// Windows takes a large block back as soon as it is released.
void trimHeap() {}

// Windows gives large pages only to programs with a special privilege, and cannot fault a range in at once.
void preferHugePages(void*, size_t) {}
void prepareForWriting(void*, size_t) {}

size_t readSome(int descriptor, int64_t position, void* target, size_t bytes) {
  // The descriptor belongs to Node's own copy of the C runtime.
  static const auto handleOf =
      reinterpret_cast<HANDLE (*)(int)>(findSymbol(GetModuleHandleW(nullptr), "uv_get_osfhandle"));
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(position);
  place.OffsetHigh = static_cast<DWORD>(position >> 32);
  DWORD count = 0;
  if (ReadFile(handleOf(descriptor), target, std::min<size_t>(bytes, 1 << 30), &count, &place)) return count;
  if (GetLastError() == ERROR_HANDLE_EOF) return 0;
  throw Failure("IO_ERROR", "Reading the file failed: " + lastError());
}

}  // namespace nk::system

int nk::cpu::usable_cores() { return std::max(1u, std::thread::hardware_concurrency()); }
