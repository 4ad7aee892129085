#include <cotan/io/detail/list.hpp>
#include <cotan/io/onnx/initializers.hpp>
#include <cotan/io/onnx/provenance.hpp>

namespace cotan::detail {
namespace {

using Kind = Provenance::Kind;

/// One that multiplies has zeros and ones. One that is added has values that no weight has.
bool is_mask(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector();
  const Index zeros = std::ranges::count(values, 0);
  const Index ones = std::ranges::count(values, 1);
  return (zeros > 0 && ones > 0 && zeros + ones == tensor.size()) ||
         std::ranges::any_of(values, [](double value) { return value <= -1e4; });
}

/// Of equal values, as no learned tensor does.
bool has_two_runs_at_most(const Tensor& tensor) {
  std::vector<double> values = tensor.to_vector();
  return std::unique(values.begin(), values.end()) - values.begin() <= 2;
}

/// For a float that the graph computes with, where the file does not say.
bool looks_trainable(const std::string& name, const Tensor& value, const Survey& survey, const Provenance& provenance,
                     const ImportOptions& options) {
  if (survey.layer_weights.contains(name) && value.rank() > 0) return true;
  if (provenance.complete()) return false;  // the exporter made it up
  if (survey.backgrounds.contains(name) && has_two_runs_at_most(value)) return false;
  return value.size() == 1 ? options.train_scalars : !is_mask(value);
}

/// Exporters store equal tensors once. The older one leaves an Identity for each of the others. The newer one leaves
/// only that a tensor serves in several places, and that others are gone.
std::set<std::string> merged_among(const std::map<std::string, Parameter>& parameters, const onnx::GraphProto& graph,
                                   const Survey& survey, const Provenance& provenance) {
  std::map<std::string, std::set<std::string>> copies;
  std::map<std::string, std::set<std::string>> places;
  for (const onnx::NodeProto& node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      if (!parameters.contains(node.input(i))) continue;
      if (node.op_type() == "Identity" && node.output_size() > 0 && !survey.outputs.contains(node.output(0)))
        copies[node.input(i)].insert(node.output(0));
      if (provenance.has_lost_tensors() || node.op_type() == "BatchNormalization")
        places[node.input(i)].insert(message(Provenance::module_of(node), " ", node.op_type(), i));
    }
  }
  std::set<std::string> merged;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.trainable() && !survey.statistics.contains(name)) continue;
    if (copies.contains(name)) {
      merged.insert(name + " (also " + join_list(copies[name]) + ")");
    } else if (places[name].size() > 1) {
      merged.insert(name);
    }
  }
  return merged;
}

/// Those that the exporter has computed from a weight that the file holds too, such as a tied weight's transpose.
std::set<std::string> copies_among(const std::map<std::string, Parameter>& parameters, const Provenance& provenance) {
  std::set<std::string> copies;
  for (const auto& [name, parameter] : parameters) {
    for (const std::string& source : provenance.sources_of(name)) {
      const auto original = parameters.find(source);
      if (parameter.trainable() && source != name && original != parameters.end() && original->second.trainable())
        copies.insert(message(name, " (from ", source, ")"));
    }
  }
  return copies;
}

}  // namespace

Initializers::Initializers(onnx::GraphProto& graph, const Survey& survey, const std::filesystem::path& model,
                           const ImportOptions& options) {
  std::map<std::string, Tensor> values;
  for (onnx::TensorProto& initializer : *graph.mutable_initializer()) {
    onnx::TensorProto whole = std::move(initializer);
    initializer.Clear();
    initializer.set_name(whole.name());
    values.emplace(whole.name(), from_onnx(whole, model));
  }
  const Provenance provenance(graph);
  graph.clear_initializer();

  std::set<std::string> mixtures;
  for (auto& [name, value] : values) {
    const Kind kind = provenance.kind_of(name);
    const bool computed_with = is_floating(value.dtype()) && !survey.deciding.contains(name);
    const bool plain_number =
        (value.rank() == 0 && !options.train_scalars) ||
        (!survey.operands.contains(name) && (value.size() == 1 || !survey.settings.contains(name)));
    const bool used = survey.operands.contains(name) || survey.settings.contains(name);
    if (!computed_with || (plain_number && (kind != Kind::parameter || !used))) {
      constants.emplace(name, std::move(value));
      continue;
    }
    const bool trains =
        !survey.statistics.contains(name) &&
        (kind == Kind::unknown ? looks_trainable(name, value, survey, provenance, options) : kind == Kind::parameter);
    const Parameter parameter(std::move(value), trains ? Role::weight : Role::state);
    if (plain_number) allow_absence(parameter);
    if (kind == Kind::mixture) mixtures.insert(name);
    parameters.emplace(name, parameter);
  }

  if (const std::set<std::string> merged = merged_among(parameters, graph, survey, provenance); !merged.empty()) {
    warnings.push_back("the exporter seems to have merged equal tensors, which cannot be trained apart: " +
                       join_list(merged) + ". To train this model, export it with dynamo=True and optimize=False");
  }
  if (const std::set<std::string> copies = copies_among(parameters, provenance); !copies.empty()) {
    warnings.push_back("the exporter has folded copies of some weights, which would train apart from them: " +
                       join_list(copies) + ". To train this model, export it with optimize=False");
  }
  if (!mixtures.empty()) {
    warnings.push_back("the exporter has folded parameters together with buffers, so these are not trained: " +
                       join_list(mixtures) + ". To train them, export with optimize=False");
  }
}

}  // namespace cotan::detail
