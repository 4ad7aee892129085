#include <cotan/io/detail/file.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/open_sizes.hpp>

namespace cotan {
namespace {

using detail::Trials;
using detail::Written;
using OpenAxes = std::vector<ExportOptions::OpenAxis>;

detail::NamedVars with_names(const Vars& vars, const std::vector<std::string>& names, const std::string& kind) {
  require(names.empty() || names.size() == vars.size(), "there are ", names.size(), " names for ", vars.size(), " ",
          kind, "s");
  detail::NamedVars named;
  for (const Var& var : vars)
    named.emplace_back(!names.empty()     ? names[named.size()]
                       : vars.size() == 1 ? kind
                                          : message(kind, "_", named.size()),
                       var);
  return named;
}

Written write_for(const Layer& model, const Types& inputs, const ExportOptions& options, Line line) {
  const Graph graph(Phase::inference, {.labels = true});
  const Vars vars = detail::add_inputs(graph, inputs, line);
  const Vars outputs = model.call(Operands(vars, line));
  Written written = detail::write_graph(with_names(vars, options.input_names, "input"),
                                        with_names(outputs, options.output_names, "output"));
  for (const auto& [state, value] : graph.updates()) {
    const bool counts_draws = state.role() == Role::setting && value.type() == Type{DType::i64, {2}};
    require(counts_draws, "the model changes '", state.name(),
            "' as it runs, which ONNX cannot: make it an input and an output");
  }
  return written;
}

OpenAxes open_axes_of(const Types& inputs, const ExportOptions& options) {
  OpenAxes axes;
  for (Index i = 0; i < std::ssize(inputs); ++i) {
    const auto is_named = [&](const ExportOptions::OpenAxis& open) { return open.input == i && open.name == "batch"; };
    if (options.any_batch && inputs[i].rank() > 0 && std::ranges::none_of(options.open_axes, is_named))
      axes.push_back({i, 0, "batch"});
  }
  for (ExportOptions::OpenAxis open : options.open_axes) {
    require(0 <= open.input && open.input < std::ssize(inputs) && !open.name.empty(),
            "an open axis needs a name and one of the ", inputs.size(), " inputs, not '", open.name, "' and number ",
            open.input);
    open.axis = resolve_axes({open.axis}, inputs[open.input].rank())[0];
    std::erase_if(axes, [&](const auto& other) { return other.input == open.input && other.axis == open.axis; });
    axes.push_back(open);
  }
  return axes;
}

/// The size in trial k of the open axis with this number.
using TrialSize = Index (*)(Index given, Index number, int k);

/// They are odd and even, and no axis keeps in step with another. A model that refuses the first may take the next.
constexpr std::array<TrialSize, 3> trial_sizes{
    [](Index given, Index number, int k) {
      constexpr std::array<Index, 11> gaps{3, 17, 8, 22, 0, 13, 20, 5, 15, 1, 10};
      const Index odd = (k + (k / 2) * number) % 2;
      return given + 64 + Index{48} * k + 2 * gaps.at((3 * number + k * (number + 1)) % gaps.size()) + odd;
    },
    [](Index given, Index number, int k) { return given * (2 + number + k * (k + number + 1) / 2 + k); },
    [](Index given, Index number, int k) { return std::max<Index>(given - (k + number) % detail::trial_count, 2); }};

Written with_open_axes(const Layer& model, const Types& inputs, const OpenAxes& axes, TrialSize trial_size,
                       const ExportOptions& options, Line line) {
  Trials trials;
  std::map<std::string, std::vector<Index>> sizes;
  for (int k = 0; k < detail::trial_count; ++k) {
    Types types = inputs;
    for (const auto& [input, axis, name] : axes) {
      const auto first = std::ranges::find(axes, name, &ExportOptions::OpenAxis::name);
      const Index given = inputs[first->input].shape[first->axis];
      // A batch costs nothing to trace, so it is larger than any fixed size that it might be compared with.
      const Index size =
          name == "batch" ? trial_sizes[0](1000, first - axes.begin(), k) : trial_size(given, first - axes.begin(), k);
      sizes[name].resize(detail::trial_count);
      types[input].shape[axis] = sizes[name][k] = size;
    }
    trials.at(k) = write_for(model, types, options, line);
  }
  for (const auto& [name, tried] : sizes)
    require(std::set(tried.begin(), tried.end()).size() == tried.size(), "the axis '", name,
            "' is too short to try other sizes");

  Written result{detail::for_any_size(trials), trials[0].initializers, {}};
  for (auto* list : {result.graph.mutable_input(), result.graph.mutable_output()}) {
    for (onnx::ValueInfoProto& info : *list) {
      auto& shape = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
      for (int axis = 0; axis < shape.dim_size(); ++axis) {
        std::vector<Index> found;
        for (const Written& trial : trials) found.push_back(trial.shapes.at(info.name())[axis]);
        if (std::ranges::count(found, found[0]) == detail::trial_count) continue;
        const auto named = std::ranges::find_if(sizes, [&](const auto& entry) { return entry.second == found; });
        shape.mutable_dim(axis)->set_dim_param(named != sizes.end() ? named->first : message(info.name(), "_", axis));
      }
    }
  }
  return result;
}

Written written_model(const Layer& model, const Types& inputs, const ExportOptions& options, Line line) {
  const OpenAxes axes = open_axes_of(inputs, options);
  if (axes.empty()) return write_for(model, inputs, options, line);
  std::exception_ptr first_error;
  for (const TrialSize trial_size : trial_sizes) {
    try {
      return with_open_axes(model, inputs, axes, trial_size, options, line);
    } catch (const Error&) {
      if (options.open_axes.empty()) throw;
      if (!first_error) first_error = std::current_exception();
    }
  }
  std::rethrow_exception(first_error);
}

}  // namespace

void export_onnx(const Layer& model, const Types& inputs, const std::filesystem::path& path,
                 const ExportOptions& options, Line line) {
  model.parameters();  // an error unless the model has its shapes
  Written written = written_model(model, inputs, options, line);
  for (const auto& [name, parameter] : written.initializers) {
    (*written.graph.add_initializer() = detail::to_onnx(parameter.value())).set_name(name);
  }
  written.graph.set_name("model");
  onnx::ModelProto file;
  file.set_ir_version(9);
  file.set_producer_name("cotan");
  file.add_opset_import()->set_version(19);
  *file.mutable_graph() = std::move(written.graph);
  require(file.ByteSizeLong() < std::size_t{1} << 31, "the model is past the 2 GiB that an ONNX file can have");
  detail::write_file(path, {file.SerializeAsString()});
}

}  // namespace cotan
