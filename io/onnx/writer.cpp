#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/io/onnx/initializers.hpp>
#include <cotan/io/onnx/writer.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/scan/node.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

using Names = std::vector<std::string>;

/// A node's inputs. Data goes before its mask, whose open sizes may be known only from the data's shape.
Vars in_order_to_write(const Node& node, const Graph& graph) {
  Vars inputs = graph.inputs_of(node);
  const auto* op = op_cast<ExportedOp>(node.op);
  if (op != nullptr && op->type == "Where" && !independent_of_inputs({inputs[1]})) std::swap(inputs[0], inputs[1]);
  return inputs;
}

/// The nodes to write for some values, once all that they depend on is translated.
struct Translation {
  /// Depth first, with a stack of its own, since graphs can be deep.
  Translation(const Vars& inputs, const Vars& roots, bool counts_from_shapes) {
    for (const Var& input : inputs) stands_for[input.id()] = input.id();
    std::unordered_map<Id, std::optional<Vars>> replacements;
    std::unordered_set<Id> listed;
    for (Vars pending(roots.rbegin(), roots.rend()); !pending.empty();) {
      const Var var = pending.back();
      const Graph& graph = var.graph();
      const Node& node = var.node();
      if (stands_for.contains(var.id())) {
        pending.pop_back();
        continue;
      }
      const Graph::Scope scope(graph, node.origin);
      const auto [entry, is_new] = replacements.try_emplace(node.first_output);
      std::optional<Vars>& replacement = entry->second;
      if (is_new) replacement = translated(node, graph, counts_from_shapes);
      const Vars needed =
          replacement ? Vars{replacement->at(var.id() - node.first_output)} : in_order_to_write(node, graph);
      const std::size_t before = pending.size();
      std::copy_if(needed.rbegin(), needed.rend(), std::back_inserter(pending),
                   [&](const Var& input) { return !stands_for.contains(input.id()); });
      if (pending.size() > before) continue;
      stands_for[var.id()] = replacement ? stands_for.at(needed[0].id()) : var.id();
      if (!replacement && listed.insert(node.first_output).second) nodes.push_back(&node);
    }
  }

  std::vector<const Node*> nodes;
  /// For each value that is needed, the one that is written for it.
  std::unordered_map<Id, Id> stands_for;
};

void declare(onnx::ValueInfoProto& info, const std::string& name, DType dtype, const std::optional<Shape>& shape = {}) {
  info.set_name(name);
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(dtype_to_onnx(dtype));
  if (!shape) return;
  auto& sizes = *tensor.mutable_shape();
  for (const Index size : *shape) sizes.add_dim()->set_dim_value(size);
}

class Writer {
 public:
  Writer(const NamedVars& inputs, const NamedVars& outputs, bool counts_from_shapes)
      : counts_from_shapes_(counts_from_shapes) {
    for (const NamedVars* list : {&inputs, &outputs}) {
      for (const auto& [name, var] : *list) {
        require(!name.empty() && written.shapes.emplace(name, var.shape()).second, "two inputs or outputs are named '",
                name, "', or one has no name");
        declare(list == &inputs ? *written.graph.add_input() : *written.graph.add_output(), name, var.dtype(),
                var.shape());
      }
    }
    write(written.graph, inputs, outputs);
    require(unsupported_.empty(),
            "these ops cannot be exported, as they have no const member lower(const Vars&): ", join_list(unsupported_));
    const Graph& graph = outputs[0].second.graph();
    for (Id id = 0; id < graph.node_count(); ++id) {
      if (const auto* constant = op_cast<Constant>(graph.node(id).op))
        written.constant_bytes += constant->value.type().bytes();
    }
  }

  ExportedGraph written;

 private:
  void write(onnx::GraphProto& target, const NamedVars& inputs, const NamedVars& outputs) {
    const auto vars_of = [](const NamedVars& named) {
      Vars vars;
      for (const auto& [name, var] : named) vars.push_back(var);
      return vars;
    };
    const Translation translation(vars_of(inputs), vars_of(outputs), counts_from_shapes_);
    const Graph& graph = outputs[0].second.graph();
    Names names(graph.value_count());
    for (const auto& [name, var] : inputs) names[var.id()] = name;
    for (const Node* node : translation.nodes) {
      Names given;
      for (const Id input : node->inputs) given.push_back(names.at(translation.stands_for.at(input)));
      const auto is_needed = [&](Id output) { return translation.stands_for.contains(node->first_output + output); };
      const auto* loop = op_cast<Scan>(node->op);
      Id id = node->first_output;
      for (std::string& name : loop != nullptr ? write_loop(target, *node, graph, given, is_needed)
                                               : write_node(target, *node, graph, given))
        names[id++] = std::move(name);
    }
    for (const auto& [name, var] : outputs)
      add_node(target, "Identity", {names.at(translation.stands_for.at(var.id()))}, {name});
  }

  std::string fresh(const std::string& wanted, const Shape& shape) {
    std::string name = wanted;
    while (!written.shapes.emplace(name, shape).second) name = message(wanted, "_", written.shapes.size() + repeats_++);
    return name;
  }

  std::string name_at(const Node& node, const std::string& what, const Shape& shape) {
    return fresh(message(node.origin.path ? *node.origin.path : "", "/", what), shape);
  }

  std::string initializer(const Parameter& parameter) {
    std::string& name = parameter_names_[parameter.identity()];
    if (name.empty())
      name = fresh(parameter.name().empty() ? "parameter" : parameter.name(), parameter.value().shape());
    written.initializers.emplace(name, parameter);
    return name;
  }

