// Stable-ABI kernels: how they register their ops, and how those are called.
#include <algorithm>
#include <map>

#include "shim.h"

// One STABLE_TORCH_LIBRARY block of a kernel.
class TorchLibraryOpaque {
 public:
  std::string space;
  std::string dispatchKey;
};

namespace nk::torch {

namespace {

using BoxedFunction = void (*)(Slot* stack, uint64_t arguments, uint64_t results);

// Ops by qualified name and overload. Definitions and implementations come in any order.
struct Registration {
  std::string schema;
  std::map<std::string, BoxedFunction> functions;
};
using Registrations = std::map<std::string, Registration>;

thread_local Registrations* loading = nullptr;

// `text` starts with the op's name, as a schema does.
Registration& registrationOf(const TorchLibraryOpaque& block, std::string_view text) {
  if (!loading) throw Failure("KERNEL_FAILED", "A kernel may register ops only while it is being loaded.");
  std::string name(text.substr(0, text.find('(')));
  std::erase_if(name, [](unsigned char letter) { return std::isspace(letter); });
  return (*loading)[name.find("::") == name.npos ? block.space + "::" + name : name];
}

class StableCodec : public SlotCodec {
 public:
  StableCodec() : SlotCodec(system::findOwnSymbol) {}

 private:
  Slot wrapTensor(const TensorView& tensor) const override {
    return reinterpret_cast<Slot>(newHandle(tensor));
  }

  TensorView unwrapTensor(Slot handle, const Call&) const override {
    std::unique_ptr<AtenTensorOpaque> tensor(reinterpret_cast<TensorHandle>(handle));
    return tensor ? std::move(tensor->view) : TensorView{};
  }
};

class StableLibrary : public Library {
  const SlotCodec& codec() const override { return codec_; }

  void collectOperators(const std::function<void()>& construct) override {
    Registrations found;
    std::unique_ptr<Registrations, void (*)(Registrations*)> scope(loading = &found,
                                                                   [](Registrations*) { loading = nullptr; });
    construct();
    for (const auto& [name, registration] : found) {
      size_t dot = std::min(name.find('.'), name.size());
      operators.push_back(
          {name.substr(0, dot), name.substr(std::min(dot + 1, name.size())), registration.schema, {}});
      functions_.emplace_back();
      for (const auto& [key, function] : registration.functions) {
        operators.back().keys.push_back(key);
        functions_.back().push_back(function);
      }
    }
  }

  void invoke(size_t op, size_t key, const Signature& signature, Slot* stack) override {
    enter([&] { functions_[op][key](stack, signature.arguments.size(), signature.results.size()); });
  }

  StableCodec codec_;
  std::vector<std::vector<BoxedFunction>> functions_;
};

}  // namespace

std::unique_ptr<Library> makeStableLibrary() { return std::make_unique<StableLibrary>(); }

NK_SHIM Status aoti_torch_library_init_impl(const char* space, const char* key, const char*, uint32_t,
                                            TorchLibraryOpaque** result) {
  return attempt([&] { *result = new TorchLibraryOpaque{space, key}; });
}

// What a definition block implements serves every device.
NK_SHIM Status aoti_torch_library_init_def(const char* space, const char* file, uint32_t line,
                                           TorchLibraryOpaque** result) {
  return aoti_torch_library_init_impl(space, "CompositeImplicitAutograd", file, line, result);
}

NK_SHIM Status aoti_torch_library_init_fragment(const char* space, const char* file, uint32_t line,
                                                TorchLibraryOpaque** result) {
  return aoti_torch_library_init_def(space, file, line, result);
}

NK_SHIM Status aoti_torch_delete_library_object(TorchLibraryOpaque* block) {
  return attempt([&] { delete block; });
}

NK_SHIM Status aoti_torch_library_def(TorchLibraryOpaque* block, const char* schema) {
  return attempt([&] { registrationOf(*block, schema).schema = schema; });
}

NK_SHIM Status torch_library_def_with_tags(TorchLibraryOpaque* block, const char* schema, const int32_t*,
                                           int32_t) {
  return aoti_torch_library_def(block, schema);
}

NK_SHIM Status aoti_torch_library_impl(TorchLibraryOpaque* block, const char* name, BoxedFunction function) {
  return attempt([&] { registrationOf(*block, name).functions[block->dispatchKey] = function; });
}

NK_SHIM Status torch_library_impl(TorchLibraryOpaque* block, const char* name, BoxedFunction function,
                                  uint64_t) {
  return aoti_torch_library_impl(block, name, function);
}

NK_SHIM Status torch_library_impl_v2(TorchLibraryOpaque* block, const char* name, BoxedFunction function,
                                     uint64_t, uint64_t) {
  return aoti_torch_library_impl(block, name, function);
}

// The module holds shape functions for torch's compiler.
NK_SHIM Status torch_library_set_python_module(TorchLibraryOpaque*, const char*, const char*) { return 0; }

}  // namespace nk::torch
