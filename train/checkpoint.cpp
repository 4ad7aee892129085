#include <cotan/engine/detail/access.hpp>
#include <cotan/train/checkpoint.hpp>

namespace cotan {
namespace {

constexpr const char* version_key = "cotan.checkpoint";
constexpr const char* version = "1";

/// Everything in a checkpoint, as parameters under their names there. A switch is stood in for by a bool.
struct Contents {
  /// `stored` is the checkpoint to be restored, if there is one.
  Contents(const Layer& model, const std::vector<Optimizer>& optimizers, const TensorFile* stored = nullptr) {
    Parameters trainable;
    for (const Parameter& parameter : model.everything()) {
      parameters.push_back(parameter.named("model." + parameter.name()));
      if (stored != nullptr && detail_::allowed_absence(parameter) != nullptr &&
          !stored->tensors.contains("model." + parameter.name()))
        continue;
      if (parameter.role() != Role::setting) add("frozen." + parameter.name(), parameter.frozen());
      if (parameter.trainable()) trainable.push_back(parameter);
    }
    for (const auto& [name, setting] : model.switches()) add("switch." + name, setting);
    for (std::size_t i = 0; i < optimizers.size(); ++i) {
      for (const Parameter& state : optimizers[i].state(trainable))
        parameters.push_back(state.named(message("optimizer.", i, ".", state.name())));
    }
  }

  void add(const std::string& name, const Switch& setting) {
    parameters.push_back(Parameter(Tensor({}, {setting.on()})).named(name));
    switches.emplace_back(parameters.back(), setting);
  }

  Parameters parameters;
  std::vector<std::pair<Parameter, Switch>> switches;
};

/// Release 1.0 trained the masks and buffers of an imported model, which are now state.
void drop_optimizer_state_of_state(const Layer& model, std::size_t optimizers, TensorFile& checkpoint) {
  for (const Parameter& parameter : model.everything()) {
    for (std::size_t i = 0; i < optimizers && parameter.role() == Role::state; ++i) {
      for (const char* slot : {"momentum_buffer", "square_avg", "exp_avg", "exp_avg_sq", "step", "gradient_sum"})
        checkpoint.tensors.erase(message("optimizer.", i, ".", parameter.name(), ".", slot));
    }
  }
}

}  // namespace

TensorFile make_checkpoint(const Layer& model, const std::vector<Optimizer>& optimizers) {
  model.parameters();  // an error unless the model has its shapes
  TensorFile checkpoint{.metadata = {{version_key, version}}};
  const Contents contents(model, optimizers);
  const detail_::Claim between_steps(contents.parameters);
  for (const Parameter& parameter : contents.parameters) {
    if (parameter.has_value()) {
      checkpoint.tensors.emplace(parameter.name(), parameter.value());
    } else {
      checkpoint.metadata["unset." + parameter.name()] = "";
    }
  }
  return checkpoint;
}

void restore_checkpoint(const Layer& model, const std::vector<Optimizer>& optimizers, const TensorFile& checkpoint) {
  const auto found = checkpoint.metadata.find(version_key);
  require(found != checkpoint.metadata.end(), "this is not a checkpoint: load_weights reads files of weights alone");
  require(found->second == version, "the checkpoint has the format version ", found->second, ", and this cotan reads ",
          version);

  Contents contents(model, optimizers, &checkpoint);
  const auto was_set = [&](const Parameter& parameter) {
    return !checkpoint.metadata.contains("unset." + parameter.name());
  };
  const auto unset = std::ranges::stable_partition(contents.parameters, was_set);
  TensorFile ours;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    for (const char* prefix : {"model.", "frozen.", "switch.", "optimizer."}) {
      if (name.starts_with(prefix)) ours.tensors.emplace(name, tensor);
    }
  }
  drop_optimizer_state_of_state(model, optimizers.size(), ours);
  detail_::load_parameters({contents.parameters.begin(), unset.begin()}, ours);
  for (const Parameter& parameter : unset) {  // an optimizer's state starts as zeros
    if (parameter.has_value() && parameter.name().starts_with("optimizer."))
      parameter.set(Tensor(parameter.value().type()));
  }
  for (const auto& [position, setting] : contents.switches) setting.set(position.value().item() != 0);
}

}  // namespace cotan
