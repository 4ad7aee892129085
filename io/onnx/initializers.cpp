#include <cotan/io/onnx/initializers.hpp>

namespace cotan::detail_ {
namespace {

using Kind = Provenance::Kind;

/// A mask that multiplies has only zeros and ones. One that is added has values far below any weight.
bool is_mask(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector();
  const Index zeros = std::ranges::count(values, 0);
  const Index ones = std::ranges::count(values, 1);
  return (zeros > 0 && ones > 0 && zeros + ones == tensor.size()) ||
         std::ranges::any_of(values, [](double value) { return value <= -1e4; });
}

/// An initial state or the values of OneHot are one or two runs of equal values. No learned tensor is.
bool has_two_runs_at_most(const Tensor& tensor) {
  std::vector<double> values = tensor.to_vector();
  return std::unique(values.begin(), values.end()) - values.begin() <= 2;
}

/// Exporters store a 0.5 or the limit of a Clip as they store weights.
bool is_plain_number(const std::string& name, const Tensor& value, const ModelAnalysis& analysis,
                     const ImportOptions& options) {
  return (value.rank() == 0 && !options.train_scalars) ||
         (!analysis.operands.contains(name) && (value.size() == 1 || !analysis.limits_and_exponents.contains(name)));
}

/// For a float that the graph computes with, where the file does not say.
bool looks_trainable(const std::string& name, const Tensor& value, const ModelAnalysis& analysis,
                     const Provenance& provenance, const ImportOptions& options) {
  if (analysis.layer_weights.contains(name) && value.rank() > 0) return true;
  if (provenance.complete()) return false;  // the exporter made it up
  if (analysis.fill_values.contains(name) && has_two_runs_at_most(value)) return false;
  return value.size() == 1 ? options.train_scalars : !is_mask(value);
}

/// Whether `looks_trainable` may well be wrong. PyTorch's older exporter stores parameters and buffers alike, so
/// only a name can tell them apart. In other files, the doubt is about what looks like a mean or a deviation.
bool is_mere_guess(const std::string& name, const Tensor& value, bool trains, const ModelAnalysis& analysis,
                   bool from_pytorch) {
  if (!from_pytorch) return trains && analysis.normalizers.contains(name);
  if (has_made_up_name(name)) return trains && !analysis.layer_weights.contains(name);
  return trains ? !names_a_layer_weight(name) : value.size() == 1 || analysis.fill_values.contains(name);
}

/// What an initializer becomes: a parameter of this role, or else a constant.
struct Classification {
  std::optional<Role> role{};
  std::string doubt{};
  bool frozen = false;
};

Classification as_marked(const RoleMark& mark) {
  return {mark.role != Role::setting ? std::optional(mark.role) : std::nullopt,
          mark.in_doubt ? "comes from an imported model that did not say what trains" : "", mark.frozen};
}

/// `ImportOptions::trains` overrules the file, and settles any doubt.
Classification overruled(Classification found, const std::string& name, const ImportOptions& options) {
  const auto said = options.trains.find(name);
  if (said == options.trains.end()) return found;
  const bool is_weight = found.role == Role::weight || found.role == Role::undecayed_weight;
  if (said->second != is_weight) found.role = said->second ? Role::weight : Role::state;
  return {found.role};
}

Classification inferred(const std::string& name, const Tensor& value, const ModelAnalysis& analysis,
                        const Provenance& provenance, bool from_pytorch, const ImportOptions& options) {
  const Kind kind = provenance.kind_of(name);
  const bool used = analysis.operands.contains(name) || analysis.limits_and_exponents.contains(name);
  const bool is_constant = is_plain_number(name, value, analysis, options) && (kind != Kind::parameter || !used);
  const bool trains =
      !is_constant && !analysis.statistics.contains(name) &&
      (kind == Kind::unknown ? looks_trainable(name, value, analysis, provenance, options) : kind == Kind::parameter);
  Classification found;
  if (!is_constant) found.role = trains ? Role::weight : Role::state;
  const bool settled =
      !used || analysis.statistics.contains(name) || (value.size() == 1 && options.train_scalars && trains);
  if (kind == Kind::mixture) {
    found.doubt = "was folded from parameters and buffers";
  } else if (trains && provenance.is_computed(name)) {
    found.doubt = "is a function of parameters, and would train in their place";
  } else if (kind == Kind::unknown && !provenance.complete() && !settled &&
             is_mere_guess(name, value, trains, analysis, from_pytorch)) {
    found.doubt = "may be a parameter or a stored value, which the file does not say";
  }
  return found;
}

}  // namespace

std::map<std::string, std::string> part_untrained_weights(onnx::ModelProto& file, const std::filesystem::path& model,
                                                          const ImportOptions& options) {
  std::map<std::string, std::string> originals;
  if (file.producer_name() != "pytorch" || !file.has_graph()) return originals;
  onnx::GraphProto& graph = *file.mutable_graph();
  std::map<std::string, int> stored;
  for (int i = 0; i < graph.initializer_size(); ++i) stored.emplace(graph.initializer(i).name(), i);
  const auto is_parted = [&](const onnx::NodeProto& node) {
    if (node.op_type() != "Identity" || node.input_size() != 1 || node.output_size() != 1) return false;
    const std::string& original = node.input(0);
    if (!stored.contains(original) || stored.contains(node.output(0)) || !names_a_layer_weight(original) ||
        !names_a_layer_weight(node.output(0)) || options.trains.contains(original) ||
        !is_one_number(from_onnx(graph.initializer(stored.at(original)), model)))
      return false;
    (*graph.add_initializer() = graph.initializer(stored.at(original))).set_name(node.output(0));
    return originals.emplace(node.output(0), original).second;
  };
  auto& nodes = *graph.mutable_node();
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_parted), nodes.end());
  return originals;
}

