#include <cmath>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/layers/padding/known.hpp>
#include <cotan/layers/padding/mask.hpp>
#include <cotan/layers/padding/masked_ops.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/scan/node.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

/// How many elements each result of a reduction is of.
struct Counts {
  Var real;             // in f64; it broadcasts to `shape`
  Shape shape;          // of the results
  double all, in_twin;  // with the padding
};

/// The ways in which a number is known to depend on a count n: as a mean's, a norm's or an unbiased variance's does.
template <class Number>
Number law_of_count(int law, const Number& n) {
  using std::sqrt;
  if (law < 2) return law == 0 ? n : 1 / n;
  if (law < 4) return law == 2 ? sqrt(n) : 1 / sqrt(n);
  return n / (n - 1);
}
constexpr int laws_of_count = 5;

class Masker {
 public:
  explicit Masker(PaddedTrace trace) : trace_(std::move(trace)), graph_(trace_.inputs[0].graph()) {
    for (std::size_t i = 0; i < trace_.inputs.size(); ++i) {
      note(trace_.inputs[i].id(), {trace_.inputs[i], trace_.paddings[i]});
      for (const Steps& steps : trace_.paddings[i])
        is_cell_ = is_cell_ || graph_.type(steps.lengths).dtype == DType::boolean;
    }
  }

  MaskedTrace run() {
    visit_all(trace_.roots, trace_.first_value);
    MaskedTrace result{.too_short = too_short_};
    for (const Var& root : too_short_ == nullptr ? trace_.roots : Vars()) {
      const Value& value = at(root.id());
      if (value.counter != nullptr) refuse_padding(graph_, *value.counter, "depends on the padded count of steps");
      result.roots.push_back(value.now);
      result.paddings.push_back(value.padding);
    }
    return result;
  }

 private:
  struct Value {
    Var now;  // what has taken its place
    Padding padding{};
    /// For a reduction's results, and what is made of each alone.
    std::optional<Counts> counts{};
    /// The node by which it depends on how many steps the batch has, if it does.
    const Node* counter = nullptr;
  };

  Value& at(Id value) { return values_.try_emplace(value, Value{graph_.var(value)}).first->second; }

  void note(Id id, const Value& value) {
    at(id) = value;
    crops_.note(id, value.padding);
    for (const Steps& steps : value.padding) {
      if (steps.place.axis == 0 && steps.samples.axis < 1) rows_ = {id, steps};
    }
  }

  void visit_all(const Vars& roots, Id first_value) {
    const std::vector<Id> nodes = nodes_behind(roots, [&](Id value) { return value < first_value; });
    for (const Var& root : roots) read_.insert(root.id());
    for (const Id id : nodes) read_.insert(graph_.node(id).inputs.begin(), graph_.node(id).inputs.end());
    for (const Id id : nodes) {
      if (too_short_ == nullptr) visit(graph_.node(id));
    }
  }

  void visit(const Node& node) {
    const Graph::Scope scope(graph_, node.origin);
    PaddedNode padded{graph_, node, {}, {}, {}};
    const Node* counter = nullptr;
    for (const Id input : node.inputs) {
      const Var count = real_count_for(node, input);
      padded.inputs.push_back(count.has_value() ? count : at(input).now);
      padded.paddings.push_back(at(input).padding);
      if (const Node* own = at(input).counter; own != nullptr && !count.has_value() && counter == nullptr)
        counter = own->inputs.empty() ? &node : own;  // a constant's name would say nothing
      if (!are_visible(input)) too_short_ = &node;
    }
    if (too_short_ != nullptr) return;
    padded.ways = ways_through(graph_, node, padded.paddings);
    if (padded.ways.empty() && counter == nullptr && trace_.twins.depends_on_count(graph_, node)) counter = &node;
    if (is_lookup_of_real_steps(padded)) counter = at(node.inputs[0]).counter;

    if (may_be_label(padded) && visit_lowering(node)) return;
    std::optional<Masked> masked = rebuilt(padded);
    if (!masked && visit_lowering(node)) return;
    if (!masked) masked = tried_on_parts(padded);
    if (!masked) refuse_padding(graph_, lowering_ != nullptr ? *lowering_ : node, "would mix padding into real steps");
    for (Id i = 0; i < node.output_count; ++i)
      note(node.first_output + i, {masked->outputs[i], masked->paddings[i], counts_after(node, *masked), counter});
    if (spoils_padding(padded)) {  // a zero gradient times infinity would be NaN in the gradient of a weight
      Value& value = at(node.first_output);
      value.now = with_padding_of(value.now, value.padding, 0);
    }
  }

