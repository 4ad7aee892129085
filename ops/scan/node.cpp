#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan::detail_ {

Type stacked(const Type& type, Index length) {
  Shape shape = padded_to_rank(type.shape, std::min(type.rank() + 1, max_rank));
  shape[0] = element_count({shape[0], length});
  return {type.dtype, shape};
}

Vars Scan::replay(Vars values) const {
  for (Id id = arguments; id < body.node_count(); ++id) {
    const Node& node = body.node(id);
    const Graph graph = values[0].graph();
    const Graph::Scope scope(graph, node.origin);
    Vars inputs;
    for (const Id input : node.inputs) inputs.push_back(values[input]);
    std::ranges::move(graph.add(node.op, inputs), std::back_inserter(values));
  }
  return values;
}

std::vector<bool> Scan::sources_of(std::vector<Id> roots, bool (*passes)(const Var&)) const {
  std::vector<bool> found(body.value_count());
  while (!roots.empty()) {
    const Var value = body.var(roots.back());
    roots.pop_back();
    if (found[value.id()] || !passes(value)) continue;
    found[value.id()] = true;
    if (value.id() < carried()) roots.push_back(next[value.id()]);
    roots.insert(roots.end(), value.node().inputs.begin(), value.node().inputs.end());
  }
  return found;
}

std::vector<bool> Scan::dependents_of(const std::function<bool(Id)>& given, bool (*passes)(const Var&)) const {
  std::vector<bool> found(body.value_count());
  const auto is_found = [&](Id value) -> bool { return found[value]; };
  for (Id i = 0; i < arguments; ++i) found[i] = given(i);
  for (bool grew = true; std::exchange(grew, false);) {
    for (Id id = arguments; id < body.value_count(); ++id) {
      const Var value = body.var(id);
      found[id] = passes(value) && std::ranges::any_of(value.node().inputs, is_found);
    }
    for (Id i = 0; i < carried(); ++i) {
      if (found[next[i]] && !found[i]) found[i] = grew = true;
    }
  }
  return found;
}

Types Scan::setup(const Types& inputs) const {
  require(std::ssize(inputs) == arguments, "its body takes ", arguments, " inputs");
  for (Id i = 0; i < arguments; ++i) {
    const Type expected = carried() <= i && i < carried() + sliced ? stacked(body.type(i), length) : body.type(i);
    require(inputs[i] == expected, "input ", i, " must be ", expected);
  }
  Types outputs(inputs.begin(), inputs.begin() + carried());
  for (Id value = 0; value < body.value_count(); ++value) outputs.push_back(stacked(body.type(value), length));
  return outputs;
}

Vars Scan::lower(const Vars& inputs) const {
  const auto as_rows = [&](const Var& var, Index rows) { return reshape(var, {rows, var.size() / rows}); };
  Vars now = inputs;
  std::vector<Vars> steps(body.value_count(), Vars(length));
  for (Index step = 0; step < length; ++step) {
    const Index time = reverse ? length - 1 - step : step;
    for (Id i = carried(); i < carried() + sliced; ++i) {
      const Var& whole = body.type(i).rank() < max_rank ? inputs[i] : as_rows(inputs[i], length);
      now[i] = reshape(slice(whole, 0, {time, time + 1}), body.type(i).shape);
    }
    const Vars values = replay(now);
    for (Id i = 0; i < carried(); ++i) now[i] = values[next[i]];
    for (std::size_t i = 0; i < values.size(); ++i)
      steps[i][time] = reshape(values[i], stacked(values[i].type(), 1).shape);
  }
  now.resize(carried());
  for (const Vars& pieces : steps) now.push_back(concatenate(pieces, 0));
  return now;
}

bool Scan::operator==(const Scan& other) const {
  for (Id id = arguments; id < body.node_count(); ++id) {
    if (!is_pure(body.node(id).op)) return false;
  }
  return body == other.body;  // each is made for one op
}

}  // namespace cotan::detail_
