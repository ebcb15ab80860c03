// Runs NVRTC on the thread pool. The library is opened by path, so the addon builds and loads without it.
#include "module.h"
#include "os/system.h"

namespace nk {

namespace {

using Strings = std::vector<std::string>;

Strings stringsOf(Napi::Value value) {
  auto array = value.As<Napi::Array>();
  Strings strings;
  for (uint32_t i = 0; i < array.Length(); ++i) strings.push_back(textOf(array.Get(i)));
  return strings;
}

std::vector<const char*> pointersTo(const Strings& strings) {
  std::vector<const char*> pointers;
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

class Compilation : public Napi::AsyncWorker {
 public:
  explicit Compilation(Napi::Object request)
      : Napi::AsyncWorker(request.Env()),
        deferred(request.Env()),
        libraries_(stringsOf(request.Get("libraries"))),
        source_(textOf(request.Get("source"))),
        fileName_(textOf(request.Get("fileName"))),
        headerNames_(stringsOf(request.Get("headerNames"))),
        headers_(stringsOf(request.Get("headers"))),
        flags_(stringsOf(request.Get("flags"))),
        names_(stringsOf(request.Get("names"))) {}

  Napi::Promise::Deferred deferred;

 private:
  // Every NVRTC function returns an int-sized status, zero for success.
  template <class... Parameters>
  int call(const std::string& name, Parameters... parameters) {
    void* function = system::findSymbol(library_, name);
    if (!function) throw Failure("NO_TOOLCHAIN", libraries_.back() + " has no function " + name);
    return reinterpret_cast<int (*)(Parameters...)>(function)(parameters...);
  }

  template <class... Parameters>
  void require(const std::string& name, Parameters... parameters) {
    if (int status = call(name, parameters...)) {
      throw Failure("NO_TOOLCHAIN", name + " failed with status " + std::to_string(status));
    }
  }

  std::string output(const std::string& getter) {
    size_t size = 0;
    if (call(getter + "Size", program_, &size) != 0 || size == 0) return "";
    std::string bytes(size, '\0');
    require(getter, program_, bytes.data());
    return bytes;
  }

  void Execute() override {
    for (const std::string& path : libraries_) library_ = system::openLibraryKeepingSignals(path);
    require("nvrtcCreateProgram", &program_, source_.c_str(), fileName_.c_str(),
            static_cast<int>(headers_.size()), pointersTo(headers_).data(), pointersTo(headerNames_).data());
    std::shared_ptr<void> destroy(nullptr, [this](void*) { call("nvrtcDestroyProgram", &program_); });
    for (const std::string& name : names_) require("nvrtcAddNameExpression", program_, name.c_str());
    succeeded_ = call("nvrtcCompileProgram", program_, static_cast<int>(flags_.size()),
                      pointersTo(flags_).data()) == 0;
    log_ = output("nvrtcGetProgramLog").c_str();
    if (!succeeded_) return;
    cubin_ = output("nvrtcGetCUBIN");
    ptx_ = output("nvrtcGetPTX").c_str();
    for (const std::string& name : names_) {
      const char* symbol;
      require("nvrtcGetLoweredName", program_, name.c_str(), &symbol);
      symbols_.push_back(symbol);
    }
  }

  void OnOK() override {
    Napi::Object result = Napi::Object::New(Env());
    result.Set("succeeded", succeeded_);
    result.Set("log", log_);
    result.Set("cubin", Napi::Buffer<char>::Copy(Env(), cubin_.data(), cubin_.size()));
    result.Set("ptx", ptx_);
    result.Set("symbols", arrayOf(Env(), symbols_));
    deferred.Resolve(result);
  }

  void OnError(const Napi::Error& error) override { deferred.Reject(error.Value()); }

  const Strings libraries_;
  const std::string source_, fileName_;
  const Strings headerNames_, headers_, flags_, names_;

  void* library_ = nullptr;
  void* program_ = nullptr;
  bool succeeded_ = false;
  std::string log_, cubin_, ptx_;
  Strings symbols_;
};

}  // namespace

void defineNvrtc(Exports& exports) {
  exports.define("runNvrtc", [](Runtime&, Arguments info) {
    auto* compilation = new Compilation(info[0].As<Napi::Object>());  // deletes itself when done
    compilation->Queue();
    return compilation->deferred.Promise();
  });
}

}  // namespace nk
