#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/gradient.hpp>
#include <cotan/ops/gradient/masks.hpp>
#include <cotan/ops/gradient/summands.hpp>
#include <cotan/ops/movement.hpp>
#include <map>
#include <queue>
#include <unordered_map>
#include <unordered_set>

namespace cotan {
namespace {

/// One backward pass. Nodes are visited from the newest to the oldest, so a value has all of its gradient before its
/// node is visited. The nodes of a lowering are the newest of all, and simply come next.
class Backpropagation {
 public:
  Backpropagation(const Graph& graph, const Vars& wrt, const Vars& fixed) : graph_(graph), marked_(graph.node_count()) {
    for (const Var& var : fixed) fixed_.insert(var.id());
    for (const Var& var : wrt) marked_ = std::min(marked_, graph.producer(var.id()));
    first_ = wrt.empty() ? graph.value_count() : graph.node(marked_).first_output;
    active_.resize(graph.value_count() - first_);
    for (const Var& var : wrt) active_[var.id() - first_] = true;
    mark_new_nodes();
  }

  /// A gradient that is `fresh` was built for this value alone. One that an op has only passed on may go to many
  /// values, and so must not be built again for each.
  void accumulate(const Var& value, const Var& gradient, bool fresh = false) {
    if (!is_active(value.id())) return;
    if (!gradients_[value.id() - first_].has_value()) pending_.push(graph_.producer(value.id()));
    const std::optional<detail_::Summand> summand = fresh ? detail_::as_summand(gradient) : std::nullopt;
    if (!summand) return add_to(value, gradient);
    Vars& waiting = summands_[value.id()][summand->kind];
    waiting.push_back(gradient);
    if (std::ssize(waiting) >= summand->most) add_to(value, detail_::add_summands(std::exchange(waiting, {})));
  }

  void run() {
    while (!pending_.empty()) {
      const Id id = pending_.top();
      while (!pending_.empty() && pending_.top() == id) pending_.pop();  // it is there once for each output
      visit(graph_.node(id));
    }
  }

  /// A value's whole gradient, once nothing more can arrive. It is empty if nothing did.
  const Var& finish(const Var& value) {
    if (const auto entry = summands_.extract(value.id())) {
      for (const auto& [kind, waiting] : entry.mapped()) {
        if (!waiting.empty()) add_to(value, detail_::add_summands(waiting));
      }
    }
    return gradients_[value.id() - first_];
  }

 private:
  void add_to(const Var& value, const Var& gradient) {
    Var& total = gradients_[value.id() - first_];
    total = total.has_value() ? total + gradient : gradient;
  }

  /// A value is active if it is a float that depends on one of `wrt`.
  bool is_active(Id value) const { return value >= first_ && active_[value - first_]; }

  void mark_new_nodes() {
    active_.resize(graph_.value_count() - first_);
    gradients_.resize(graph_.value_count() - first_);
    for (; marked_ < graph_.node_count(); ++marked_) {
      const Node& node = graph_.node(marked_);
      if (!passes_gradient(node)) continue;
      for (Id value = node.first_output; value < node.first_output + node.output_count; ++value) {
        active_[value - first_] = is_floating(graph_.type(value).dtype);
      }
    }
  }

  bool passes_gradient(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](Id input) { return is_active(input); }) &&
           op_cast<detail_::StopGradient>(node.op) == nullptr;
  }

  void visit(const Node& node) {
    if (!passes_gradient(node)) return;
    Origin origin = node.origin;
    if (!origin.differentiated) origin.differentiated = node.op;
    const Graph::Scope scope(graph_, std::move(origin));
    Vars dy = graph_.outputs_of(node);
    for (Var& value : dy) value = fixed_.contains(value.id()) ? Var() : finish(value);
    if (std::ranges::none_of(dy, &Var::has_value)) return;
    std::vector<bool> wanted;
    for (const Id input : node.inputs) wanted.push_back(is_active(input));
    const Adjoint adjoint(graph_.inputs_of(node), graph_.outputs_of(node), std::move(dy), std::move(wanted));

    const Id first_new = graph_.value_count();
    if (const std::optional<Vars> dx = node.op->bprop(adjoint)) {
      if (dx->size() != node.inputs.size()) {
        fail(graph_.describe(node), ": bprop must return one gradient for each input, and returned ", dx->size());
      }
      for (Index i = 0; i < std::ssize(*dx); ++i) {
        if (!adjoint.wants(i) || !(*dx)[i].has_value()) continue;
        const Var gradient = fitted(detail_::masked_again((*dx)[i], adjoint), node, i);
        accumulate(adjoint.x(i), gradient, gradient.id() >= first_new);
      }
    } else if (const std::optional<Vars> lowered = detail_::lower_node(graph_, node, adjoint.inputs())) {
      mark_new_nodes();
      for (Id i = 0; i < node.output_count; ++i) {
        if (adjoint.has_dy(i)) accumulate((*lowered)[i], adjoint.dy(i));
      }
    } else {
      fail(graph_.describe(node), ": has no derivative. An op needs a const bprop, and for higher orders one that ",
           "builds graph nodes. So does forward mode");
    }
  }

  /// Checks a gradient against its input, and undoes broadcasting once for all ops.
  Var fitted(const Var& gradient, const Node& node, Index i) const {
    const Type& input = graph_.type(node.inputs[i]);
    const bool broadcast =
        gradient.shape() == graph_.type(node.first_output).shape && broadcasts_to(input.shape, gradient.shape());
    if (gradient.graph() != graph_) fail(graph_.describe(node), ": bprop returned a Var of another graph");
    if (gradient.dtype() != input.dtype || (gradient.shape() != input.shape && !broadcast)) {
      fail(graph_.describe(node), ": bprop returned ", gradient.type(), " for input ", i, ", which is ", input);
    }
    return sum_to(gradient, input.shape);
  }

