// Classic kernels: they register with the real libtorch, and are called through its dispatcher.
#include <algorithm>
#include <utility>

#include "libtorch.h"
#include "log_capture.h"

namespace nk::torch {

namespace {

class ClassicLibrary : public Library {
 public:
  explicit ClassicLibrary(const Libtorch& libtorch) : libtorch_(libtorch) {}

  // libtorch's C dispatcher, as of 2.16, encodes the first result by the last one's type, and so on inwards.
  // That does no harm between Tensor and Tensor?, as long as the results are read the same way.
  Signature prepare(Signature signature) const override {
    std::vector<std::string> mirrored(signature.results.rbegin(), signature.results.rend());
    if (mirrored == signature.results || !mirrorsResultTypes()) return signature;
    auto required = [](std::string_view type) { return type.substr(type[0] == kOptional); };
    if (!std::ranges::equal(mirrored, signature.results, {}, required, required)) {
      throw Failure("LOAD_FAILED",
                    "This op returns values of several types, which this libtorch's C interface mixes up. "
                    "Use a stable-ABI build of the kernel.");
    }
    signature.results = std::move(mirrored);
    return signature;
  }

  // libtorch can fail before and after the op too, as when its CUDA runtime refuses the driver.
  void call(size_t op, size_t key, const Signature& signature, const Call& call, Value& result) override {
    std::optional<LogCapture> log;
    if (!libtorch_.keepsErrors()) log.emplace();
    Library::call(op, key, signature, call, result);
  }

 private:
  // Tries an op of libtorch's own that returns a float and an int.
  bool mirrorsResultTypes() const {
    Slot stack[] = {libtorch_.scalarTensor(), false};
    LogCapture log;
    bool failed = libtorch_.dispatch({"aten::_choose_qparams_per_tensor", "", "", {}}, stack) != 0;
    LogCapture::take();
    return failed;
  }

  const SlotCodec& codec() const override { return libtorch_; }

  void collectOperators(const std::function<void()>& construct) override {
    std::set<Libtorch::OperatorName> before = libtorch_.operatorNames();
    construct();
    for (const auto& name : libtorch_.operatorNames()) {
      if (before.contains(name)) continue;
      if (auto op = libtorch_.describe(name)) operators.push_back(std::move(*op));
    }
  }

  void invoke(size_t op, size_t, const Signature&, Slot* stack) override {
    Libtorch::StreamGuard guard(libtorch_, *ActiveCall::current()->device);
    Libtorch::WithoutAutograd withoutAutograd(libtorch_);
    int32_t status = 0;
    enter([&] { status = libtorch_.dispatch(operators[op], stack); });
    if (status != 0) throw Failure("KERNEL_FAILED", libtorch_.lastError());
  }

  const Libtorch& libtorch_;
};

}  // namespace

std::unique_ptr<Library> makeClassicLibrary(const std::string& folder, bool cuda) {
  return std::make_unique<ClassicLibrary>(Libtorch::open(folder, cuda));
}

}  // namespace nk::torch
