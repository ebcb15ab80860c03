#include "libtorch.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "abi/torch/constants.h"
#include "log_capture.h"
#include "os/system.h"
#include "shared_allocator.h"

namespace nk::torch {

namespace {

template <class Function>
void require(Function*& function, void* library, const char* name) {
  bindFunction(function, system::findSymbol(library, name));
  if (!function) throw Failure("LOAD_FAILED", std::string("its libtorch lacks the function ") + name + ".");
}

// No C function lists ops or gives a schema. These C++ ones have kept their names and layouts from 2.9
// to 2.16.
struct Dispatcher {
  // std::optional<c10::OperatorHandle>. The handle's first field points at an OperatorEntry.
  struct FoundOperator {
    ~FoundOperator() {}  // not trivial in torch either, which decides how it is returned
    const void* entry;
    const void* position;
    bool found;
  };
  // A c10::OperatorName is two strings.
  using Name = Libtorch::OperatorName;

  explicit Dispatcher(void* library) {
    void* (*singleton)();
    require(singleton, library, "_ZN3c1010Dispatcher13realSingletonEv");
    require(allNames, library, "_ZN3c1010Dispatcher13getAllOpNamesEv");
    require(findSchema, library, "_ZN3c1010Dispatcher10findSchemaERKNS_12OperatorNameE");
    require(dumpState, library, "_ZNK3c104impl13OperatorEntry9dumpStateB5cxx11Ev");
    self = singleton();
  }

