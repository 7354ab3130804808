// Keeps float32 products and convolutions in float32. libtorch's default for convolutions on a
// card is TF32, and a Python caller may have lowered the others.

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>

#include <mutex>
#include <vector>

namespace {

using at::Float32Backend;
using at::Float32Op;
using at::Float32Precision;

struct Setting {
  Float32Backend backend;
  Float32Op op;
  Float32Precision precision;
};

std::vector<Setting> lowered_settings() {
  std::vector<Setting> lowered;
  for (auto backend : {Float32Backend::CUDA, Float32Backend::MKLDNN}) {
    for (auto op : {Float32Op::CONV, Float32Op::RNN, Float32Op::MATMUL}) {
      const auto precision = at::globalContext().float32Precision(backend, op);
      if (precision == Float32Precision::TF32 || precision == Float32Precision::BF16) {
        lowered.push_back({backend, op, precision});
      }
    }
  }
  return lowered;
}

// The settings are the process's, so the first call to begin saves them and the last restores them.
std::mutex lock;
int calls = 0;
std::vector<Setting> saved;

}  // namespace

extern "C" void wcflow_begin_full_precision() {
  std::lock_guard<std::mutex> guard(lock);
  if (calls++ > 0) return;
  saved = lowered_settings();
  for (const Setting& setting : saved) {
    at::globalContext().setFloat32Precision(setting.backend, setting.op, Float32Precision::IEEE);
  }
}

extern "C" void wcflow_end_full_precision() {
  std::lock_guard<std::mutex> guard(lock);
  if (--calls > 0) return;
  for (const Setting& setting : saved) {
    at::globalContext().setFloat32Precision(setting.backend, setting.op, setting.precision);
  }
}

extern "C" bool wcflow_has_lowered_precision() { return !lowered_settings().empty(); }

// For this thread, has convolutions and products work in 16 bits.
extern "C" void wcflow_set_autocast(bool is_gpu, bool is_on) {
  const at::DeviceType device = is_gpu ? at::kCUDA : at::kCPU;
  at::autocast::set_autocast_dtype(device, is_gpu ? at::kHalf : at::kBFloat16);
  at::autocast::set_autocast_enabled(device, is_on);
  // Its copies of the weights would outlive the model.
  at::autocast::set_autocast_cache_enabled(!is_on);
}
