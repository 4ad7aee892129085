// A loop keeps the axes that its body keeps.
#include <cotan/engine/detail/follow.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/scan/node.hpp>
#include <set>

namespace cotan::detail_ {
namespace {

constexpr int none = AxisRule::none;

bool is_sliced(const Scan& scan, Id argument) {
  return scan.carried() <= argument && argument < scan.carried() + scan.sliced;
}

/// An axis of an argument through the body, and from each carried value's successor round to that value.
std::vector<Trail> follow_round(const Scan& scan, Id argument, int axis) {
  std::vector<std::pair<Id, AxisPlace>> sources{{argument, {axis}}};
  while (true) {
    const std::size_t known = sources.size();
    std::vector<Trail> trails = follow(scan.body, sources);
    for (Id i = 0; i < scan.carried(); ++i) {
      for (const auto& [from, to] : {std::pair(i, scan.next[i]), std::pair(scan.next[i], i)}) {
        if (trails[from].kind == Trail::keeps && trails[to].kind == Trail::absent)
          sources.emplace_back(to, trails[from].place);
      }
    }
    if (sources.size() == known) return trails;
  }
}

std::optional<AxisRule> kept_by_body(const Scan& scan, const std::vector<Trail>& trails) {
  AxisRule rule{AxisRule::keeps, {}, {}};
  for (Id i = 0; i < scan.carried(); ++i) {
    if (trails[i].place != trails[scan.next[i]].place) return std::nullopt;
    rule.outputs.push_back(trails[i].place.axis);
  }
  for (Id value = 0; value < std::ssize(trails); ++value) {
    const auto [axis, outer] = trails[value].place;
    if (trails[value].kind > Trail::keeps || outer > 1) return std::nullopt;
    rule.outputs.push_back(axis == none ? none : axis + 1);
    if (value < scan.arguments) rule.inputs.push_back(is_sliced(scan, value) ? rule.outputs.back() : axis);
  }
  return rule;
}

AxisRules find_axes(const Scan& scan) {
  const Graph& body = scan.body;
  for (Id value = 0; value < body.value_count(); ++value) {
    if (body.type(value).rank() == max_rank) return {};  // its stack has no axis for the steps alone
  }
  AxisRule steps{
      scan.carried() > 0 ? AxisRule::carries : AxisRule::keeps, {}, std::vector(scan.stack_of(body.value_count()), 0)};
  std::fill_n(steps.outputs.begin(), scan.carried(), none);
  for (Id i = 0; i < scan.arguments; ++i) steps.inputs.push_back(is_sliced(scan, i) ? 0 : none);
  steps.windows.assign(scan.arguments, AxisRule::Window::so_far(scan.reverse));

  AxisRules rules{steps};
  std::set<std::pair<Id, int>> tried;
  for (Id i = 0; i < scan.carried() + scan.sliced; ++i) {
    for (int axis = 0; axis < body.type(i).rank(); ++axis) {
      if (body.type(i).shape[axis] < 2 || tried.contains({i, axis})) continue;
      const std::vector<Trail> trails = follow_round(scan, i, axis);
      for (Id other = i; other < scan.arguments; ++other) tried.emplace(other, trails[other].place.axis);
      if (const std::optional<AxisRule> rule = kept_by_body(scan, trails)) rules.push_back(*rule);
    }
  }
  return rules;
}

}  // namespace

AxisRules Scan::axes(const Types&, const Types&) const {
  std::call_once(known_axes->once, [this] { known_axes->rules = find_axes(*this); });
  return known_axes->rules;
}

// The outputs give the new type of every value of the body.
Scan Scan::resized(const Types& out) const {
  Scan shorter = *this;
  shorter.body = empty_like(body);
  shorter.known_axes = std::make_shared<KnownAxes>();
  shorter.length = out.back().shape[0];
  for (Id id = 0; id < body.node_count(); ++id) {
    const Node& node = body.node(id);
    const Graph::Scope scope(shorter.body, node.origin);
    Types types(out.begin() + stack_of(node.first_output),
                out.begin() + stack_of(node.first_output) + node.output_count);
    for (Type& type : types) type.shape = type.shape.slice(1, type.rank());
    Vars inputs;
    for (const Id input : node.inputs) inputs.push_back(shorter.body.var(input));
    if (id < arguments) {
      shorter.body.input(message(id), types[0].shape, types[0].dtype);
    } else {
      add_resized(shorter.body, node.op, inputs, types);
    }
  }
  return shorter;
}

}  // namespace cotan::detail_