  /// Gives the names of its outputs.
  Names write_node(onnx::GraphProto& target, const Node& node, const Graph& graph, Names inputs) {
    if (const auto* read = op_cast<Read>(node.op)) return {initializer(read->parameter)};
    if (const auto* imported = op_cast<GuardedWeight>(node.op)) {
      if (imported->guard->forbid_training(imported->weight)) written.in_doubt.insert(inputs[0]);
      return inputs;
    }
    const auto* constant = op_cast<Constant>(node.op);
    const auto* op = op_cast<ExportedOp>(node.op);
    const std::string type = op != nullptr ? op->type : "Constant";
    Names outputs;
    for (const Type& output : graph.output_types(node)) outputs.push_back(name_at(node, type, output.shape));
    if (op != nullptr && op->gap) inputs.insert(inputs.begin() + *op->gap, "");
    if (op != nullptr) add_node(target, type, inputs, outputs, op->attributes);
    if (type == "Identity") target.mutable_node()->rbegin()->set_doc_string(stop_gradient_mark);
    if (constant != nullptr) add_node(target, type, {}, outputs, {{"value", constant->value}});
    if (op == nullptr && constant == nullptr) unsupported_.insert(message(node.origin, node.op->name()));
    return outputs;
  }

  /// Only the stacks that are needed get names. The body reads what it captures by the names that those have outside.
  Names write_loop(onnx::GraphProto& target, const Node& node, const Graph& graph, const Names& given,
                   const std::function<bool(Id)>& is_needed) {
    const Scan& loop = *op_cast<Scan>(node.op);
    onnx::GraphProto body;
    body.set_name(name_at(node, "body", {}));
    Names passed(given.begin(), given.begin() + loop.carried() + loop.sliced);
    NamedVars inputs;
    for (Id id = 0; id < loop.arguments; ++id) {
      const Var var = loop.body.var(id);
      const bool is_passed = id < std::ssize(passed);
      inputs.emplace_back(is_passed ? name_at(node, "before", var.shape()) : given[id], var);
      if (is_passed) declare(*body.add_input(), inputs.back().first, var.dtype());
    }
    if (loop.sliced == 0) {  // Scan gets its length from an input
      passed.push_back(write_node(target, arange(graph, loop.length).node(), graph, {})[0]);
      declare(*body.add_input(), name_at(node, "step", {}), DType::i64);
    }

    Names all(node.output_count);
    Names kept;
    NamedVars outputs;
    for (Id i = 0; i < node.output_count; ++i) {
      if (i >= loop.carried() && !is_needed(i)) continue;
      const Var var = loop.body.var(i < loop.carried() ? loop.next[i] : i - loop.carried());
      declare(*body.add_output(), outputs.emplace_back(name_at(node, "after", var.shape()), var).first, var.dtype());
      kept.push_back(all[i] = name_at(node, "Scan", graph.type(node.first_output + i).shape));
    }
    write(body, inputs, outputs);

    const Index sliced = std::ssize(passed) - loop.carried();
    const Index stacked = std::ssize(kept) - loop.carried();
    Attributes attributes{{"num_scan_inputs", sliced}, {"body", body}};
    if (loop.reverse) attributes.emplace_back("scan_input_directions", std::vector<Index>(sliced, 1));
    if (loop.reverse && stacked > 0) attributes.emplace_back("scan_output_directions", std::vector<Index>(stacked, 1));
    add_node(target, "Scan", passed, kept, attributes);
    return all;
  }

  bool counts_from_shapes_;
  std::unordered_map<const void*, std::string> parameter_names_;
  std::set<std::string> unsupported_;
  std::size_t repeats_ = 0;
};

}  // namespace

onnx::NodeProto& add_node(onnx::GraphProto& graph, const std::string& type, const Names& inputs, const Names& outputs,
                          const Attributes& attributes) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(type);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.mutable_output()->Add(outputs.begin(), outputs.end());
  for (const auto& [name, value] : attributes) {
    using Proto = onnx::AttributeProto;
    constexpr std::array types{Proto::INT,    Proto::FLOAT,  Proto::INTS,    Proto::INTS,
                               Proto::TENSOR, Proto::STRING, Proto::STRINGS, Proto::GRAPH};
    Proto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(types.at(value.index()));
    if (const auto* integer = std::get_if<Index>(&value)) attribute.set_i(*integer);
    if (const auto* number = std::get_if<float>(&value)) attribute.set_f(*number);
    if (const auto* list = std::get_if<Dims>(&value)) attribute.mutable_ints()->Add(list->begin(), list->end());
    if (const auto* list = std::get_if<std::vector<Index>>(&value))
      attribute.mutable_ints()->Add(list->begin(), list->end());
    if (const auto* body = std::get_if<onnx::GraphProto>(&value)) *attribute.mutable_g() = *body;
    if (const auto* tensor = std::get_if<Tensor>(&value)) *attribute.mutable_t() = to_onnx(*tensor);
    if (const auto* text = std::get_if<std::string>(&value)) attribute.set_s(*text);
    if (const auto* texts = std::get_if<Names>(&value)) attribute.mutable_strings()->Add(texts->begin(), texts->end());
  }
  return node;
}

ExportedGraph write_graph(const NamedVars& inputs, const NamedVars& outputs, bool counts_from_shapes) {
  return Writer(inputs, outputs, counts_from_shapes).written;
}

}  // namespace cotan::detail_