  /// An exporter would write a label as the op that it stands for, without the masks.
  bool may_be_label(const PaddedNode& padded) const {
    const Node& node = padded.node;
    return is_for_export(graph_) && !node.inputs.empty() && !padded.ways.empty() &&
           !node.op->axes(graph_.input_types(node), graph_.output_types(node));
  }

  /// Its indices may depend on the batch's size, as places in a flattened batch do, but what they find does not.
  static bool is_lookup_of_real_steps(const PaddedNode& padded) {
    const auto* lookup = op_cast<Gather>(padded.node.op);
    return lookup != nullptr && !padded.paddings[0].empty() &&
           (!padded.paddings[1].empty() || lookup->name() == "upsample");
  }

  /// Whether the steps of a value are where they are thought to be, and are enough for a rule to name them.
  bool are_visible(Id value) {
    const bool has_twin = trace_.twins.of(value).has_value();
    return std::ranges::all_of(at(value).padding, [&](const Steps& steps) {
      return steps.count > 1 && (!has_twin || trace_.twins.differ_along(graph_.var(value), steps.place.axis));
    });
  }

  /// A file has no gradients, and a cell's padding holds copies of real data.
  bool spoils_padding(const PaddedNode& padded) const {
    const OpPtr& op = padded.node.op;
    if (!may_spoil_padding(op) || is_for_export(graph_) || is_cell_ || !trace_.clears_spoilt) return false;
    return !is_map<functors::Divide>(op) || !padded.paddings[1].empty();
  }

  std::optional<Masked> rebuilt(const PaddedNode& padded) {
    const Node& node = padded.node;
    if (op_cast<DeferredDivisor>(node.op) != nullptr) return Masked{{trace_.divisor(padded.inputs[0])}, {{}}};
    if (op_cast<ElementCount>(node.op) != nullptr && at(node.inputs[0]).counts)
      return Masked{{broadcast_to(at(node.inputs[0]).counts->real, padded.inputs[0].shape())}, {padded.paddings[0]}};
    if (const std::optional<Steps> steps = cropped(padded)) return Masked{padded.added(), {{*steps}}};
    if (is_pool_of_all_steps(padded) && grows_with_steps(node)) return pool_of_all_steps(padded);
    for (const Way& way : padded.ways) {
      if (!way.is(AxisRule::slides)) continue;
      if (trace_.varies && is_inner_step(node, way)) return std::nullopt;
      if (std::optional<Masked> step = single_step(padded, way)) return step;
      if (!slides_alike_in_twin(node, way)) return std::nullopt;
    }
    return masked_op(padded, [&](Id value) { return read_.contains(value); });
  }

  /// Whether a pool's window is another in its twin. A function that takes no other count has the benefit of the doubt.
  bool grows_with_steps(const Node& pool) const {
    const Var twin = trace_.twins.of(pool.first_output);
    return twin.has_value() ? *made_by<Pooling>(twin) != *op_cast<Pooling>(pool.op) : !trace_.varies;
  }

  /// The steps after a crop. A slice that takes as many off a longer twin is rather one that counts from the end.
  std::optional<Steps> cropped(const PaddedNode& padded) const {
    const Var twin = trace_.twins.of(padded.node.first_output);
    for (const Crops::Crop& crop : crops_.find(graph_, padded.node, padded.ways)) {
      if (!twin.has_value()) return crop.steps;
      const Index count = twin.size(crop.steps.place.axis);
      if (count > crop.steps.count && slides_alike_in_twin(padded.node, padded.ways[0])) return std::nullopt;
      const Var like = trace_.twins.of(crop.like);
      if (like.has_value() && like.size(crop.axis) == count) return crop.steps;
    }
    return std::nullopt;
  }

