// Calls a model on a stand-in for an image, and tells of each operator that meets it.
//
// The stand-ins have the right shapes and no numbers. So TorchScript's own interpreter follows the
// model's branches and works out its sizes, while nothing large is computed.

#include <ATen/ops/empty.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/library.h>

#include <cmath>
#include <iomanip>
#include <sstream>
#include <unordered_map>
#include <vector>

namespace {

// No part of libtorch uses this key, and it comes before those that split an operator up.
constexpr auto KEY = c10::DispatchKey::TESTING_ONLY_GenericMode;

// As `Answer` in mod.rs.
struct Answer {
  int64_t image;
  int64_t shape[3];
};

// Gets an operator's name, its arguments as JSON, and the tensors that those name.
using Listener = bool (*)(void* context, const char* name, const char* arguments,
                          const at::Tensor* const* constants, Answer* answer);

struct Recording {
  Listener listener;
  void* context;
  int64_t batch;
  // Each stand-in is kept, so that no other tensor gets its address.
  std::unordered_map<c10::TensorImpl*, std::pair<at::Tensor, int64_t>> images;

  at::Tensor stand_in(const Answer& own) {
    at::Tensor tensor = at::empty({1}, at::kFloat).expand({batch, own.shape[0], own.shape[1], own.shape[2]});
    images[tensor.unsafeGetTensorImpl()] = {tensor, own.image};
    return tensor;
  }
};

thread_local Recording* recording;

// One operator's arguments.
struct Arguments {
  std::ostringstream json;
  std::vector<at::Tensor> constants;
  bool has_image = false;

  void add(const c10::IValue& value) {
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
      json << "null";
    } else if (value.isTensor()) {
      const auto found = recording->images.find(value.toTensor().unsafeGetTensorImpl());
      if (found != recording->images.end()) {
        has_image = true;
        json << "{\"image\":" << found->second.second << "}";
      } else {
        json << "{\"constant\":" << constants.size() << "}";
        constants.push_back(value.toTensor());
      }
    } else if (value.isList()) {
      const char* separator = "";
      json << "[";
      for (const c10::IValue& member : value.toListRef()) {
        json << separator;
        add(member);
        separator = ",";
      }
      json << "]";
    } else if (value.isBool()) {
      json << (value.toBool() ? "true" : "false");
    } else if (value.isInt()) {
      json << value.toInt();
    } else if (value.isDouble() && std::isfinite(value.toDouble())) {
      json << value.toDouble();
    } else {
      json << std::quoted(value.isString() ? value.toStringRef() : "other");
    }
  }
};

void record(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard inner(KEY);
  const c10::FunctionSchema& schema = op.schema();
  const size_t count = schema.arguments().size();
  Arguments arguments;
  arguments.json.imbue(std::locale::classic());
  arguments.json.precision(17);
  for (size_t index = 0; index < count; ++index) {
    arguments.json << (index ? "," : "{") << std::quoted(schema.arguments()[index].name()) << ":";
    arguments.add(torch::jit::peek(*stack, index, count));
  }
  if (!arguments.has_image || schema.name() == "aten::size") {
    TORCH_CHECK(!op.hasTag(at::Tag::nondeterministic_seeded), schema.name(), " is random");
    return op.callBoxed(stack);
  }
  arguments.json << "}";

  std::vector<const at::Tensor*> constants;
  for (const at::Tensor& constant : arguments.constants) constants.push_back(&constant);
  Answer answer;
  TORCH_CHECK(recording->listener(recording->context, schema.name().c_str(),
                                  arguments.json.str().c_str(), constants.data(), &answer));
  c10::IValue result = torch::jit::peek(*stack, 0, count);
  // A result that is the first argument, or a view of it, sees every later change of it.
  const bool is_dropout = schema.name().find("dropout") != std::string::npos;
  if (schema.returns().at(0).alias_info() || is_dropout) {
    recording->images.at(result.toTensor().unsafeGetTensorImpl()).second = answer.image;
  } else {
    result = recording->stand_in(answer);
  }
  torch::jit::drop(*stack, count);
  stack->push_back(result);
}

}  // namespace

// Gives the image that the model returns, or -1. The input is image 0.
extern "C" int64_t wcflow_record_layers(torch::jit::Module* model, const int64_t shape[4],
                                        Listener listener, void* context) {
  try {
    // Never destroyed, which would take the fall-back away.
    [[maybe_unused]] static const auto* library = [] {
      auto* own = new torch::Library(torch::Library::IMPL, "_", KEY, __FILE__, __LINE__);
      own->fallback(torch::CppFunction::makeFromBoxedFunction<&record>());
      return own;
    }();
    Recording own{listener, context, shape[0], {}};
    recording = &own;
    const at::Tensor input = own.stand_in({0, {shape[1], shape[2], shape[3]}});
    c10::impl::IncludeDispatchKeyGuard guard(KEY);
    return own.images.at(model->forward({input}).toTensor().unsafeGetTensorImpl()).second;
  } catch (...) {
    return -1;
  }
}
