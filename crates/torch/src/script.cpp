// What tch does not reach of a TorchScript model: its mode, its attributes and its graphs.

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>

#include <vector>

namespace {

using torch::jit::Module;
using torch::jit::Node;

// As `Traits` in script.rs.
struct Traits {
  bool was_training;
  bool has_state;
};

void collect(torch::jit::Block* block, std::vector<Node*>& nodes) {
  for (Node* node : block->nodes()) {
    nodes.push_back(node);
    for (auto* inner : node->blocks()) collect(inner, nodes);
  }
}

// The operations of a module's own methods, without those of its submodules.
std::vector<Node*> nodes_of(const Module& module) {
  std::vector<Node*> nodes;
  for (const auto& method : module.get_methods()) collect(method.graph()->block(), nodes);
  return nodes;
}

// A trace never reads its module's mode: dropout and the norms have it as a constant argument.
void untrain(Node* node) {
  const auto* schema = node->maybeSchema();
  if (!schema) return;
  // A norm without running statistics uses those of its input in both modes.
  const auto mean = schema->argumentIndexWithName("running_mean");
  if (mean && node->input(*mean)->mustBeNone()) return;
  for (const char* name : {"train", "training", "use_input_stats"}) {
    const auto index = schema->argumentIndexWithName(name);
    if (!index || !torch::jit::toIValue(node->input(*index))) continue;
    torch::jit::WithInsertPoint before(node);
    node->replaceInput(*index, node->owningGraph()->insertConstant(false));
  }
}

// A trace has recorded whether its convolutions were allowed TF32, which by default they were.
void forbid_tf32(Node* node) {
  const auto* schema = node->maybeSchema();
  const auto index = schema ? schema->argumentIndexWithName("allow_tf32") : std::nullopt;
  if (!index) return;
  torch::jit::WithInsertPoint before(node);
  node->replaceInput(*index, node->owningGraph()->insertConstant(false));
}

// Whether a module has a tensor or a container that is not a parameter.
bool has_buffers(const Module& module) {
  const auto type = module.type();
  for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
    // Every scripted convolution has this list, and never changes it.
    if (type->getAttributeName(slot) == "_reversed_padding_repeated_twice") continue;
    const c10::IValue& value = module._ivalue()->getSlot(slot);
    const bool is_mutable = value.isTensor() || value.isList() || value.isGenericDict();
    if (is_mutable && !type->is_parameter(slot)) return true;
  }
  return false;
}

// Whether a call may change the model: it assigns an attribute, or has buffers and works in place.
bool has_state(const Module& model) {
  bool buffers = false;
  bool in_place = false;
  for (const Module& module : model.modules()) {
    // A norm changes its statistics only in training.
    if (module.hasattr("num_batches_tracked")) continue;
    buffers |= has_buffers(module);
    for (Node* node : nodes_of(module)) {
      if (node->kind() == c10::prim::SetAttr) return true;
      in_place |= node->maybeSchema() && node->schema().is_mutable();
    }
  }
  return buffers && in_place;
}

}  // namespace

extern "C" bool wcflow_prepare_module(Module* model, Traits* traits) {
  try {
    for (Module module : model->modules()) {
      for (Node* node : nodes_of(module)) forbid_tf32(node);
      // A frozen module has no mode.
      if (!module.hasattr("training") || !module.is_training()) continue;
      traits->was_training = true;
      module.setattr("training", false);
      for (Node* node : nodes_of(module)) untrain(node);
    }
    traits->has_state = has_state(*model);
    return true;
  } catch (...) {
    return false;
  }
}