  /// Without this, a slice of the first four steps could be one of all but the last four.
  bool slides_alike_in_twin(const Node& node, const Way& way) const {
    const std::optional<Resizing> resizing = resizing_on(graph_, node, way);
    const Var twin = trace_.twins.of(node.first_output);
    if (!resizing || !twin.has_value()) return resizing.has_value();
    const Index given = twin.input(static_cast<Index>(way.input)).size(way.steps.place.axis);
    return resizing->of(given) == twin.size(way.along->outputs[0].axis);
  }

  /// Whether the node is a slice of one step that is neither the first nor the last.
  static bool is_inner_step(const Node& node, const Way& way) {
    const auto* part = op_cast<Slice>(node.op);
    const int axis = way.steps.place.axis;
    return part != nullptr && part->shape[axis] == 1 && part->region.start[axis] % (way.steps.count - 1) != 0;
  }

  /// A slice of one step from the start, or of the last. It is zeros for a sample that lacks that step.
  std::optional<Masked> single_step(const PaddedNode& padded, const Way& way) const {
    const auto* part = op_cast<Slice>(padded.node.op);
    const int axis = way.steps.place.axis;
    if (part == nullptr || padded.ways.size() != 1 || part->shape[axis] != 1 || !way.keeps_samples())
      return std::nullopt;
    const Var twin = trace_.twins.of(padded.node.first_output);
    if (twin.has_value() && twin.size(axis) != 1) return std::nullopt;
    const Var& x = padded.inputs[0];
    const Index start = part->region.start[axis];
    const bool is_last = start == x.size(axis) - 1;
    if (twin.has_value() ? made_by<Slice>(twin)->region.start[axis] == start : !is_last)
      return Masked{{apply(*part, with_padding_of(x, {way.steps}, 0))}, {{}}};
    if (!is_last || !is_floating(x.dtype()) || is_cell_) return std::nullopt;
    Slice rest = *part;
    rest.region.start[axis] = 0;
    return Masked{{apply(rest, last_real_step(x, way.steps))}, {{}}};
  }

  /// Returns false if there is none. Unrolling a loop would show nothing that its axes do not.
  bool visit_lowering(const Node& node) {
    const Id first_value = graph_.value_count();
    const std::optional<Vars> lowered =
        is_scan(node.op) ? std::nullopt : lower_node(graph_, node, graph_.inputs_of(node));
    if (!lowered) return false;
    if (const Var twin = trace_.twins.of(node.first_output); twin.has_value()) {
      const std::optional<Vars> others = lower_node(graph_, twin.node(), graph_.inputs_of(twin.node()));
      if (!others || !trace_.twins.match(*lowered, *others, first_value)) return false;
    }
    const Node* outer = std::exchange(lowering_, lowering_ != nullptr ? lowering_ : &node);
    visit_all(*lowered, first_value);
    lowering_ = outer;
    const auto is_unchanged = [&](Id value) { return at(value).now.id() == value; };
    const bool stays =
        std::ranges::all_of(node.inputs, is_unchanged) && std::ranges::all_of(*lowered, is_unchanged, &Var::id);
    for (Id i = 0; i < node.output_count; ++i) {
      Value value = at((*lowered)[i].id());
      if (stays) value.now = graph_.var(node.first_output + i);
      at(node.first_output + i) = value;
    }
    return true;
  }

  std::optional<Counts> counts_after(const Node& node, const Masked& masked) {
    const Shape& shape = masked.outputs[0].shape();
    if (masked.count.has_value()) {
      const Var twin = trace_.twins.of(node.first_output);
      const double all = count_per_channel(graph_.var(node.inputs[0]), shape);
      return Counts{masked.count, shape, all, twin.has_value() ? count_per_channel(twin.input(0), twin.shape()) : all};
    }
    if (op_cast<Map>(node.op) == nullptr && op_cast<Reshaping>(node.op) == nullptr) return std::nullopt;
    for (const Id input : node.inputs) {
      if (at(input).counts && graph_.type(input).size() == element_count(shape)) return at(input).counts;
    }
    return std::nullopt;
  }

