// Compares a function's traces for two counts of samples.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/samples/flow.hpp>
#include <cotan/ops/samples/resized.hpp>

namespace cotan::detail_ {
namespace {

bool is_reshape_or_broadcast(const Var& x) {
  return made_by<Reshaping>(x) != nullptr || made_by<Broadcast>(x) != nullptr;
}

bool is_of_constants(const Var& x) {
  bool all = true;
  for_each_live(
      {x}, [&](const Node& node) { all = all && (!node.inputs.empty() || op_cast<Constant>(node.op) != nullptr); });
  return all;
}

}  // namespace

/// Walks back from the outputs of both traces in step. It looks through reshapes and broadcasts, since a function
/// leaves out those that change nothing, as many do for a single sample.
class TraceComparison {
 public:
  TraceComparison(const SampleFlow& flow, const TracedBatch& other, const SampleFlow::Evaluate& evaluate)
      : flow_(flow), other_(other), evaluate_(evaluate) {
    for (std::size_t i = 0; i < other.inputs.size(); ++i) partners_[flow.trace_.inputs[i].id()] = other.inputs[i].id();
  }

  SampleFlow::Differences run() {
    if (!add_pairs(flow_.trace_.outputs, other_.outputs)) found_.node = &flow_.trace_.outputs[0].node();
    while (!pending_.empty() && found_.node == nullptr) {
      const auto [own, other] = pending_.back();
      pending_.pop_back();
      if (!own.is(other) && !(have_alike_types(own, other) && match_beneath(own, other))) found_.node = &own.node();
    }
    return found_;
  }

 private:
  bool is_other_input(const Var& x) const { return std::ranges::count(other_.inputs, x.id(), &Var::id) > 0; }

  bool add_pairs(const Vars& own, const Vars& other) {
    for (std::size_t i = 0; i < std::min(own.size(), other.size()); ++i) pending_.emplace_back(own[i], other[i]);
    return own.size() == other.size();
  }

  bool have_alike_types(const Var& own, const Var& other) const {
    Type expected = own.type();
    if (const AxisPlace place = flow_.place(own.id()); place.has_axis())
      expected.shape[place.axis] = own.size(place.axis) / flow_.trace_.samples() * other_.samples();
    return expected == other.type();
  }

  bool match_beneath(const Var& own, const Var& other) {
    Var a = own;
    Var b = other;
    while (is_reshape_or_broadcast(a) && !partners_.contains(a.id())) a = a.input(0);
    while (is_reshape_or_broadcast(b) && !is_other_input(b)) b = b.input(0);
    const auto* first = made_by<Constant>(a);
    const auto* second = made_by<Constant>(b);
    if (partners_.contains(a.id()) || (first == nullptr && second == nullptr)) return match(a, b);
    if (first != nullptr && second != nullptr && have_alike_types(a, b))
      return match_values(a, first->value, second->value);
    return is_of_constants(a) && is_of_constants(b) &&
           (!evaluate_ || match_values(own, evaluate_(own), evaluate_(other)));
  }

  bool match(const Var& own, const Var& other) {
    if (own.is(other)) return true;
    if (const auto [known, is_new] = partners_.try_emplace(own.id(), other.id()); !is_new)
      return known->second == other.id();
    if (!have_alike_types(own, other)) return false;
    const Node& node = own.node();
    const Id output = own.id() - node.first_output;
    if (output != other.id() - other.node().first_output) return false;
    if (const auto passed = flow_.passed_.find(&node); passed != flow_.passed_.end() && !passed->second.empty())
      return node.op->type_hash == other.node().op->type_hash && add_pairs({passed->second[output]}, lowered(other));
    if (!is_resized(node.op, other.graph(), other.node())) return false;
    if (made_by<Guard>(own) != nullptr) return add_pairs({own.input(0)}, {other.input(0)});
    return add_pairs(own.graph().inputs_of(node), other.graph().inputs_of(other.node()));
  }

  bool match_values(const Var& own, const Tensor& a, const Tensor& b) {
    if (const AxisPlace place = flow_.place(own.id()); place.has_axis())
      return common_sample(a, place, flow_.trace_.samples()) == common_sample(b, place, other_.samples());
    if (std::equal(a.data(), a.data() + a.type().bytes(), b.data())) return true;
    const bool is_number = a.size() == 1 && made_by<Constant>(own) != nullptr;
    if (is_number) found_.numbers[own.id()] = b.item();
    return is_number;
  }

  /// What its node's lowering gives for a value, if it has one.
  Vars lowered(const Var& other) {
    const Node& node = other.node();
    const auto [known, is_new] = lowerings_.try_emplace(&node);
    if (is_new) known->second = lower_node(other.graph(), node, other.graph().inputs_of(node));
    return known->second ? Vars{known->second->at(other.id() - node.first_output)} : Vars();
  }

  const SampleFlow& flow_;
  const TracedBatch& other_;
  const SampleFlow::Evaluate& evaluate_;
  std::vector<std::pair<Var, Var>> pending_;
  std::map<Id, Id> partners_;
  std::map<const Node*, std::optional<Vars>> lowerings_;
  SampleFlow::Differences found_;
};

SampleFlow::Differences SampleFlow::differences(const TracedBatch& other, const Evaluate& evaluate) const {
  return TraceComparison(*this, other, evaluate).run();
}

}  // namespace cotan::detail_
