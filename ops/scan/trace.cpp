#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/ops/scan/trace.hpp>
#include <map>

namespace cotan::detail_ {
namespace {

struct Placeholder {
  Type type;
  const char* function;

  std::string name() const { return function; }
  Types setup(const Types&) const { return {type}; }
  static bool has_kernel(const Types&) { return true; }
  [[noreturn]] static Kernel prepare(Preparation&) {
    fail("a Var of its body is used outside it: return that among the body's outputs");
  }
  static Kernel prepare_cuda(Preparation& node) { return prepare(node); }
};

class Extraction {
 public:
  explicit Extraction(const Trace& trace)
      : trace_(trace),
        graph_(trace.graph),
        last_node_(graph_.node_count()),
        first_(trace.first_node < last_node_ ? graph_.node(trace.first_node).first_output : graph_.value_count()),
        values_(graph_.value_count() - first_) {
    for (const Trace::Carried& carried : trace.carried) at(carried.inner.id()).role = Role::carried;
    for (const auto& [inner, whole] : trace.sliced) at(inner.id()) = {Role::sliced, whole};
    for (Id id = trace.first_node; id < last_node_; ++id) classify(graph_.node(id));
  }

  Scanned run(const Vars& outputs) {
    for (const Trace::Carried& carried : trace_.carried) need(carried.next.id());
    for (const Var& output : outputs) {
      if (role(output.id()) != Role::invariant && !at(output.id()).whole.has_value()) need(output.id());
    }
    for (Id id = last_node_ - 1; id >= trace_.first_node; --id) {
      if (is_in_body(graph_.node(id))) std::ranges::for_each(graph_.node(id).inputs, [&](Id input) { need(input); });
    }

    const Vars results = add_loop();
    Scanned scanned{Vars(results.begin(), results.begin() + std::ssize(trace_.carried))};
    for (const Var& output : outputs) {
      if (role(output.id()) == Role::invariant) {
        const Var copies = broadcast_to(reshape(output, {output.size()}), {trace_.length, output.size()});
        scanned.outputs.push_back(reshape(copies, stacked(output.type(), trace_.length).shape));
      } else {
        const Var& whole = at(output.id()).whole;
        scanned.outputs.push_back(whole.has_value() ? whole : results[trace_.carried.size() + inside_[output.id()]]);
      }
    }
    return scanned;
  }

 private:
  enum class Role : std::uint8_t { invariant, carried, sliced, computed };

  struct Value {
    Role role = Role::invariant;
    Var whole{};  // the value at all steps, if that can be had without the loop
    bool hoisted = false;
  };

  Value& at(Id value) { return values_[value - first_]; }
  Role role(Id value) { return value < first_ ? Role::invariant : at(value).role; }
  void need(Id value) { inside_.emplace(value, -1); }

  bool is_in_body(const Node& node) {
    const auto needed = inside_.lower_bound(node.first_output);
    return role(node.first_output) == Role::computed && needed != inside_.end() &&
           needed->first < node.first_output + node.output_count;
  }

  // Elementwise work stays in the loop, where it fuses, unless it leads to a product that moves out, or follows one.
  void classify(const Node& node) {
    const auto varies = [&](Id input) { return role(input) != Role::invariant; };
    if (varies(node.first_output) || std::ranges::none_of(node.inputs, varies)) return;
    for (Id i = 0; i < node.output_count; ++i) at(node.first_output + i).role = Role::computed;
    const auto is_known = [&](Id input) {
      return graph_.type(input).rank() < max_rank && (!varies(input) || at(input).whole.has_value());
    };
    if (trace_.recompute || graph_.type(node.first_output).rank() == max_rank ||
        !std::ranges::all_of(node.inputs, is_known))
      return;
    Value& value = at(node.first_output);
    value.whole = for_all_steps(node);
    value.hoisted = value.whole.has_value() &&
                    (op_cast<MatMul>(node.op) != nullptr || op_cast<Gather>(node.op) != nullptr ||
                     std::ranges::any_of(node.inputs, [&](Id input) { return varies(input) && at(input).hoisted; }));
    if (value.hoisted) value.role = Role::sliced;
  }

  /// The node on the stacks of its inputs, if it is of a kind that gains from that or leads to one.
  Var for_all_steps(const Node& node) {
    const auto is_fixed = [&](int input) { return role(node.inputs[input]) == Role::invariant; };
    const auto* product = op_cast<MatMul>(node.op);
    const auto* lookup = op_cast<Gather>(node.op);
    const bool multiplies_rows =
        product != nullptr && graph_.type(node.first_output).rank() == 2 && !product->transpose_a && is_fixed(1);
    const bool looks_up_rows = lookup != nullptr && !lookup->scatter_to && lookup->axis == 0 && is_fixed(0);
    if (!multiplies_rows && !looks_up_rows && op_cast<Reshaping>(node.op) == nullptr &&
        op_cast<Map>(node.op) == nullptr)
      return {};
    const Graph::Scope scope(graph_, node.origin);
    Vars inputs = graph_.inputs_of(node);
    for (Var& input : inputs) input = role(input.id()) == Role::invariant ? input : at(input.id()).whole;
    return node.op->batched({trace_.length, inputs, graph_.input_types(node), graph_.output_types(node), {}})
        .value()[0];
  }

  /// Copies the needed nodes into a body, and returns the outputs of the node that holds it.
  Vars add_loop() {
    Scan op{empty_like(graph_), {}, 0, 0, trace_.length, trace_.reverse, trace_.recompute};
    Vars inputs;
    const auto add_argument = [&](Id value, const Var& outside) {
      const Graph::Scope scope(op.body, graph_.origin());
      inside_[value] = op.body.input(message(inputs.size()), graph_.type(value).shape, graph_.type(value).dtype).id();
      inputs.push_back(outside);
    };
    for (const Trace::Carried& carried : trace_.carried) add_argument(carried.inner.id(), carried.initial);
    for (const auto& [value, place] : inside_) {
      if (role(value) == Role::sliced) add_argument(value, at(value).whole);
    }
    op.sliced = static_cast<Id>(inputs.size() - trace_.carried.size());
    for (const auto& [value, place] : inside_) {
      if (role(value) == Role::invariant) add_argument(value, graph_.var(value));
    }
    op.arguments = static_cast<Id>(inputs.size());

    for (Id id = trace_.first_node; id < last_node_; ++id) {
      const Node& node = graph_.node(id);
      if (!is_in_body(node)) continue;
      const Graph::Scope scope(op.body, node.origin);
      Vars operands;
      for (const Id input : node.inputs) operands.push_back(op.body.var(inside_[input]));
      Id value = node.first_output;
      for (const Var& output : op.body.add(node.op, operands)) inside_[value++] = output.id();
    }
    for (const Trace::Carried& carried : trace_.carried) op.next.push_back(inside_[carried.next.id()]);
    return inputs.empty() ? Vars() : graph_.add(make_op(std::move(op)), inputs);
  }

  const Trace& trace_;
  const Graph& graph_;
  Id last_node_;
  Id first_;
  std::vector<Value> values_;  // from number `first_`
  std::map<Id, Id> inside_;    // the values that the body needs, and then their numbers in it
};

}  // namespace

Var Trace::placeholder(const Type& type) const { return graph.add(make_op(Placeholder{type, name}), {})[0]; }

Scanned Trace::close(const Vars& outputs) const { return Extraction(*this).run(outputs); }

}  // namespace cotan::detail_
