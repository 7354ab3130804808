// CUDA's streams and events and pinned memory, through what libtorch's CPU library declares.
// Each function that can fail gives null, or an error that lasts until this thread's next.

#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <map>
#include <mutex>
#include <string>

namespace {

template <class Work>
const char* attempt(Work work) {
  thread_local std::string error;
  try {
    work();
    return nullptr;
  } catch (const std::exception& caught) {
    error = caught.what();
    return error.c_str();
  }
}

c10::impl::VirtualGuardImpl cuda() { return {c10::kCUDA}; }

c10::Stream current_stream(int index) { return cuda().getStream(c10::Device(c10::kCUDA, index)); }

// Streams of the pool do not wait for the default stream, where the kernels run.
c10::Stream copy_stream(int index, bool is_upload) {
  static std::mutex lock;
  static std::map<std::pair<int, bool>, c10::Stream> streams;
  std::lock_guard<std::mutex> guard(lock);
  const std::pair key(index, is_upload);
  if (!streams.count(key)) {
    streams.emplace(key, cuda().getStreamFromGlobalPool(c10::Device(c10::kCUDA, index)));
  }
  return streams.at(key);
}

}  // namespace

extern "C" const char* wcflow_current_stream(int index, void** handle) {
  return attempt([&] { *handle = current_stream(index).native_handle(); });
}

extern "C" const char* wcflow_enter_copy_stream(int index, bool is_upload,
                                                c10::StreamGuard** guard) {
  return attempt([&] { *guard = new c10::StreamGuard(copy_stream(index, is_upload)); });
}

extern "C" void wcflow_leave_copy_stream(c10::StreamGuard* guard) { delete guard; }

// The allocator would otherwise reuse the tensor's memory once the stream that made it is done.
extern "C" const char* wcflow_use_on_current_stream(const at::Tensor* tensor) {
  return attempt([&] {
    const c10::Stream stream = current_stream(tensor->device().index());
    cuda().recordDataPtrOnStream(tensor->storage().data_ptr(), stream);
  });
}

extern "C" const char* wcflow_pinned_bytes(int64_t count, at::Tensor** tensor) {
  return attempt([&] {
    const auto options = at::TensorOptions(at::kByte).pinned_memory(true);
    *tensor = new at::Tensor(at::empty({count}, options));
  });
}

extern "C" const char* wcflow_record_event(int index, c10::Event** event) {
  return attempt([&] {
    // Unlike PyTorch's default, the back end's keeps the time.
    c10::Event own(c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
    own.record(current_stream(index));
    *event = new c10::Event(std::move(own));
  });
}

extern "C" const char* wcflow_wait_for_event(const c10::Event* event) {
  return attempt([&] { event->synchronize(); });
}

extern "C" const char* wcflow_milliseconds_between(const c10::Event* start, const c10::Event* end,
                                                   double* milliseconds) {
  return attempt([&] { *milliseconds = start->elapsedTime(*end); });
}

extern "C" void wcflow_free_event(c10::Event* event) { delete event; }
