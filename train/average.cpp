#include <cotan/engine/detail/access.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/run/program.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/average.hpp>
#include <cotan/train/detail/assign.hpp>
#include <unordered_set>

namespace cotan {
namespace {

/// Each parameter and piece of state of the model, once, with its counterpart in a clone.
std::vector<std::pair<Parameter, Parameter>> counterparts(const Layer& model, const Layer& copy) {
  const Parameters originals = model.everything();
  const Parameters copies = copy.everything();
  std::unordered_set<const void*> seen;
  std::vector<std::pair<Parameter, Parameter>> pairs;
  for (std::size_t i = 0; i < originals.size(); ++i) {
    if (originals[i].role() != Role::setting && seen.insert(originals[i].identity()).second)
      pairs.emplace_back(originals[i], copies[i]);
  }
  return pairs;
}

}  // namespace

namespace detail_ {

/// Keeps the clone from drawing first values of its own.
struct Follower {
  Layer model;
  Layer copy;

  void members(Members& list) { detail_::list_unnamed(list, copy); }

  void adopt() const {
    for (const auto& [original, average] : counterparts(model, copy)) {
      if (average.has_value()) continue;
      require(original.has_value(), "an average starts from its model, whose '", original.name(),
              "' has no shape yet: apply the model to an input first");
      average.set(original.value());
    }
  }

  Vars forward(const Vars& inputs) const {
    adopt();
    return copy.call(inputs);
  }
};

}  // namespace detail_

struct WeightAverage::Data {
  Program compiled() const {
    follower.adopt();
    const Graph graph(Phase::inference);
    Parameters targets;
    Vars values;
    for (const auto& [original, average] : counterparts(follower.model, follower.copy)) {
      const Var goal = graph.parameter(original);
      const Var now = graph.parameter(average);
      targets.push_back(average);
      values.push_back(is_floating(now.dtype()) ? towards(now, goal, cast(graph.parameter(share), now.dtype())) : goal);
    }
    const detail_::Update update = detail_::assignments(targets, values);
    return detail_::compile_step({graph.constant(Tensor())}, detail_::compilation_for({.device = device}),
                                 {.kernels = {update}, .plain = {update}});
  }

  /// Exact where both are equal, as the infinities of a mask are, and for a share of 1.
  static Var towards(const Var& now, const Var& goal, const Var& share) {
    return where(equal(now, goal) | equal(share, 1), goal, now + share * (goal - now));
  }

  detail_::Follower follower;
  Device device;
  Parameter share{zeros({}, DType::f64), Role::setting};
  std::optional<Program> program{};
};

WeightAverage::WeightAverage(const Layer& model, const AverageOptions& options)
    : WeightAverage(std::make_shared<Data>(Data{{model, model.clone()}, options.device})) {
  detail_::validate(options.device);
  set_decay(options.decay);
  freeze();
}

WeightAverage::WeightAverage(const std::shared_ptr<Data>& data) : Layer(data->follower, "WeightAverage"), data_(data) {}

void WeightAverage::update() const {
  if (!data_->program) data_->program = data_->compiled();
  data_->program->fprop();
}

const Parameter& WeightAverage::share() const { return data_->share; }

void WeightAverage::set_decay(double decay) const {
  require(0 <= decay && decay <= 1, "an average's decay must be from 0 to 1, not ", decay);
  detail_::set_number(data_->share, 1 - decay);
}

}  // namespace cotan
