#include <cotan/train/detail/rule.hpp>
#include <unordered_set>

namespace cotan::detail {

Parameters trained_among(const Graph& graph, const Parameters& parameters) {
  Parameters trained;
  std::unordered_set<const void*> seen;
  for (const Parameter& parameter : parameters) {
    if (graph.read(parameter.frozen()) || !seen.insert(parameter.identity()).second) continue;
    const DType dtype = parameter.value().dtype();
    graph.require(dtype == DType::f32 || dtype == DType::f64, "parameter '", parameter.name(), "' is ", dtype,
                  ", but optimizers need f32 or f64");
    trained.push_back(parameter);
  }
  graph.require(!trained.empty(), "there is nothing to train: ",
                parameters.empty() ? "no parameter was given" : "all parameters are frozen");
  return trained;
}

Var read_state(const Graph& graph, const Parameter& slot, const Type& type, const Parameter& owner) {
  if (slot.has_value() && slot.value().type() != type)
    fail("the optimizer's ", slot.name(), " for '", owner.name(), "' is ", slot.value().type(), ", not ", type);
  return graph.parameter(slot, type, [](const Type& own, std::uint64_t) { return Tensor(own); });
}

}  // namespace cotan::detail
