// PyTorch has two exporters: the older one traces with TorchScript, and the newer one is `dynamo=True`.
#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/io/onnx/initializers.hpp>

namespace cotan::detail_ {
namespace {

constexpr const char* merged_doubt = "stands for several equal tensors, which would train as one";
constexpr const char* dropped_doubt = "was dropped by the exporter, and cannot train";

/// A hash that ignores the order of the elements, and so is equal for a tensor and its transpose.
std::size_t hash_in_any_order(const Tensor& tensor) {
  const std::string_view bytes = bytes_of(tensor);
  const std::size_t width = Type{tensor.dtype(), {}}.bytes();
  std::size_t total = 0;
  for (std::size_t i = 0; i < bytes.size(); i += width) total += std::hash<std::string_view>()(bytes.substr(i, width));
  return total;
}

/// The older exporter names the nodes of a module's second call "/block_1/MatMul" after "/block/MatMul".
std::string at_first_call(const std::string& node) {
  std::string name;
  std::istringstream scopes(node);
  for (std::string scope; getline(scopes, scope, '/');) {
    const std::size_t last = scope.find_last_not_of("0123456789");
    name += (last != std::string::npos && scope[last] == '_' ? scope.substr(0, last) : scope) + '/';
  }
  return name;
}

/// How the nodes read an initializer.
struct Readings {
  void add(const onnx::NodeProto& node, int place, const std::string& stored) {
    const std::string& input = node.input(place);
    if (input == stored) nodes.insert(node.name() + '/');
    const bool called_again =
        has_made_up_name(input) && !node.name().empty() && nodes.contains(at_first_call(node.name()));
    names.insert(called_again ? stored : input);
    const bool in_norm = node.op_type() == "BatchNormalization";
    if (in_norm) places_in_norms.insert(place);
    as_statistic_alone = as_statistic_alone && in_norm && place >= 3;
  }

