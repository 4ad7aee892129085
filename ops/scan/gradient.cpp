// The gradient of a loop is a loop in the other direction. Its body is the ordinary backward pass of one step, so it
// comes from the ops' own `bprop`s, and can be differentiated again.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/ops/gradient.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/ops/scan/trace.hpp>

namespace cotan::detail_ {
namespace {

bool carries_gradient(const Var& value) {
  return is_floating(value.dtype()) && made_by<StopGradient>(value) == nullptr;
}

/// The values of the body that lie between an input whose gradient is wanted and an output that has one.
std::vector<bool> values_on_the_way(const Scan& scan, const Adjoint& g) {
  std::vector<bool> active = scan.dependents_of([&](Id i) { return g.wants(i); }, carries_gradient);
  std::vector<Id> roots;
  for (Id i = 0; i < std::ssize(g.outputs()); ++i) {
    if (g.has_dy(i)) roots.push_back(i < scan.carried() ? scan.next[i] : i - scan.carried());
  }
  const std::vector<bool> reached = scan.sources_of(roots, carries_gradient);
  for (std::size_t i = 0; i < active.size(); ++i) active[i] = active[i] && reached[i];
  return active;
}

/// The gradient of a captured value is a sum over the steps. A term that is itself a sum over rows, as the gradient of
/// a weight, a bias or a table is, has its operands stacked, and is computed once after the loop.
class SumOverSteps {
 public:
  SumOverSteps(const Var& gradient, Trace& trace, Vars& outputs) {
    constexpr std::size_t most_terms = 32;
    for (Vars pending{gradient}; !pending.empty();) {
      const Var term = pending.back();
      pending.pop_back();
      const Vars operands = term.graph().inputs_of(term.node());
      const bool is_new = !trace.recompute && term.graph().producer(term.id()) >= trace.first_node;
      if (is_new && pending.size() + terms_.size() < most_terms && splits(term)) {
        pending.insert(pending.end(), operands.begin(), operands.end());
      } else if (is_new && sums_rows(term)) {
        terms_.push_back({term, true, outputs.size()});
        outputs.insert(outputs.end(), operands.begin(), operands.end());
      } else {
        terms_.push_back({term, false, trace.carried.size()});
        const Var wide = cast(term, compute_dtype(term.dtype()));  // a total in bf16 would stop growing at 256 terms
        const Var total = trace.placeholder(wide.type());
        trace.carried.push_back({total, full_like(wide, 0), total + wide});
      }
    }
  }

  Var total(const Scanned& results, const Type& type) const {
    Var sum;
    for (const auto& [term, is_stacked, place] : terms_) {
      Var part = is_stacked ? of_stacks(term, std::span(results.outputs).subspan(place)) : results.carried[place];
      part = cast(reshape(part, type.shape), compute_dtype(type.dtype));
      sum = sum.has_value() ? sum + part : part;
    }
    return cast(sum, type.dtype);
  }

 private:
  struct Term {
    Var gradient;
    bool is_stacked;
    std::size_t place;  // among the loop's outputs, or else its carried values
  };

  static bool splits(const Var& term) {
    return made_by<Reshaping>(term) != nullptr ||
           (is_map<functors::Add>(term.node().op) && term.input(0).type() == term.input(1).type());
  }

  static bool sums_rows(const Var& term) {
    if (term.node().inputs.empty() || term.input(0).rank() == max_rank) return false;
    if (const auto* product = made_by<MatMul>(term))
      return product->transpose_a && !product->transpose_b && term.rank() == 2;
    if (const auto* scatter = made_by<Gather>(term)) return scatter->scatter_to && scatter->axis == 0;
    return made_by<Sum>(term) != nullptr;
  }

  static Var of_stacks(const Var& term, std::span<const Var> stacks) {
    const Graph::Scope scope(term.graph(), term.node().origin);
    if (made_by<Sum>(term) != nullptr) return sum_to(stacks[0], term.shape());
    if (const auto* scatter = made_by<Gather>(term)) return apply(*scatter, stacks[0], stacks[1]);
    const auto rows = [](const Var& stack) { return reshape(stack, {stack.size(0) * stack.size(1), stack.size(2)}); };
    return apply(*made_by<MatMul>(term), rows(stacks[0]), rows(stacks[1]));
  }

  std::vector<Term> terms_;
};

/// Traces one step of `scan`, whose values the new loop will read from their stacks instead of computing them.
Vars replay_from_stacks(const Scan& scan, const Adjoint& g, Trace& trace) {
  Vars arguments;
  for (Id i = 0; i < scan.arguments; ++i) {
    const bool varies = i < scan.carried() + scan.sliced;
    arguments.push_back(varies ? trace.placeholder(scan.body.type(i)) : apply(Identity{}, g.x(i)));
    if (varies) trace.sliced.push_back({arguments[i], i < scan.carried() ? g.y(scan.stack_of(i)) : g.x(i)});
  }
  Vars values = scan.replay(arguments);
  for (Id i = scan.arguments; i < std::ssize(values) && !scan.recompute; ++i) {
    const bool is_view = made_by<Reshaping>(values[i]) != nullptr || made_by<Broadcast>(values[i]) != nullptr;
    if (!is_view) trace.sliced.push_back({values[i], g.y(scan.stack_of(i))});
  }
  return values;
}

}  // namespace

Vars Scan::bprop(const Adjoint& g) const {
  const std::vector<bool> on_the_way = values_on_the_way(*this, g);
  Trace trace{g.y().graph(), length, !reverse, recompute};
  const Vars values = replay_from_stacks(*this, g, trace);

  Vars results;
  Vars seeds;
  const auto seed = [&](Id value) {
    results.push_back(values[value]);
    return seeds.emplace_back(trace.placeholder(values[value].type()));
  };
  std::vector<Id> passed_back;  // the carried values whose gradients are carried
  for (Id i = 0; i < carried(); ++i) {
    if (!on_the_way[i] && !(g.has_dy(i) && on_the_way[next[i]])) continue;
    passed_back.push_back(i);
    trace.carried.push_back({seed(next[i]), g.dy(i), {}});
  }
  for (Id value = 0; value < body.value_count(); ++value) {
    if (on_the_way[value] && g.has_dy(stack_of(value))) trace.sliced.push_back({seed(value), g.dy(stack_of(value))});
  }
  Vars dx(arguments);
  if (results.empty()) return dx;

  std::vector<Id> wanted = passed_back;
  for (Id i = carried(); i < arguments; ++i) {
    if (on_the_way[i]) wanted.push_back(i);
  }
  Vars wrt;
  for (const Id i : wanted) wrt.push_back(values[i]);
  const Vars of_step = gradients(results, wrt, {.output_gradients = seeds, .unreached = Unreached::zeros});

  Vars outputs;
  std::vector<SumOverSteps> sums;
  for (std::size_t k = 0; k < wanted.size(); ++k) {
    if (wanted[k] < carried()) {
      trace.carried[k].next = of_step[k];
    } else if (wanted[k] < carried() + sliced) {
      outputs.push_back(of_step[k]);
    } else {
      sums.emplace_back(of_step[k], trace, outputs);
    }
  }
  const Scanned loop = trace.close(outputs);
  auto stack = loop.outputs.begin();
  auto sum = sums.begin();
  for (std::size_t k = 0; k < wanted.size(); ++k) {
    const Id i = wanted[k];
    if (i >= carried()) {
      dx[i] = i < carried() + sliced ? *stack++ : sum++->total(loop, g.x(i).type());
    } else if (on_the_way[i]) {
      dx[i] = loop.carried[k];
    }
  }
  return dx;
}

}  // namespace cotan::detail_