  /// If this input of a map is a number that counts the padding too, what it would be without.
  Var real_count_for(const Node& node, Id input) {
    const Var number = graph_.var(input);
    const auto* constant = made_by<Constant>(number);
    if (constant == nullptr || number.rank() != 0 || !is_floating(number.dtype()) || op_cast<Map>(node.op) == nullptr)
      return {};
    const auto reduced = std::ranges::find_if(node.inputs, [&](Id other) { return at(other).counts.has_value(); });
    const double given = constant->value.item();
    const Var twin = trace_.twins.of(input);
    const double in_twin = twin.has_value() ? made_by<Constant>(twin)->value.item() : given;
    const bool divides = is_map<functors::Divide>(node.op) && node.inputs[1] == input;
    if (reduced == node.inputs.end()) return at(input).counter != nullptr ? count_of_rows(number, in_twin) : Var();

    const Counts& counts = *at(*reduced).counts;
    const Shape& shape = graph_.type(*reduced).shape;
    // The twin tells nothing if it is missing, or if the sum is over the samples alone.
    if (counts.all == counts.in_twin && divides && given == counts.all)
      return cast(divisor_of(counts, shape), number.dtype());
    const Var real = at(input).counter != nullptr ? by_law_of_count(given, in_twin, counts, shape) : Var();
    return real.has_value() ? cast(real, number.dtype()) : real;
  }

  /// The number for the real counts, if one of the laws gives both its values.
  Var by_law_of_count(double given, double in_twin, const Counts& counts, const Shape& shape) const {
    for (int law = 0; law < laws_of_count; ++law) {
      const double factor = given / law_of_count(law, counts.all);
      if (!(std::abs(factor * law_of_count(law, counts.in_twin) / in_twin - 1) < 1e-6)) continue;
      const Var n = divisor_of(counts, shape);
      // Rounded, the factor is the same for all sizes. An evaluation and an exporter compare their graphs.
      return law_of_count(law, law + 1 == laws_of_count ? maximum(n, 2) : n) *
             (std::abs(factor - 1) < 1e-6 ? 1 : factor);
    }
    return {};
  }

  /// The real counts, for results that have been given this shape. A mean of nothing is 0.
  Var divisor_of(const Counts& counts, const Shape& shape) const {
    const bool is_of_batch = trace_.divisor && counts.real.size() == 1 && (shape.empty() || shape[0] != 1);
    const Var n = is_of_batch ? trace_.divisor(reshape(counts.real, {}))
                              : reshape(broadcast_to(counts.real, counts.shape), shape);
    return where(n > 0, n, 1);
  }

  /// Whole rows are padding in a recurrent cell, and where samples and steps have been merged. A multiple of the count
  /// of rows then counts the real ones.
  Var count_of_rows(const Var& number, double in_twin) const {
    const Var twin = rows_ ? trace_.twins.of(rows_->first) : Var();
    if (!twin.has_value()) return {};
    const double given = made_by<Constant>(number)->value.item();
    const double each = given / static_cast<double>(graph_.type(rows_->first).shape[0]);
    if (each != std::round(each) || each * static_cast<double>(twin.size(0)) != in_twin) return {};
    const Var is_real = real_steps(graph_, rows_->second);
    return cast(sum_to(cast(is_real, DType::f64), {}) * (given / static_cast<double>(is_real.size())), number.dtype());
  }

  PaddedTrace trace_;
  Graph graph_;
  bool is_cell_ = false;                      // whether the function is a recurrent cell
  std::optional<std::pair<Id, Steps>> rows_;  // the latest value whose padding is whole rows
  Crops crops_;
  std::unordered_map<Id, Value> values_;
  std::unordered_set<Id> read_;
  const Node* lowering_ = nullptr;  // the user's node whose lowering is being visited
  const Node* too_short_ = nullptr;
};

}  // namespace

MaskedTrace mask_trace(PaddedTrace trace) { return Masker(std::move(trace)).run(); }

void refuse_padding(const Graph& graph, const Node& node, std::string_view reason) {
  fail(graph.describe(node), ": it ", reason,
       ". Make it part of a layer that takes the lengths, as docs/sequences.md shows");
}

}  // namespace cotan::detail_
