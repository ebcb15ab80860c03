#include "storage.h"

#include <algorithm>
#include <string>

#include "device.h"
#include "graph.h"
#include "os/failure.h"

namespace nk {

namespace {

// Makes `stream` wait for the accesses that its own conflicts with, and records it.
template <class StreamPointer>
void orderAccess(const StreamPointer& stream, bool writes, StreamPointer& writer,
                 std::vector<StreamPointer>& readers) {
  if (writes) {
    // Even a stream that has waited for the last write must wait again, for the writer's later reads.
    if (stream != writer) stream->waitFor(*writer);
    for (const StreamPointer& reader : readers) {
      if (reader != stream) stream->waitFor(*reader);
    }
    readers.clear();
    writer = stream;
  } else if (stream != writer && std::find(readers.begin(), readers.end(), stream) == readers.end()) {
    stream->waitFor(*writer);
    readers.push_back(stream);
  }
}

}  // namespace

SharedOrder::SharedOrder(Stream& writer) : writer_(writer.shared_from_this()) {}

void SharedOrder::use(Stream& stream, bool writes) {
  std::lock_guard lock(mutex_);
  std::erase_if(readers_, [](const auto& reader) { return reader->hasEnded.load(); });
  orderAccess(stream.shared_from_this(), writes, writer_, readers_);
}

Storage::~Storage() {
  if (parent) {
    if (release) release();
    return;
  }
  try {
    // The block is reused on the writer's stream, so that stream must first wait for every reader.
    for (Stream* reader : readers) writer->waitFor(*reader);
    if (release) {
      device.retire(writer, release);
    } else {
      device.allocator.give(data, bytes, writer);
    }
  } catch (const Failure&) {
    // The context is lost, and its memory with it.
  }
}

void Storage::addHostCopy(const std::shared_ptr<HostCopy>& copy) {
  std::erase_if(hostCopies, [](const auto& other) { return other.expired(); });
  hostCopies.push_back(copy);
}

void Storage::order(Stream* stream, bool writes) {
  if (parent) return parent->use(stream, writes);
  if (!stream) {
    for (auto& copy : hostCopies) {
      if (auto complete = copy.lock()) (*complete)();
    }
    hostCopies.clear();
    return;
  }
  if (Graph* graph = stream->device.capture.get(); graph && stream == &stream->device.stream()) {
    return graph->retain(shared_from_this(), writes);
  }
  orderAccess(stream, writes, writer, readers);
  if (sharedOrder) sharedOrder->use(*stream, writes);
}

TensorView TensorView::describe(const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > kMaxDimensions) {
    throw Failure("SHAPE_MISMATCH", "A tensor has at most " + std::to_string(kMaxDimensions) +
                                        " dimensions, not " + std::to_string(tensor.ndim) + ".");
  }
  if (tensor.dtype.lanes != 1 || tensor.dtype.bits % 8 != 0) {
    throw Failure("DTYPE_MISMATCH", "Vector and sub-byte dtypes are not supported; pass the data as uint8.");
  }
  TensorView view;
  view.dtype = tensor.dtype;
  view.ndim = tensor.ndim;
  std::copy_n(tensor.shape, view.ndim, view.shape);
  if (tensor.strides) {
    std::copy_n(tensor.strides, view.ndim, view.strides);
  } else {
    view.setContiguousStrides();
  }
  return view;
}

void TensorView::setContiguousStrides() {
  int64_t step = 1;
  for (int i = ndim - 1; i >= 0; --i) {
    strides[i] = step;
    step *= std::max<int64_t>(shape[i], 1);
  }
}

int64_t TensorView::numel() const {
  int64_t count = 1;
  for (int i = 0; i < ndim; ++i) count *= shape[i];
  return count;
}

bool TensorView::isContiguous() const {
  int64_t step = 1;
  for (int i = ndim - 1; i >= 0; --i) {
    if (shape[i] != 1 && strides[i] != step) return numel() == 0;
    step *= shape[i];
  }
  return true;
}

DLTensor TensorView::toDLTensor() const {
  return {data(), storage->device.toDLDevice(), ndim,
          dtype,  const_cast<int64_t*>(shape),  const_cast<int64_t*>(strides),
          0};
}

}  // namespace nk