  std::set<std::string> names;  // one for each tensor that it stands for
  std::set<std::string> nodes;  // that read it under its own name
  std::set<int> places_in_norms;
  bool as_statistic_alone = true;
};

bool names_a_statistic(const std::string& name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

/// "/block/" of "/block/MatMul".
std::string module_of(const onnx::NodeProto& node) { return node.name().substr(0, node.name().rfind('/') + 1); }

/// Each `find` adds the doubts of one thing that exporters do to tensors.
struct DoubtFinder {
  const onnx::GraphProto& graph;
  const NamedParameters& parameters;
  const Provenance& provenance;
  bool train_norms;
  Doubts doubts{};

  std::map<std::string, Readings> readings() const {
    std::map<std::string, std::string> stored_as;
    for (const auto& [name, parameter] : parameters) stored_as[name] = name;
    std::map<std::string, Readings> all;
    for (const onnx::NodeProto& node : graph.node()) {
      for (int i = 0; i < node.input_size(); ++i) {
        const auto stored = stored_as.find(node.input(i));
        if (stored == stored_as.end()) continue;
        if (node.op_type() == "Identity" && node.output_size() > 0) {
          stored_as[node.output(0)] = stored->second;
        } else {
          all[stored->second].add(node, i, stored->second);
        }
      }
    }
    return all;
  }

  /// Exporters store equal tensors once. The older one leaves an Identity for each of the others.
  void find_merged() {
    for (const auto& [name, read] : readings()) {
      const bool changes = parameters.at(name).trainable() ||
                           (!read.places_in_norms.empty() && (!read.as_statistic_alone || train_norms));
      const bool merged = (read.names.size() > 1 && !provenance.complete()) || read.places_in_norms.size() > 1;
      if (changes && merged) doubts.emplace(name, merged_doubt);
    }
  }

  /// The parameters that a node reads, though its record has neither them nor what they were folded from.
  std::set<std::string> unrecorded_inputs(const onnx::NodeProto& node, const std::set<std::string>& recorded) const {
    const auto is_recorded = [&](const std::string& name) { return recorded.contains(name); };
    std::set<std::string> names;
    for (const std::string& input : node.input()) {
      if (parameters.contains(input) && !is_recorded(input) &&
          std::ranges::none_of(provenance.sources_of(input), is_recorded))
        names.insert(input);
    }
    return names;
  }

  /// A gain of 1 is removed with its Mul, and then looks like a parameter that the module never uses. It is in doubt
  /// unless the `functions` that the exporter removed rule that out.
  void find_removed(const std::set<std::string>& functions, const std::set<std::string>& lost_unread) {
    const bool lost_arithmetic =
        std::ranges::any_of(std::array{"add", "sub", "mul", "div", "pow"},
                            [&](const char* function) { return functions.contains(function); });
    for (const std::string& name : lost_unread) {
      if (!functions.empty() && (lost_arithmetic || !names_a_layer_weight(name))) doubts.emplace(name, dropped_doubt);
    }
    if (functions.contains("detach")) doubts.emplace("detach", "was dropped by the exporter, and stops no gradient");
  }

  /// The newer exporter records what each node read in the module. What is missing from the file was merged with the
  /// tensor that the node reads in its place, or else dropped, as a bias of zeros is.
  void find_replaced() {
    std::set<std::string> present;
    for (const onnx::TensorProto& initializer : graph.initializer()) {
      const std::vector<std::string> sources = provenance.sources_of(initializer.name());
      present.insert(sources.begin(), sources.end());
      present.insert(initializer.name());
    }
    const auto is_lost = [&](const std::string& name) {
      return !present.contains(name) &&
             (provenance.kind_of(name) == Provenance::Kind::parameter || (train_norms && names_a_statistic(name)));
    };
    std::map<std::string, std::set<std::string>> stand_ins;  // for each that is lost
    std::set<std::string> unread = provenance.tensors();
    for (const onnx::NodeProto& node : graph.node()) {
      const std::set<std::string> recorded = provenance.tensors_read_by(node);
      for (const std::string& name : recorded) unread.erase(name);
      const bool holds_folded_norm =
          node.op_type() != "BatchNormalization" && std::ranges::any_of(recorded, names_a_statistic);
      if (holds_folded_norm && node.input_size() > 2) continue;  // its weight and its bias train in the norm's place
      for (const std::string& name : recorded) {
        if (!is_lost(name)) continue;
        std::set<std::string>& others = stand_ins[name];
        if (!holds_folded_norm) others.merge(unrecorded_inputs(node, recorded));
      }
    }
    std::erase_if(unread, std::not_fn(is_lost));
    find_removed(provenance.functions_removed_from(graph), unread);
    for (const auto& [lost, others] : stand_ins) {
      if (others.empty()) doubts.emplace(lost, dropped_doubt);
      for (const std::string& name : others) doubts.emplace(name, merged_doubt);
    }
  }

  /// An untrained weight may also be merged with a constant, or on a way that the records do not show.
  void find_unexpected() {
    std::map<std::string, int> readers;
    std::set<std::string> unexpected;
    for (const onnx::NodeProto& node : graph.node()) {
      for (const std::string& input : node.input()) ++readers[input];
      unexpected.merge(unrecorded_inputs(node, provenance.tensors_read_by(node)));
    }
    for (const std::string& name : unexpected) {
      const Parameter& parameter = parameters.at(name);
      if (parameter.trainable() && readers[name] > 1 && is_one_number(parameter.value()))
        doubts.emplace(name, merged_doubt);
    }
  }

  void note_copy(const std::string& copy, const std::string& original) {
    doubts.emplace(copy, "is a copy of '" + original + "', and would train apart from it");
    doubts.emplace(original, "has the copy '" + copy + "'");
  }

  /// Among weights of one size, those that hold the same numbers. Without a common source, one must be the exporter's.
  void find_equal_numbers(const std::vector<std::string>& names, bool of_one_source) {
    if (names.size() < 2 || (!of_one_source && std::ranges::none_of(names, has_made_up_name))) return;
    std::map<std::size_t, std::string> by_values;
    for (const std::string& name : names) {
      const Tensor& value = parameters.at(name).value();
      if (is_one_number(value)) continue;
      const auto [first, is_new] = by_values.emplace(hash_in_any_order(value), name);
      if (!is_new && (of_one_source || has_made_up_name(name) || has_made_up_name(first->second)))
        note_copy(name, first->second);
    }
  }

  /// Exporters store a tied weight's transpose as a tensor of its own. Only the newer one says so.
  void find_copies() {
    std::map<std::pair<Index, std::vector<std::string>>, std::vector<std::string>> alike;  // by size and sources
    for (const auto& [name, parameter] : parameters) {
      if (!parameter.trainable()) continue;
      const std::vector<std::string> sources = provenance.sources_of(name);
      for (const std::string& source : sources) {
        if (source != name && parameters.contains(source) && parameters.at(source).trainable()) note_copy(name, source);
      }
      if (!provenance.complete() || !sources.empty()) alike[{parameter.value().size(), sources}].push_back(name);
    }
    for (const auto& [kind, names] : alike) find_equal_numbers(names, !kind.second.empty());
  }

  /// The older exporter gives a made-up name to whatever it computes from parameters and buffers. Of PyTorch's own
  /// layers that leaves the transposed weight of a MatMul, and the weight and bias of a Conv that a batch norm is
  /// folded into.
  void find_computed() {
    std::map<std::string, std::set<std::string>> ops;  // by module
    std::map<std::string, std::string> biases;         // by what they are added to
    for (const onnx::NodeProto& node : graph.node()) {
      ops[module_of(node)].insert(node.op_type());
      if (node.op_type() == "Add" && node.input_size() == 2 && parameters.contains(node.input(0)))
        biases[node.input(1)] = node.input(0);
    }
    const auto is_linear = [&](const onnx::NodeProto& node) {
      const bool at_top = module_of(node) == "/";
      if (const auto bias = biases.find(node.output(0)); bias != biases.end())
        return !at_top || bias->second.find('.') == std::string::npos;
      if (at_top) return node.input(1) == "onnx::MatMul_4";  // as the weight of a Linear that is the whole model is
      const std::set<std::string>& own = ops.at(module_of(node));
      return own.size() == 1 + own.count("Cast") + own.count("Add") || own.contains("Softmax") ||
             own.contains("Tanh");  // attention, or a cell
    };
    for (const onnx::NodeProto& node : graph.node()) {
      if (!node.name().starts_with('/') || node.input_size() < 2 || node.output_size() < 1) continue;
      const std::string& op = node.op_type();
      const std::string& weight = node.input(1);
      if (!has_made_up_name(weight) || !parameters.contains(weight) || !parameters.at(weight).trainable()) continue;
      if (op == "Gemm" || op == "ConvTranspose" || op == "LayerNormalization" || (op == "MatMul" && !is_linear(node)) ||
          (op == "Conv" && (node.input_size() < 3 || !has_made_up_name(node.input(2)))))
        doubts.emplace(weight, "may be a buffer or a function of parameters, which the file does not say");
    }
  }
};

}  // namespace

bool names_a_layer_weight(const std::string& name) {
  static const std::set<std::string> whole{"weight", "bias", "weight_g", "weight_v", "weight_orig", "bias_k", "bias_v"};
  const std::string own = name.substr(name.rfind('.') + 1);
  const auto starts = [&](const char* start) { return own.starts_with(start); };
  return whole.contains(own) || own.ends_with("_proj_weight") || own == "in_proj_bias" ||
         std::ranges::any_of(std::array{"weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh"}, starts) ||
         name.find(".weight.original") != std::string::npos;
}

bool has_made_up_name(const std::string& initializer) {
  return initializer.starts_with("onnx::") || initializer.starts_with("val_") ||
         initializer.find_first_not_of("0123456789") == std::string::npos;
}

Doubts find_export_doubts(const onnx::ModelProto& model, const NamedParameters& parameters,
                          const Provenance& provenance, bool train_norms) {
  DoubtFinder finder{model.graph(), parameters, provenance, train_norms};
  finder.find_merged();
  if (provenance.complete()) {
    finder.find_replaced();
    finder.find_unexpected();
  }
  if (model.producer_name() == "pytorch" || provenance.complete()) finder.find_copies();
  if (model.producer_name() == "pytorch" && !provenance.complete()) finder.find_computed();
  return finder.doubts;
}

TrainingGuard::TrainingGuard(Doubts doubts, NamedParameters parameters)
    : doubts_(std::move(doubts)), parameters_(std::move(parameters)) {
  for (const auto& [name, doubt] : doubts_) {
    if (!parameters_.contains(name) || !parameters_.at(name).trainable()) untrained_.push_back(name);
  }
}

bool TrainingGuard::is_frozen(const std::string& name) const {
  return parameters_.contains(name) && parameters_.at(name).frozen().on();
}

bool TrainingGuard::forbid_training(const std::string& weight) const {
  return !is_frozen(weight) &&
         (doubts_.contains(weight) ||
          !std::ranges::all_of(untrained_, [&](const std::string& name) { return is_frozen(name); }));
}

void TrainingGuard::refuse(const Origin& origin) const {
  std::map<std::string, std::vector<std::string>> by_doubt;
  std::string example;
  for (const auto& [name, doubt] : doubts_) {
    if (is_frozen(name)) continue;
    by_doubt[doubt].push_back("'" + name + "'");
    if (example.empty()) example = name;
  }
  std::string list;
  for (const auto& [doubt, names] : by_doubt)
    list += (names.size() > 1 ? "each of " : "") + join_list(names) + " " + doubt + "; ";
  fail(Origin{origin.line, origin.path}, "the imported model might not train as the original does: ", list,
       "so export it from PyTorch with dynamo=True and optimize=False, or say for each whether it trains as it is "
       "stored, "
       "by importing with .trains = {{\"",
       example, "\", false}, ...}");
}

Vars GuardedWeight::bprop(const Adjoint& g) const {
  if (guard->forbid_training(weight)) guard->refuse(g.x().graph().origin());
  return {g.dy()};
}

}  // namespace cotan::detail_
