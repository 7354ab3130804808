// What tch does not reach: libtorch's allocator, its operator callbacks, DLPack and NVTX.

#include <ATen/DLConvertor.h>
#include <ATen/detail/MPSHooksInterface.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>

#include <cstdint>
#include <string_view>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
static void nvtxRangePushA(const char*) {}
static void nvtxRangePop() {}
#endif

extern "C" void* wcflow_allocate(size_t bytes);
extern "C" void wcflow_release(void* data);

namespace {

struct PooledAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes ? wcflow_allocate(bytes) : nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, data || !bytes, "out of memory. Tried to allocate ", bytes,
                     " bytes.");
    return {data, data, &wcflow_release, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &wcflow_release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

thread_local int depth = 0;
thread_local uint64_t operations = 0;
thread_local uint64_t host_reads = 0;
thread_local at::CallbackHandle callback;

// The operators whose value, or whose result's size, the host has to wait for.
bool reads_device(std::string_view name) {
  for (std::string_view reader :
       {"aten::item", "aten::_local_scalar_dense", "aten::is_nonzero", "aten::nonzero",
        "aten::argwhere", "aten::equal", "aten::allclose", "aten::masked_select", "aten::bincount",
        "aten::_unique", "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive",
        // These read an error code back.
        "aten::linalg_cholesky", "aten::linalg_eig", "aten::linalg_eigh", "aten::linalg_eigvalsh",
        "aten::linalg_inv", "aten::linalg_lstsq", "aten::linalg_lu_factor", "aten::linalg_pinv",
        "aten::linalg_solve", "aten::linalg_svd", "aten::linalg_svdvals", "aten::inverse",
        "aten::svd"}) {
    if (name == reader) return true;
  }
  return false;
}

// Only outermost operators count: what one calls inside differs from device to device.
std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& function) {
  if (depth++ == 0) {
    ++operations;
    host_reads += reads_device(function.name());
  }
  return nullptr;
}

void leave(const at::RecordFunction&, at::ObserverContext*) { --depth; }

}  // namespace

extern "C" void wcflow_use_pool() {
  // Never destroyed, since tensors may outlive the statics.
  c10::SetCPUAllocator(new PooledAllocator, /*priority=*/1);
}

extern "C" void wcflow_push_range(const char* label) { nvtxRangePushA(label); }

extern "C" void wcflow_pop_range() { nvtxRangePop(); }

// Operators that seem to be inside another are not counted.
extern "C" void wcflow_change_depth(int change) { depth += change; }

extern "C" void wcflow_begin_call() {
  depth = 0;
  operations = host_reads = 0;
  callback = at::addThreadLocalCallback(
      at::RecordFunctionCallback(enter, leave).scopes({at::RecordScope::FUNCTION}));
}

extern "C" void wcflow_end_call(uint64_t counts[2]) {
  at::removeCallback(callback);
  counts[0] = operations;
  counts[1] = host_reads;
}

extern "C" bool wcflow_synchronize_mps() {
  try {
    at::detail::getMPSHooks().deviceSynchronize();
    return true;
  } catch (...) {
    return false;
  }
}

// Makes the storage of a view of foreign memory call `release(owner)` when its last tensor ends.
extern "C" void wcflow_set_owner(const at::Tensor* view, void* owner, void (*release)(void*)) {
  c10::StorageImpl* storage = view->storage().unsafeGetStorageImpl();
  storage->set_data_ptr_noswap({storage->mutable_data(), owner, release, storage->device()});
  // As any other tensor can, it may grow into memory of libtorch's own.
  storage->set_allocator(c10::GetCPUAllocator());
  storage->set_resizable(true);
}

// tch lacks uint16, uint32 and uint64, so they come as the signed types of their size.
extern "C" at::Tensor* wcflow_from_dlpack(DLManagedTensor* managed, bool* is_unsigned) {
  DLDataType& type = managed->dl_tensor.dtype;
  *is_unsigned = type.code == kDLUInt && type.bits > 8;
  try {
    at::Tensor tensor = at::fromDLPack(managed);
    if (*is_unsigned) {
      const size_t size = tensor.element_size();
      tensor = tensor.view(size == 2 ? at::kShort : size == 4 ? at::kInt : at::kLong);
    }
    return new at::Tensor(tensor);
  } catch (...) {
    return nullptr;
  }
}

extern "C" DLManagedTensor* wcflow_to_dlpack(const at::Tensor* tensor, bool is_unsigned) {
  try {
    DLManagedTensor* managed = at::toDLPack(*tensor);
    if (is_unsigned) managed->dl_tensor.dtype.code = kDLUInt;
    return managed;
  } catch (...) {
    return nullptr;
  }
}

// Whether anything but the caller and one owner can reach the elements. Memory of another library
// cannot be resized.
extern "C" bool wcflow_is_shared(const at::Tensor* tensor) {
  const c10::Storage& storage = tensor->storage();
  return tensor->use_count() > 2 || storage.use_count() > 1 || !storage.resizable();
}
