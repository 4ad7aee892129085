#include <cotan/compiler/computation.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

/// Calls `visit` on each Var of some Computation.
void for_each_root(auto& computation, const auto& visit) {
  for (auto* list : {&computation.outputs, &computation.inputs, &computation.gradients})
    std::ranges::for_each(*list, visit);
  for (auto& update : computation.updates) std::ranges::for_each(update.inputs, visit);
}

}  // namespace

Vars Computation::roots() const {
  Vars all;
  for_each_root(*this, [&](const Var& var) { all.push_back(var); });
  return all;
}

Computation Computation::with_roots(const Vars& roots) const {
  Computation result = *this;
  auto next = roots.begin();
  for_each_root(result, [&](Var& var) { var = *next++; });
  return result;
}

std::vector<std::optional<Stage>> Computation::stages() const {
  Vars forward_roots = outputs;
  std::unordered_set<const void*> written;
  for (const Update& update : updates) {
    forward_roots.insert(forward_roots.end(), update.inputs.begin(), update.inputs.end());
    for (const Parameter& target : update.targets)
      require(written.insert(target.identity()).second, "parameter '", target.name(), "' is updated twice in a step");
  }
  const std::vector<bool> forward = live_nodes(graph(), forward_roots);
  const std::vector<bool> backward = live_nodes(graph(), gradients);

  std::vector<std::optional<Stage>> stages(forward.size());
  std::vector<bool> captured(forward.size());
  for (const Var& input : std::span(inputs).subspan(varying.value_or(inputs.size())))
    captured[graph().producer(input.id())] = true;
  const auto is_invariant = [&](Id value) { return stages[graph().producer(value)] == Stage::prologue; };
  for (Id id = 0; id < std::ssize(stages); ++id) {
    if (!forward[id] && !backward[id]) continue;
    const Node& node = graph().node(id);
    const auto* read = op_cast<Read>(node.op);
    const bool invariant = captured[id] || (read != nullptr && !written.contains(read->parameter.identity())) ||
                           op_cast<Constant>(node.op) != nullptr ||
                           (std::ranges::all_of(node.inputs, is_invariant) && is_pure(node.op));
    const Stage needed = forward[id] ? Stage::forward : Stage::backward;
    stages[id] = invariant ? Stage::prologue : needed;
  }
  return stages;
}

}  // namespace cotan::detail_
