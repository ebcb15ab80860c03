// The ATen ops that a stable kernel can reach through the dispatcher.
#include <algorithm>
#include <unordered_map>

#include "host_operations.h"
#include "line_operations.h"
#include "shim.h"

namespace nk::torch {

namespace {

// Takes over arguments, in the order of the op's schema. Each op reads all of them before it can fail.
class StackReader {
 public:
  explicit StackReader(const Slot* next) : next_(next) {}

  int64_t integer() { return *next_++; }
  bool flag() { return static_cast<uint8_t>(*next_++); }
  std::unique_ptr<AtenTensorOpaque> tensor() { return own<AtenTensorOpaque>(*next_++); }
  std::vector<int64_t> integers() { return integersOf(*next_++); }

  template <class T>
  std::optional<T> optional() {
    std::unique_ptr<Slot> inner = own<Slot>(*next_++);
    return inner ? std::optional(static_cast<T>(*inner)) : std::nullopt;
  }

  std::vector<int64_t> optionalIntegers() {
    std::optional<Slot> list = optional<Slot>();
    return list ? integersOf(*list) : std::vector<int64_t>{};
  }

  // The dtype, layout, device and pin_memory that every factory takes.
  struct Options {
    operator TensorOptions() const {
      return {dtype, layout, device ? &deviceFor(*device >> 32, static_cast<int32_t>(*device)) : nullptr};
    }
    std::optional<int32_t> dtype, layout;
    std::optional<Slot> device, pinned;
  };
  Options options() { return {optional<int32_t>(), optional<int32_t>(), optional<Slot>(), optional<Slot>()}; }

 private:
  template <class T>
  static std::unique_ptr<T> own(Slot slot) {
    return std::unique_ptr<T>(reinterpret_cast<T*>(slot));
  }

  static std::vector<int64_t> integersOf(Slot slot) {
    auto list = own<StableListOpaque>(slot);
    return {list->items.begin(), list->items.end()};
  }