  Graph graph_;
  Id first_ = 0;  // the oldest value that matters. A pass over a loop's body costs nothing for what is before it.
  std::vector<bool> active_;
  std::unordered_set<Id> fixed_;
  Vars gradients_;
  std::unordered_map<Id, std::map<detail_::Summand::Kind, Vars>> summands_;
  Id marked_;
  std::priority_queue<Id> pending_;
};

/// Within a `bprop`, a zero stands for no gradient. But forward mode differentiates with respect to its seeds of zero.
Var as_variable(const Var& seed) {
  Var source = seed;
  while (source.node().inputs.size() == 1) source = source.input(0);
  const bool is_constant = made_by<detail_::Constant>(source) != nullptr;
  return is_constant && source.node().origin.differentiated ? apply(detail_::Identity{}, seed) : seed;
}

/// For a value that no gradient reaches. If the outputs use what it was made from instead, zeros are not what was
/// meant.
const char* advice_for(const Var& target, const Vars& outputs) {
  const Graph& graph = target.graph();
  const std::vector<bool> used = detail_::live_nodes(graph, outputs);
  const auto is_part =
      [&](const Var& var) {  // as a slice or a lookup is: of one float, and no function of each element
        const std::span<const Id> inputs = var.node().inputs;
        return std::ranges::count_if(inputs, [&](Id input) { return is_floating(graph.type(input).dtype); }) == 1 &&
               var.input(0).shape() != var.shape();
      };
  Var source = target;
  while (!used[graph.producer(source.id())] && is_part(source)) source = source.input(0);
  if (source.id() == target.id() || !used[graph.producer(source.id())])
    return ". If that is meant, ask for zeros with .unreached = Unreached::zeros";
  return ", since the output was computed from its source and not from it. Differentiate with respect to that source, "
         "and slice the Jacobian or the gradient";
}

/// Fixing a value that the outputs do not use would change nothing, and is seldom what was meant.
void check_fixed(const Vars& outputs, const GradientOptions& options) {
  if (options.fixed.empty()) return;
  const Graph& graph = outputs[0].graph();
  const std::vector<bool> used = detail_::live_nodes(graph, outputs);
  for (const Var& var : options.fixed) {
    graph.require(var.graph() == graph, "a fixed value is a Var of another graph");
    graph.require(
        used[graph.producer(var.id())] || options.unreached == Unreached::zeros,
        "the output was not computed from the fixed ", var,
        ". Fix the very Var that it used, outside any scan, or allow this with .unreached = Unreached::zeros");
  }
}

}  // namespace

Vars Wrt::resolve(const Graph& graph) const {
  Vars vars;
  for (const auto& [var, parameter] : items_) {
    vars.push_back(parameter ? graph.find(*parameter).value_or(graph.parameter(*parameter)) : var);
    graph.require(vars.back().graph() == graph, "cannot differentiate with respect to a Var of another graph");
  }
  return vars;
}

Vars gradients(const Operands& outputs, const Wrt& wrt, const GradientOptions& options) {
  const Graph& graph = outputs.graph();
  const Vars targets = wrt.resolve(graph);
  for (const Var& target : targets) {
    if (is_floating(target.dtype())) continue;
    fail(graph.origin(), "cannot differentiate with respect to ", target.node().op->name(), ", which is ",
         target.type());
  }
  Vars seeds = options.output_gradients;
  if (seeds.empty())
    std::ranges::transform(outputs, std::back_inserter(seeds), [](const Var& y) { return full_like(y, 1); });
  graph.require(types_of(seeds) == types_of(outputs), "the output gradients are ", types_of(seeds),
                ", but the outputs are ", types_of(outputs));

  Backpropagation pass(graph, targets, options.fixed);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    graph.require(outputs[i].graph() == graph && seeds[i].graph() == graph,
                  "an output or its gradient is a Var of another graph");
    pass.accumulate(outputs[i], as_variable(seeds[i]));
  }
  check_fixed(outputs, options);
  pass.run();

  Vars result;
  for (const Var& target : targets) {
    const Var& found = pass.finish(target);
    if (!found.has_value() && options.unreached == Unreached::error)
      fail(graph.origin(), "no gradient reaches ", target.node().op->name(), advice_for(target, outputs));
    result.push_back(found.has_value() ? found : full_like(target, 0));
  }
  return result;
}

Var gradient(const Operand& output, const Var& wrt, const GradientOptions& options) {
  return gradients(output, wrt, options)[0];
}

// The gradients J'u are linear in u, so their own gradient in u is Jv, whatever u is. The first pass is then dead code.
Vars jvp(const Operands& outputs, const Wrt& wrt, const Vars& tangents, const JvpOptions& options) {
  const Graph& graph = outputs.graph();
  const Vars moving = wrt.resolve(graph);
  graph.require(!moving.empty(), "jvp: there is nothing to differentiate with respect to");
  graph.require(types_of(tangents) == types_of(moving), "jvp: the tangents are ", types_of(tangents), ", for ",
                types_of(moving));
  Vars seeds;
  for (const Var& output : outputs) {
    graph.require(is_floating(output.dtype()), "jvp: an output is ", output.type(), ", which has no derivative");
    seeds.push_back(full_like(output, 0));
  }
  const Vars linear = gradients(outputs, moving, {seeds, options.unreached, options.fixed});
  return gradients(linear, seeds, {.output_gradients = tangents, .unreached = Unreached::zeros});
}

Var jvp(const Var& output, const Var& wrt, const Var& tangent, const JvpOptions& options, Line line) {
  return jvp(Operands(output, line), Wrt(wrt), Vars{tangent}, options)[0];
}

}  // namespace cotan
