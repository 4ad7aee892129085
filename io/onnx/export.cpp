#include <cotan/engine/detail/context.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/open_sizes.hpp>
#include <cotan/io/onnx/provenance.hpp>
#include <numeric>

namespace cotan {
namespace {

using detail_::ExportedGraph;
using detail_::Trials;
using OpenAxes = std::vector<ExportOptions::OpenAxis>;

detail_::NamedVars with_names(const Vars& vars, const std::vector<std::string>& names, const std::string& kind) {
  require(names.empty() || names.size() == vars.size(), "there are ", names.size(), " names for ", vars.size(), " ",
          kind, "s");
  detail_::NamedVars named;
  for (const Var& var : vars)
    named.emplace_back(!names.empty()     ? names[named.size()]
                       : vars.size() == 1 ? kind
                                          : message(kind, "_", named.size()),
                       var);
  return named;
}

struct Trace {
  Trace(const Layer& model, const Types& types, Line line)
      : inputs(detail_::add_inputs(graph, types, line)), outputs(model.call(Operands(inputs, line))) {}

  bool has_empty_value() const {
    for (Id id = 0; id < graph.value_count(); ++id) {
      if (graph.type(id).size() == 0) return true;
    }
    return false;
  }

  Graph graph = detail_::graph_for_export();
  Vars inputs, outputs;
};

ExportedGraph write_trace(const Trace& trace, const ExportOptions& options, bool counts_from_shapes = false) {
  ExportedGraph written =
      detail_::write_graph(with_names(trace.inputs, options.input_names, "input"),
                           with_names(trace.outputs, options.output_names, "output"), counts_from_shapes);
  for (const auto& [state, value] : trace.graph.updates()) {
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

/// Three ways to choose the sizes, for a model may refuse some: larger ones, multiples, and smaller ones. They mix odd
/// and even, and no axis rises in step with another, so that no false formula fits them.
constexpr std::array<TrialSize, 3> trial_sizes{
    [](Index given, Index number, int k) {
      constexpr std::array<Index, 11> gaps{3, 17, 8, 22, 0, 13, 20, 5, 15, 1, 10};
      const Index odd = (k + (k / 2) * number) % 2;
      return given + 64 + Index{48} * k + 2 * gaps.at((3 * number + k * (number + 1)) % gaps.size()) + odd;
    },
    [](Index given, Index number, int k) { return given * (2 + number + k * (k + number + 1) / 2 + k); },
    [](Index given, Index number, int k) { return std::max<Index>(given - (k + number) % detail_::trial_count, 2); }};

template <class Function>
auto attempt(const Function& function) -> std::optional<decltype(function())> {
  try {
    return function();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

/// Merges the graphs of a few trials, and then holds the result against the model at the given sizes and at both ends
/// of each axis. Whatever changes at a threshold, as `min(size, 16)` or an `if` does, differs at one of the ends.
class OpenExport {
 public:
  OpenExport(const Layer& model, const Types& inputs, OpenAxes axes, const ExportOptions& options, Line line)
      : model_(model), inputs_(inputs), axes_(std::move(axes)), options_(options), line_(line) {
    for (const auto& [input, axis, name] : axes_) given_.emplace(name, inputs[input].shape[axis]);
  }

  ExportedGraph written() {
    std::exception_ptr first_error;
    for (const TrialSize trial_size : trial_sizes) {
      try {
        OpenSizes start = given_;
        if (start.contains("batch")) start["batch"] = 1000;  // past the fixed sizes that it might be taken for
        if (try_trials(start, trial_size)) return with_named_axes();
        // A slice that cuts only a longer axis is in the graphs of longer trials.
        for (std::size_t i = 0; i < given_.size() && move_to_failure(start); ++i) {
          if (try_trials(start, trial_sizes[0])) return with_named_axes();
        }
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
      }
      if (options_.open_axes.empty()) break;
    }
    if (failed_at_.empty()) std::rethrow_exception(first_error);
    std::vector<std::string> sizes;
    for (const auto& [name, size] : failed_at_) sizes.push_back(message(name, " = ", size));
    detail_::refuse_open_size("the model computes something else at " + detail_::join_list(sizes) +
                              " than at other sizes, as after an `if` or a `min` on a size. So it");
  }

 private:
  using OpenSizes = std::map<std::string, Index>;

  Types types_at(const OpenSizes& sizes) const {
    Types types = inputs_;
    for (const auto& [input, axis, name] : axes_) types[input].shape[axis] = sizes.at(name);
    return types;
  }

  /// Raises each size to where a check last failed. Returns whether any has changed.
  bool move_to_failure(OpenSizes& start) const {
    const OpenSizes before = start;
    for (auto& [name, size] : start) size = std::max(size, failed_at_.at(name));
    return start != before;
  }

  /// Whether trials round `start` give a graph that is right wherever it is checked.
  bool try_trials(const OpenSizes& start, TrialSize trial_size) {
    std::vector<Trace> traces;
    Trials trials;
    seen_.clear();
    for (int k = 0; k < detail_::trial_count; ++k) {
      OpenSizes sizes;
      for (const auto& [name, size] : start) {
        const Index number = std::ranges::find(axes_, name, &ExportOptions::OpenAxis::name) - axes_.begin();
        sizes[name] = (name == "batch" ? trial_sizes[0] : trial_size)(size, number, k);
        for (const auto& earlier : seen_)
          require(earlier.first.at(name) != sizes[name], "the axis '", name, "' is too short to try other sizes");
      }
      const Trace& trace = traces.emplace_back(model_, types_at(sizes), line_);
      trials.at(k) = write_trace(trace, options_);
      note(sizes, trace);
    }
    if (merge_and_check(trials)) return true;
    for (int k = 0; k < detail_::trial_count; ++k) {
      const int nodes = trials.at(k).graph.node_size();
      trials.at(k) = write_trace(traces[k], options_, /*counts_from_shapes=*/true);
      if (trials.at(k).graph.node_size() == nodes) return false;  // it has no mean
    }
    return merge_and_check(trials);
  }

  void note(const OpenSizes& sizes, const Trace& trace) {
    Types& types = seen_.emplace_back(sizes, types_of(trace.inputs)).second;
    for (const Var& output : trace.outputs) types.push_back(output.type());
  }

  bool merge_and_check(const Trials& trials) {
    file_ = {detail_::for_any_size(trials), trials[0].initializers, trials[0].in_doubt, {}};
    failed_ = false;
    OpenSizes usual = given_;
    for (auto& [name, size] : usual) size = std::max<Index>(size, 2);  // at a size of 1, many nodes are left out
    if (usual != given_ && std::ranges::all_of(given_, [](const auto& open) { return open.second > 0; })) check(given_);
    std::optional<Index> bytes = check(usual);
    if (!bytes) bytes = check(usual = seen_[0].first);
    OpenSizes smallest;
    for (const auto& [name, size] : usual) {
      smallest[name] = check_smallest(usual, name);
      check_largest(usual, name, bytes.value_or(0));
    }
    if (smallest.size() > 1 && smallest != given_) check(smallest);
    return !failed_;
  }

  /// Checks the two smallest sizes that the model takes, and gives the smallest.
  Index check_smallest(OpenSizes sizes, const std::string& name) {
    const Index usual = sizes[name];
    std::vector<Index> taken;
    for (Index& size = sizes[name] = 1; size < usual && taken.size() < 2 && !failed_; size += 1 + size / 256) {
      if (check(sizes)) taken.push_back(size);
    }
    return taken.empty() ? usual : taken[0];
  }

  /// Ever larger sizes, up to the largest that the model takes. A trace costs nothing for its size, unless it holds
  /// constants that grow with it, perhaps as its square. The last size is highly composite, to show a branch on a
  /// remainder.
  void check_largest(OpenSizes sizes, const std::string& name, Index usual_bytes) {
    const bool has_f16 = std::ranges::count(seen_[0].second, DType::f16, &Type::dtype) > 0;
    const Index largest = has_f16 ? 25'200 : 14'414'400;  // the dtype must hold a size
    constexpr Index most_bytes = Index{1} << 22;
    Index taken = sizes[name];
    Index bytes = usual_bytes;
    bool bisecting = false;
    for (Index step = 3 * taken; step > 0 && taken < largest && bytes - usual_bytes < most_bytes && !failed_;) {
      sizes[name] = std::min(taken + step, largest);
      const std::optional<Index> found = check(sizes);
      bisecting = bisecting || !found;
      if (found) taken = sizes[name];
      step = bisecting ? step / 2 : taken * (found == bytes ? 255 : 3);
      bytes = found.value_or(bytes);
    }
    Index composite = 1;
    for (Index factor = 2; std::lcm(composite, factor) <= taken; ++factor) composite = std::lcm(composite, factor);
    sizes[name] = taken - taken % composite;
    if (taken != largest && sizes[name] != taken) check(sizes);
  }

  /// Compares the file with the model at these sizes, and sets `failed_`. Gives the bytes of constants in the graphs,
  /// or nothing for sizes that the model or import refuses.
  std::optional<Index> check(const OpenSizes& sizes) {
    const Types types = types_at(sizes);
    const auto trace = attempt([&] { return Trace(model_, types, line_); });
    if (failed_ || !trace) return std::nullopt;
    const auto own = attempt([&] { return write_trace(*trace, options_); });
    Index bytes = own ? own->constant_bytes : 0;
    bool right = own &&
                 std::ranges::equal(own->graph.node(), file_.graph.node(), {}, &onnx::NodeProto::SerializeAsString,
                                    &onnx::NodeProto::SerializeAsString) &&
                 own->initializers == file_.initializers;
    if (own && !right) {
      const auto expected = attempt([&] { return detail_::specialized(*own, types); });
      if (!expected) return std::nullopt;
      const auto found = attempt([&] { return detail_::specialized(file_, types); });
      // A formula may divide by 0 for a reflection of one element, or lose a size of 0. A reader then gives an error.
      const bool has_one = std::ranges::any_of(sizes, [](const auto& open) { return open.second == 1; });
      if (!found && sizes != given_ && (has_one || trace->has_empty_value())) return std::nullopt;
      right = found && detail_::same_computation(*found, *expected);
      bytes += expected->constant_bytes;
    }
    if (right) note(sizes, *trace);
    if (!right) failed_at_ = sizes;
    failed_ = !right;
    return bytes;
  }

  /// Names the sizes of inputs and outputs that were not always the same.
  ExportedGraph with_named_axes() {
    std::size_t place = 0;
    for (auto* list : {file_.graph.mutable_input(), file_.graph.mutable_output()}) {
      for (onnx::ValueInfoProto& info : *list) {
        auto& shape = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
        for (int axis = 0; axis < shape.dim_size(); ++axis) {
          const auto is_always = [&](const auto& size) {
            return std::ranges::all_of(
                seen_, [&](const auto& one) { return one.second[place].shape[axis] == size(one.first); });
          };
          if (is_always([&](const OpenSizes&) { return shape.dim(axis).dim_value(); })) continue;
          const auto named = std::ranges::find_if(given_, [&](const auto& open) {
            return is_always([&](const OpenSizes& sizes) { return sizes.at(open.first); });
          });
          shape.mutable_dim(axis)->set_dim_param(named != given_.end() ? named->first
                                                                       : message(info.name(), "_", axis));
        }
        ++place;
      }
    }
    return std::move(file_);
  }

  const Layer& model_;
  const Types& inputs_;
  OpenAxes axes_;
  const ExportOptions& options_;
  Line line_;
  OpenSizes given_;

  ExportedGraph file_;
  std::vector<std::pair<OpenSizes, Types>> seen_;  // the inputs and outputs wherever the file is right
  bool failed_ = false;
  OpenSizes failed_at_;  // where a check last failed
};

}  // namespace

void export_onnx(const Layer& model, const Types& inputs, const std::filesystem::path& path,
                 const ExportOptions& options, Line line) {
  model.parameters();  // an error unless the model has its shapes
  const OpenAxes axes = open_axes_of(inputs, options);
  ExportedGraph written = axes.empty() ? write_trace(Trace(model, inputs, line), options)
                                       : OpenExport(model, inputs, axes, options, line).written();
  for (const auto& [name, parameter] : written.initializers) {
    onnx::TensorProto& stored = *written.graph.add_initializer() = detail_::to_onnx(parameter.value());
    stored.set_name(name);
    stored.set_doc_string(
        detail_::RoleMark{parameter.role(), parameter.frozen().on(), written.in_doubt.contains(name)}.text());
  }
  written.graph.set_name("model");
  onnx::ModelProto file;
  file.set_ir_version(9);
  file.set_producer_name("cotan");
  file.add_opset_import()->set_version(detail_::written_opset);
  *file.mutable_graph() = std::move(written.graph);
  require(file.ByteSizeLong() < std::size_t{1} << 31, "the model is past the 2 GiB that an ONNX file can have");
  detail_::write_file(path, {file.SerializeAsString()});
}

}  // namespace cotan