  const Slot* next_;
};

const TensorView& viewOf(const std::unique_ptr<AtenTensorOpaque>& tensor) {
  return torch::viewOf(tensor.get());
}

TensorView newEmpty(StackReader in) {
  auto [model, shape, options] = std::tuple{in.tensor(), in.integers(), in.options()};
  return empty(shape, options, &viewOf(model));
}

// Writes a result to an op's `out` argument.
TensorView store(const TensorView& out, const TensorView& result) {
  if (!std::ranges::equal(shapeOf(result), shapeOf(out))) {
    refuse("a result of shape " + formatSizes(shapeOf(result)) + " in an output of shape " +
           formatSizes(shapeOf(out)));
  }
  return copyInto(out, result);
}

template <TensorView (*operation)(const TensorView&, const TensorView&)>
TensorView ofTwoTensors(StackReader in) {
  auto [self, other] = std::tuple{in.tensor(), in.tensor()};
  return operation(viewOf(self), viewOf(other));
}

template <TensorView (*operation)(const TensorView&, Sizes)>
TensorView ofTensorAndSizes(StackReader in) {
  auto [self, sizes] = std::tuple{in.tensor(), in.integers()};
  return operation(viewOf(self), sizes);
}

// Every op here has one result, a tensor. Braced lists are used to read arguments: they run left to right.
const std::unordered_map<std::string_view, TensorView (*)(StackReader)> kAtenOps = {
    {"aten::new_empty", newEmpty},
    {"aten::new_zeros", [](StackReader in) { return filled(newEmpty(in), 0); }},
    {"aten::empty.memory_format",
     [](StackReader in) {
       auto [shape, options, format] = std::tuple{in.integers(), in.options(), in.optional<int32_t>()};
       if (format.value_or(kContiguousFormat) != kContiguousFormat) refuse("a channels-last tensor");
       return empty(shape, options);
     }},
    {"aten::zeros",
     [](StackReader in) {
       auto [shape, options] = std::tuple{in.integers(), in.options()};
       return filled(empty(shape, options), 0);
     }},
    {"aten::empty_strided",
     [](StackReader in) {
       auto [shape, strides, options] = std::tuple{in.integers(), in.integers(), in.options()};
       return emptyStrided(shape, strides, options);
     }},
    {"aten::empty_like",
     [](StackReader in) {
       auto [self, options, format] = std::tuple{in.tensor(), in.options(), in.optional<int32_t>()};
       return emptyLike(viewOf(self), options, format);
     }},
    {"aten::clone",
     [](StackReader in) {
       auto [self, format] = std::tuple{in.tensor(), in.optional<int32_t>()};
       return convert(viewOf(self), {}, format, true);
     }},
    {"aten::contiguous",
     [](StackReader in) {
       auto [self, format] = std::tuple{in.tensor(), in.integer()};
       return convert(viewOf(self), {}, format, false);
     }},
    {"aten::to.dtype_layout",
     [](StackReader in) {
       auto [self, options, nonBlocking, always, format] =
           std::tuple{in.tensor(), in.options(), in.flag(), in.flag(), in.optional<int32_t>()};
       return convert(viewOf(self), options, format, always);
     }},
    {"aten::zero_", [](StackReader in) { return filled(viewOf(in.tensor()), 0); }},
    {"aten::copy_", ofTwoTensors<copyInto>},
    {"aten::sum.dim_IntList",
     [](StackReader in) {
       auto [self, over, keep, dtype] =
           std::tuple{in.tensor(), in.optionalIntegers(), in.flag(), in.optional<int32_t>()};
       return sum(viewOf(self), over, keep, dtype);
     }},
    {"aten::sum.IntList_out",
     [](StackReader in) {
       auto [self, over, keep, dtype, out] =
           std::tuple{in.tensor(), in.optionalIntegers(), in.flag(), in.optional<int32_t>(), in.tensor()};
       return store(viewOf(out),
                    sum(viewOf(self), over, keep, dtype.value_or(toScalarType(viewOf(out).dtype))));
     }},
    {"aten::transpose.int",
     [](StackReader in) {
       auto [self, first, second] = std::tuple{in.tensor(), in.integer(), in.integer()};
       return transpose(viewOf(self), first, second);
     }},
    {"aten::permute", ofTensorAndSizes<permute>},
    {"aten::reshape", ofTensorAndSizes<reshape>},
    {"aten::view",
     [](StackReader in) {
       auto [self, shape] = std::tuple{in.tensor(), in.integers()};
       std::optional<TensorView> view = tryView(viewOf(self), shape);
       if (!view)
         refuse("a view of shape " + formatSizes(shape) + ", which the tensor's strides do not allow");
       return *view;
     }},
    {"aten::view.dtype",
     [](StackReader in) {
       auto [self, dtype] = std::tuple{in.tensor(), in.integer()};
       return reinterpret(viewOf(self), fromScalarType(dtype));
     }},
    {"aten::flatten.using_ints",
     [](StackReader in) {
       auto [self, first, last] = std::tuple{in.tensor(), in.integer(), in.integer()};
       return flatten(viewOf(self), first, last);
     }},
    {"aten::squeeze.dim",
     [](StackReader in) {
       auto [self, dimension] = std::tuple{in.tensor(), in.integer()};
       return squeeze(viewOf(self), dimension);
     }},
    {"aten::unsqueeze",
     [](StackReader in) {
       auto [self, dimension] = std::tuple{in.tensor(), in.integer()};
       return unsqueeze(viewOf(self), dimension);
     }},
    {"aten::select.int",
     [](StackReader in) {
       auto [self, dimension, index] = std::tuple{in.tensor(), in.integer(), in.integer()};
       return select(viewOf(self), dimension, index);
     }},
    {"aten::slice.Tensor",
     [](StackReader in) {
       auto [self, dimension, start, end, step] = std::tuple{
           in.tensor(), in.integer(), in.optional<int64_t>(), in.optional<int64_t>(), in.integer()};
       return slice(viewOf(self), dimension, start, end, step);
     }},
    {"aten::expand", ofTensorAndSizes<expand>},
    {"aten::flip", ofTensorAndSizes<flip>},
    {"aten::index_select",
     [](StackReader in) {
       auto [self, dimension, indices] = std::tuple{in.tensor(), in.integer(), in.tensor()};
       return indexSelect(viewOf(self), dimension, viewOf(indices));
     }},
    {"aten::masked_select", ofTwoTensors<maskedSelect>},
    {"aten::matmul", ofTwoTensors<matmul>},
    {"aten::mm", ofTwoTensors<matmul>},
    {"aten::mm.out",
     [](StackReader in) {
       auto [left, right, out] = std::tuple{in.tensor(), in.tensor(), in.tensor()};
       return store(viewOf(out), matmul(viewOf(left), viewOf(right)));
     }},
};

Slot slotOf(TensorView tensor) { return reinterpret_cast<Slot>(newHandle(std::move(tensor))); }

// The ops with other results, which they write to the stack themselves.
const std::unordered_map<std::string_view, void (*)(StackReader, Slot*)> kOtherAtenOps = {
    {"aten::sort.stable",
     [](StackReader in, Slot* results) {
       auto [self, stable, dimension, descending] =
           std::tuple{in.tensor(), in.optional<bool>(), in.integer(), in.flag()};
       auto [values, indices] = sort(viewOf(self), dimension, descending);
       results[0] = slotOf(values);
       results[1] = slotOf(indices);
     }},
    // CPU tensors are in pageable memory here.
    {"aten::is_pinned",
     [](StackReader in, Slot* results) {
       auto [self, device] = std::tuple{in.tensor(), in.optional<Slot>()};
       results[0] = false;
     }},
};

}  // namespace

bool suppliesAtenOp(std::string_view name) {
  auto isOverload = [&](const auto& op) { return op.first.substr(0, op.first.find('.')) == name; };
  return std::ranges::any_of(kAtenOps, isOverload) || std::ranges::any_of(kOtherAtenOps, isOverload);
}

NK_SHIM Status aoti_torch_call_dispatcher(const char* name, const char* overload, Slot* stack) {
  return attempt([&] {
    std::string fullName = *overload ? std::string(name) + "." + overload : name;
    if (auto op = kAtenOps.find(fullName); op != kAtenOps.end()) {
      stack[0] = slotOf(op->second(StackReader(stack)));
    } else if (auto other = kOtherAtenOps.find(fullName); other != kOtherAtenOps.end()) {
      other->second(StackReader(stack), stack);
    } else {
      refuse("the op " + fullName + ", which only libtorch has. Use a classic torch variant of this kernel");
    }
  });
}

// The versions let libtorch adapt to schemas that have changed. None of these has.

NK_SHIM Status torch_call_dispatcher(const char* name, const char* overload, Slot* stack, uint64_t) {
  return aoti_torch_call_dispatcher(name, overload, stack);
}

NK_SHIM Status torch_call_dispatcher_v2(const char* name, const char* overload, Slot* stack, uint64_t,
                                        uint64_t) {
  return aoti_torch_call_dispatcher(name, overload, stack);
}

}  // namespace nk::torch