  void* self;
  std::vector<Name> (*allNames)(void* self);
  FoundOperator (*findSchema)(void* self, const Name&);
  std::string (*dumpState)(const void* entry);
};

// The storage of an argument that starts at `base`: an op may return its input, or a view of it.
std::shared_ptr<Storage> findAmong(std::span<const Value> values, const void* base) {
  for (const Value& value : values) {
    if (value.kind == Value::kTensor && value.tensor.storage->data == base) return value.tensor.storage;
    if (auto storage = findAmong(value.list, base)) return storage;
  }
  return nullptr;
}

std::string withoutBacktrace(std::string message) {
  message = message.substr(0, message.find("\nException raised from"));
  return message.substr(0, message.find_last_not_of('\n') + 1);
}

// A torch tensor that an earlier call was given. It does not own its memory, so keeping it keeps no storage
// alive.
struct RecentTensor {
  const void* address = nullptr;
  std::unique_ptr<AtenTensorOpaque, int32_t (*)(AtenTensorOpaque*)> handle{nullptr, nullptr};
};

// Making and destroying the tensors is a third of a small call, and programs pass the same memory again and
// again. Each thread has a direct-mapped cache of them.
RecentTensor& recentTensorFor(const TensorView& tensor) {
  constexpr int kBits = 10;
  thread_local std::vector<RecentTensor> recent(1 << kBits);
  uint64_t key = reinterpret_cast<uint64_t>(tensor.data()) + tensor.numel() + tensor.ndim;
  return recent[key * 0x9e3779b97f4a7c15 >> (64 - kBits)];  // Fibonacci hashing
}

}  // namespace

Libtorch& Libtorch::open(const std::string& folder, bool cuda) {
  static Libtorch* instance = nullptr;
  if (!instance) instance = new Libtorch(folder, system::openLibrary(folder + "/libtorch_cpu.so"));
  if (instance->folder_ != folder) {
    throw Failure("LOAD_FAILED", "this process already uses the libtorch in " + instance->folder_ +
                                     ", and cannot also use the one in " + folder + ".");
  }
  if (cuda && !instance->setCurrentStream_) instance->openCuda();
  return *instance;
}

Libtorch::Libtorch(const std::string& folder, void* library)
    : SlotCodec([=](const char* name) { return system::findSymbol(library, name); }),
      folder_(folder),
      library_(library) {
  require(fromBlob_, library, "aoti_torch_create_tensor_from_blob");
  require(copyHandle_, library, "aoti_torch_new_tensor_handle");
  require(deleteTensor_, library, "aoti_torch_delete_tensor_object");
  require(isDefined_, library, "aoti_torch_is_defined");
  require(dataPointer_, library, "aoti_torch_get_data_ptr");
  require(storageOffset_, library, "aoti_torch_get_storage_offset");
  require(rank_, library, "aoti_torch_get_dim");
  require(sizes_, library, "aoti_torch_get_sizes");
  require(strides_, library, "aoti_torch_get_strides");
  require(dtype_, library, "aoti_torch_get_dtype");
  require(deviceType_, library, "aoti_torch_get_device_type");
  require(deviceIndex_, library, "aoti_torch_get_device_index");
  require(callDispatcher_, library, "aoti_torch_call_dispatcher");
  bindFunction(callVersionedDispatcher_, system::findSymbol(library, "torch_call_dispatcher"));
  bindFunction(lastError_, system::findSymbol(library, "torch_exception_get_what_without_backtrace"));
  uint64_t (*abiVersion)();
  require(abiVersion, library, "aoti_torch_abi_version");
  version_ = abiVersion();

  // The keys' numbers change between releases. Excluding one backend's autograd key excludes them all.
  uint16_t (*parseKey)(const std::string&);
  require(parseKey, library,
          "_ZN3c1016parseDispatchKeyERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  require(isKeyExcluded_, library, "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE");
  require(setKeyExcluded_, library, "_ZN3c104impl29tls_set_dispatch_key_excludedENS_11DispatchKeyEb");
  autogradKey_ = parseKey("AutogradCPU");
}

Libtorch::WithoutAutograd::WithoutAutograd(const Libtorch& libtorch)
    : libtorch_(libtorch), wasExcluded_(libtorch.isKeyExcluded_(libtorch.autogradKey_)) {
  libtorch_.setKeyExcluded_(libtorch_.autogradKey_, true);
}

Libtorch::WithoutAutograd::~WithoutAutograd() {
  libtorch_.setKeyExcluded_(libtorch_.autogradKey_, wasExcluded_);
}

void Libtorch::openCuda() {
  void* library = system::openLibrary(folder_ + "/libtorch_cuda.so");
  require(externalStream_, library, "_ZN3c104cuda21getStreamFromExternalEP11CUstream_sta");
  require(currentStream_, library, "_ZN3c104cuda20getCurrentCUDAStreamEa");
  require(setCurrentStream_, library, "_ZN3c104cuda20setCurrentCUDAStreamENS0_10CUDAStreamE");
  sharesAllocator_ = shareAllocatorWith(library);
}

std::set<Libtorch::OperatorName> Libtorch::operatorNames() const {
  Dispatcher dispatcher(library_);
  std::vector<OperatorName> names = dispatcher.allNames(dispatcher.self);
  return {names.begin(), names.end()};
}

std::optional<Operator> Libtorch::describe(const OperatorName& name) const {
  Dispatcher dispatcher(library_);
  Dispatcher::FoundOperator handle = dispatcher.findSchema(dispatcher.self, name);
  if (!handle.found) return std::nullopt;

  // The dump has a "schema: ..." line, and a line such as "CUDA: registered at ..." for each implementation.
  Operator op{name.first, name.second, "", {}};
  std::istringstream dump(dispatcher.dumpState(handle.entry));
  for (std::string line; std::getline(dump, line);) {
    if (line.starts_with("schema: ")) op.schema = line.substr(line.find(' ') + 1);
    if (line.find(" :: ") != line.npos) op.keys.push_back(line.substr(0, line.find_first_of(":[ ")));
  }
  return op;
}

int32_t Libtorch::dispatch(const Operator& op, Slot* stack) const {
  const char *name = op.name.c_str(), *overload = op.overload.c_str();
  return callVersionedDispatcher_ ? callVersionedDispatcher_(name, overload, stack, version_)
                                  : callDispatcher_(name, overload, stack);
}

std::string Libtorch::lastError() const {
  if (lastError_) return lastError_();
  constexpr std::string_view kPrefix = "Exception in aoti_torch: ";
  std::string log = LogCapture::take();
  size_t start = log.rfind(kPrefix);
  if (start == log.npos) return "libtorch reported a failure, and gave no reason.";
  return withoutBacktrace(log.substr(start + kPrefix.size()));
}

void Libtorch::succeed(int32_t status) const {
  if (status != 0) throw Failure("KERNEL_FAILED", lastError());
}

Libtorch::StreamGuard::StreamGuard(const Libtorch& libtorch, Device& device) : libtorch_(libtorch) {
  if (!device.isCuda() || !libtorch.setCurrentStream_) return;
  // A replay would write to scratch memory that torch's own allocator had since given to someone else.
  if (!libtorch.sharesAllocator_) device.refuseInCapture("An op that uses libtorch's allocator");
  try {
    previous_ = libtorch.currentStream_(device.ordinal);
    libtorch.setCurrentStream_(libtorch.externalStream_(device.stream().handle, device.ordinal));
  } catch (const std::exception& exception) {
    throw Failure("KERNEL_FAILED", withoutBacktrace(exception.what()));
  }
}

Libtorch::StreamGuard::~StreamGuard() {
  if (previous_) libtorch_.setCurrentStream_(*previous_);
}

Slot Libtorch::scalarTensor() const {
  int32_t (*make)(float, Handle*);
  require(make, library_, "aoti_torch_scalar_to_tensor_float32");
  Handle handle;
  succeed(make(1, &handle));
  return reinterpret_cast<Slot>(handle);
}

template <class T>
T Libtorch::get(int32_t (*getter)(Handle, T*), Handle handle) const {
  T value;
  succeed(getter(handle, &value));
  return value;
}

// Asks the torch tensor itself, because a kernel may have changed it, as with `transpose_` or `set_`.
bool Libtorch::isViewOf(Handle handle, const TensorView& tensor) const {
  const Device& device = tensor.storage->device;
  return get(dataPointer_, handle) == tensor.data() && get(rank_, handle) == tensor.ndim &&
         std::equal(tensor.shape, tensor.shape + tensor.ndim, get(sizes_, handle)) &&
         std::equal(tensor.strides, tensor.strides + tensor.ndim, get(strides_, handle)) &&
         get(dtype_, handle) == toScalarType(tensor.dtype) &&
         get(storageOffset_, handle) * (tensor.dtype.bits / 8) == tensor.byteOffset &&
         get(deviceType_, handle) == (device.isCuda() ? kCudaType : kCpuType) &&
         (!device.isCuda() || get(deviceIndex_, handle) == device.ordinal);
}

Slot Libtorch::wrapTensor(const TensorView& tensor) const {
  RecentTensor& recent = recentTensorFor(tensor);
  bool seenBefore = std::exchange(recent.address, tensor.data()) == tensor.data();
  if (seenBefore && recent.handle && isViewOf(recent.handle.get(), tensor))
    return reinterpret_cast<Slot>(get(copyHandle_, recent.handle.get()));

  const Device& device = tensor.storage->device;
  Handle handle;
  succeed(fromBlob_(tensor.storage->data, tensor.ndim, tensor.shape, tensor.strides,
                    tensor.byteOffset / (tensor.dtype.bits / 8), toScalarType(tensor.dtype),
                    device.isCuda() ? kCudaType : kCpuType, device.ordinal, &handle));
  // Keeping a tensor that never comes again would cost more than it saves.
  if (seenBefore) recent.handle = {get(copyHandle_, handle), deleteTensor_};
  return reinterpret_cast<Slot>(handle);
}

TensorView Libtorch::unwrapTensor(Slot slot, const Call& call) const {
  std::shared_ptr<AtenTensorOpaque> owner(reinterpret_cast<Handle>(slot), deleteTensor_);
  auto get = [&](auto getter) { return this->get(getter, owner.get()); };
  if (!get(isDefined_)) return {};

  int32_t type = get(deviceType_);
  if (type != kCpuType && type != kCudaType)
    throw Failure("KERNEL_FAILED", "The kernel returned a tensor that is on neither CPU nor CUDA.");
  Device& device = call.device.runtime.device(type == kCpuType ? kCpu : get(deviceIndex_));
  TensorView tensor = TensorView::describe({nullptr,
                                            {},
                                            static_cast<int32_t>(get(rank_)),
                                            fromScalarType(get(dtype_)),
                                            get(sizes_),
                                            get(strides_),
                                            0});
  if (tensor.numel() == 0) {
    device.allocate(tensor);
    return tensor;
  }
  tensor.byteOffset = get(storageOffset_) * (tensor.dtype.bits / 8);
  char* base = static_cast<char*>(get(dataPointer_)) - tensor.byteOffset;
  tensor.storage = findAmong({call.arguments, call.count}, base);
  if (!tensor.storage) tensor.storage = findSharedBlock(device, base);
  if (!tensor.storage) tensor.storage = device.adopt(base, tensor.bytes(), [owner] {});
  return tensor;
}

}  // namespace nk::torch
