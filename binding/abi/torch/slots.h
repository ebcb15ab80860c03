// torch's boxed calling convention: every argument and result is one 64-bit slot, owned by its receiver.
#pragma once

#include <string_view>

#include "call/call.h"
#include "constants.h"

struct StableListOpaque;
struct StringOpaque;

namespace nk::torch {

using Slot = uint64_t;

// A type as lib/loaders/torch/parameters.ts spells it: any number of kOptional and kList, then one other
// letter.
enum TypeCode : char {
  kOptional = '?',
  kList = '[',
  kTensor = 'T',
  kInt = 'i',
  kFloat = 'f',
  kBool = 'b',
  kString = 's',
  kScalarType = 'd',
  kDevice = 'D',
  kLayout = 'l',
  kMemoryFormat = 'm',
  // Has no values here. Under kOptional, it can be none.
  kUnsupported = 'x',
};

// Of kScalarType, kLayout or kMemoryFormat.
const Enumeration& enumerationOf(char code);

// Converts values for whoever implements the stable interface: this addon, or a real libtorch.
class SlotCodec {
 public:
  // `find` looks up that implementation's functions.
  explicit SlotCodec(const std::function<void*(const char*)>& find);
  virtual ~SlotCodec() = default;

  // Ask this of every argument first: a failure halfway through encoding would leave slots with no owner.
  bool accepts(const char* type, const Value& value) const;
  Slot encode(const char* type, const Value& value) const;
  // Consumes the slot.
  void decode(const char* type, Slot slot, const Call& call, Value& value) const;

 protected:
  virtual Slot wrapTensor(const TensorView& tensor) const = 0;
  // Consumes the handle. An undefined tensor has no storage.
  virtual TensorView unwrapTensor(Slot handle, const Call& call) const = 0;

 private:
  void requireContainers() const;

  // torch 2.9 has none of these.
  int32_t (*newList_)(size_t, StableListOpaque**);
  int32_t (*pushBack_)(StableListOpaque*, Slot);
  int32_t (*listSize_)(StableListOpaque*, size_t*);
  int32_t (*getItem_)(StableListOpaque*, size_t, Slot*);
  int32_t (*deleteList_)(StableListOpaque*);
  int32_t (*newString_)(const char*, size_t, StringOpaque**);
  int32_t (*stringLength_)(StringOpaque*, size_t*);
  int32_t (*stringData_)(StringOpaque*, const char**);
  int32_t (*deleteString_)(StringOpaque*);
};

template <class Function>
void bindFunction(Function*& function, void* address) {
  function = reinterpret_cast<Function*>(address);
}

}  // namespace nk::torch