Initializers take_initializers(onnx::ModelProto& file, const ModelAnalysis& analysis,
                               const std::filesystem::path& model, const ImportOptions& options) {
  onnx::GraphProto& graph = *file.mutable_graph();
  std::map<std::string, Tensor> values;
  std::map<std::string, RoleMark> marks;
  for (onnx::TensorProto& initializer : *graph.mutable_initializer()) {
    onnx::TensorProto whole = std::move(initializer);
    initializer.Clear();
    initializer.set_name(whole.name());
    values.emplace(whole.name(), from_onnx(whole, model));
    if (const std::optional<RoleMark> mark = RoleMark::read(whole.doc_string())) marks.emplace(whole.name(), *mark);
  }
  const Provenance provenance(graph);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_detach(node)) node.set_doc_string(stop_gradient_mark);
  }

  Initializers all;
  auto& [constants, parameters, doubts] = all;
  NamedParameters unmarked;
  const bool from_pytorch = file.producer_name() == "pytorch";
  for (auto& [name, value] : values) {
    const bool marked = marks.contains(name);
    Classification found;
    if (is_floating(value.dtype()) && !analysis.static_inputs.contains(name))
      found = overruled(
          marked ? as_marked(marks.at(name)) : inferred(name, value, analysis, provenance, from_pytorch, options), name,
          options);
    if (!found.doubt.empty()) doubts.emplace(name, found.doubt);
    if (!found.role) {
      constants.emplace(name, std::move(value));
      continue;
    }
    const Parameter& parameter = parameters.emplace(name, Parameter(std::move(value), *found.role)).first->second;
    parameter.frozen().set(found.frozen);
    if (marked) continue;
    unmarked.emplace(name, parameter);
    if (is_plain_number(name, parameter.value(), analysis, options)) allow_absence(parameter);
  }

  doubts.merge(find_export_doubts(file, unmarked, provenance, options.train_norms));
  graph.clear_initializer();
  for (const std::string& name : analysis.inner_weights)
    doubts.emplace(name, "is stored in a subgraph, and cannot train");
  for (const auto& [name, trains] : options.trains) {
    const bool known = doubts.erase(name) > 0 || values.contains(name) || provenance.kind_of(name) != Kind::unknown;
    require(known, "the option `trains` names '", name, "', which is not in the file");
    require(!trains || parameters.contains(name), "'", name,
            "' cannot train: only the floats that the main graph stores and computes with can");
  }
  return all;
}

}  // namespace cotan::detail_
