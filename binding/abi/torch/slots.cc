#include "slots.h"

#include <algorithm>
#include <bit>

namespace nk::torch {

namespace {

// Containers fail only for want of memory.
void succeed(int32_t status) {
  if (status != 0) throw std::bad_alloc();
}

Slot packDevice(int64_t ordinal) {
  return Slot(ordinal == kCpu ? kCpuType : kCudaType) << 32 | static_cast<uint32_t>(ordinal);
}

std::string deviceName(Slot slot) {
  int32_t type = slot >> 32, index = static_cast<int32_t>(slot);
  if (type == kCpuType) return "cpu";
  if (type != kCudaType)
    throw Failure("KERNEL_FAILED", "The kernel returned a device that is neither CPU nor CUDA.");
  return index < 0 ? "cuda" : "cuda:" + std::to_string(index);
}

void setText(Value& value, std::string_view text) {
  value.kind = Value::kString;
  value.text = text;
}

}  // namespace

const Enumeration& enumerationOf(char code) {
  return code == kLayout ? kLayouts : code == kMemoryFormat ? kMemoryFormats : kScalarTypes;
}

SlotCodec::SlotCodec(const std::function<void*(const char*)>& find) {
  bindFunction(newList_, find("torch_new_list_reserve_size"));
  bindFunction(pushBack_, find("torch_list_push_back"));
  bindFunction(listSize_, find("torch_list_size"));
  bindFunction(getItem_, find("torch_list_get_item"));
  bindFunction(deleteList_, find("torch_delete_list"));
  bindFunction(newString_, find("torch_new_string_handle"));
  bindFunction(stringLength_, find("torch_string_length"));
  bindFunction(stringData_, find("torch_string_c_str"));
  bindFunction(deleteString_, find("torch_delete_string"));
}

void SlotCodec::requireContainers() const {
  if (newList_ && newString_) return;
  throw Failure("KERNEL_FAILED",
                "This op takes or returns a list or a string, which needs libtorch 2.10 or newer.");
}

bool SlotCodec::accepts(const char* type, const Value& value) const {
  switch (*type) {
    case kTensor:
      return value.kind == Value::kTensor;
    case kOptional:
      return value.kind == Value::kNone || accepts(type + 1, value);
    case kInt:
      return value.kind == Value::kInt;
    case kFloat:
      return value.kind == Value::kFloat || value.kind == Value::kInt;
    case kBool:
      return value.kind == Value::kBool;
    case kList:
      requireContainers();
      return value.kind == Value::kList &&
             std::ranges::all_of(value.list, [&](const Value& item) { return accepts(type + 1, item); });
    case kString:
      requireContainers();
      return value.kind == Value::kString;
    case kScalarType:
      return value.kind == Value::kDType;
    case kDevice:
      return value.kind == Value::kDevice;
    case kLayout:
    case kMemoryFormat:
      return value.kind == Value::kString && enumerationOf(*type).numberOf(value.text) >= 0;
    default:
      return false;
  }
}

Slot SlotCodec::encode(const char* type, const Value& value) const {
  switch (*type) {
    case kTensor:
      return wrapTensor(value.tensor);
    case kOptional:
      // Kernels that target 2.12 or older free this with a plain `delete`.
      return value.kind == Value::kNone ? 0 : reinterpret_cast<Slot>(new Slot(encode(type + 1, value)));
    case kFloat:
      return std::bit_cast<Slot>(value.kind == Value::kInt ? static_cast<double>(value.integer) : value.real);
    case kList: {
      StableListOpaque* list;
      succeed(newList_(value.list.size(), &list));
      for (const Value& item : value.list) succeed(pushBack_(list, encode(type + 1, item)));
      return reinterpret_cast<Slot>(list);
    }
    case kString: {
      StringOpaque* string;
      succeed(newString_(value.text.data(), value.text.size(), &string));
      return reinterpret_cast<Slot>(string);
    }
    case kScalarType:
      return toScalarType(unpackDType(value.integer));
    case kDevice:
      return packDevice(value.integer);
    case kLayout:
    case kMemoryFormat:
      return enumerationOf(*type).numberOf(value.text);
    default:
      return value.integer;
  }
}

void SlotCodec::decode(const char* type, Slot slot, const Call& call, Value& value) const {
  switch (*type) {
    case kTensor:
      value.tensor = unwrapTensor(slot, call);
      if (value.tensor.storage) value.kind = Value::kTensor;
      return;
    case kOptional:
      if (std::unique_ptr<Slot> inner{reinterpret_cast<Slot*>(slot)}) decode(type + 1, *inner, call, value);
      return;
    case kFloat:
      value.kind = Value::kFloat;
      value.real = std::bit_cast<double>(slot);
      return;
    case kBool:
      value.kind = Value::kBool;
      value.integer = static_cast<uint8_t>(slot) != 0;
      return;
    case kList: {
      requireContainers();
      std::unique_ptr<StableListOpaque, decltype(deleteList_)> list(reinterpret_cast<StableListOpaque*>(slot),
                                                                    deleteList_);
      size_t size;
      succeed(listSize_(list.get(), &size));
      value.kind = Value::kList;
      value.list.resize(size);
      for (size_t i = 0; i < size; ++i) {
        Slot item;
        succeed(getItem_(list.get(), i, &item));
        decode(type + 1, item, call, value.list[i]);
      }
      return;
    }
    case kString: {
      requireContainers();
      std::unique_ptr<StringOpaque, decltype(deleteString_)> string(reinterpret_cast<StringOpaque*>(slot),
                                                                    deleteString_);
      const char* data;
      size_t length;
      succeed(stringData_(string.get(), &data) | stringLength_(string.get(), &length));
      return setText(value, {data, length});
    }
    case kDevice:
      return setText(value, deviceName(slot));
    case kScalarType:
    case kLayout:
    case kMemoryFormat:
      return setText(value, enumerationOf(*type).nameOf(static_cast<int32_t>(slot)));
    default:
      value.kind = Value::kInt;
      value.integer = slot;
  }
}

}  // namespace nk::torch
