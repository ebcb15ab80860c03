#include "stream.h"

namespace nk {

Event::Event(bool timing) {
  check(driver.cuEventCreate(&handle, timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
        "creating an event");
}

Event::~Event() { driver.cuEventDestroy(handle); }

void Event::record(const Stream& stream) {
  check(driver.cuEventRecord(handle, stream.handle), "recording an event");
}

bool Event::done() const {
  CUresult result = driver.cuEventQuery(handle);
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "waiting for the GPU");
  return true;
}

bool Event::doneSoon() const {
  return spinUntil([&] { return done(); });
}

Stream::Stream(Device& device) : device(device) {
  check(driver.cuStreamCreate(&handle, CU_STREAM_DEFAULT), "creating a stream");
}

Stream::~Stream() { driver.cuStreamDestroy(handle); }

void Stream::waitFor(const Event& event) {
  check(driver.cuStreamWaitEvent(handle, event.handle, 0), "ordering two streams");
}

void Stream::waitFor(Stream& other) {
  other.marker_.record(other);
  waitFor(other.marker_);
}

void Stream::synchronize() {
  // Waits on an event, because work enqueued on this stream waits for launches on the legacy default stream,
  // and cuStreamSynchronize does not.
  marker_.record(*this);
  check(driver.cuEventSynchronize(marker_.handle), "waiting for the GPU");
}

}  // namespace nk
