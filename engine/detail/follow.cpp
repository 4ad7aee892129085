#include <cotan/engine/detail/follow.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <map>
#include <numeric>

namespace cotan::detail_ {
namespace {

using Window = AxisRule::Window;
using Sources = std::vector<std::pair<Id, AxisPlace>>;

Window in_lowest_terms(const Window& window) {
  const Index common = std::gcd(window.stride, window.scale);
  const auto divided = [&](Index end) { return std::abs(end) == Window::endless ? end : floor_divide(end, common); };
  return {divided(window.first), divided(window.last), window.stride / common, window.scale / common};
}

/// What a position reads by way of the positions in `late`, each of which reads those in `early`. Put one window's
/// formula into the other's. Rounding down in between loses up to (scale - 1) / scale of a position, which the stride
/// magnifies.
Window composed(const Window& early, const Window& late) {
  const bool from_start = std::min(early.first, late.first) == -Window::endless;
  const bool to_end = std::max(early.last, late.last) == Window::endless;
  const Index rounding = (late.scale - 1) * (early.stride - 1);
  return in_lowest_terms(
      {from_start ? -Window::endless : late.first * early.stride + early.first * late.scale - rounding,
       to_end ? Window::endless : late.last * early.stride + early.last * late.scale, early.stride * late.stride,
       early.scale * late.scale});
}

/// Widens `window` to cover `other`. Nothing does if they move at different rates.
bool cover(std::optional<Window>& window, const Window& other) {
  if (!window) window = other;
  window->first = std::min(window->first, other.first);
  window->last = std::max(window->last, other.last);
  return window->stride == other.stride && window->scale == other.scale;
}

/// Finds an axis again after a reshape, from how often memory runs through it. The batch of [5, batch, 3] has 5
/// repeats, so in [5 * batch, 3] it is in axis 0, with 5 outer positions.
std::optional<AxisPlace> place_after_reshape(const Type& type, Index repeats) {
  for (int axis = 0; axis < type.rank(); repeats /= type.shape[axis++]) {
    if (repeats % type.shape[axis] != 0)
      return type.shape[axis] % repeats == 0 ? std::optional(AxisPlace{axis, repeats}) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Passage> through_reshape(const Type& from, const Type& to, bool forward, AxisPlace place) {
  const std::optional<AxisPlace> other = place_after_reshape(forward ? to : from, place.repeats(forward ? from : to));
  if (!other) return std::nullopt;
  return Passage{AxisRule::keeps, {forward ? place : *other}, {forward ? *other : place}};
}

void check_rule(const AxisRule& rule, const Types& inputs, const Types& outputs) {
  const auto fits = [](const std::vector<int>& axes, const Types& types) {
    return std::ranges::equal(axes, types,
                              [](int axis, const Type& type) { return AxisRule::none <= axis && axis < type.rank(); });
  };
  require(fits(rule.inputs, inputs) && fits(rule.outputs, outputs),
          "each rule of its axes must name an axis, or none, for each operand");
  const bool has_no_axis = std::ranges::count(rule.outputs, AxisRule::none) == std::ssize(outputs);
  require(rule.kind != AxisRule::sums || (has_no_axis && (rule.merge != AxisRule::moments || outputs.size() == 2)),
          "a rule of its axes that sums has none for each output, and for moments there are two outputs");
  const auto moves = [](const Window& window) { return window.stride > 0 && window.scale > 0; };
  require(rule.kind == AxisRule::keeps || rule.kind == AxisRule::sums ||
              (rule.windows.size() == inputs.size() && std::ranges::all_of(rule.windows, moves)),
          "a rule of its axes that slides or carries needs a window for each input, with a positive stride and scale");
}

std::optional<Passage> by_rule(const AxisRule& rule, const Types& inputs, const Types& outputs, Index outer) {
  if (outer > 1 && (rule.kind == AxisRule::slides || rule.kind == AxisRule::carries)) return std::nullopt;
  Passage passage{rule.kind, {}, {}, rule.windows, rule.merge};
  bool divides = true;
  const auto place_in = [&](int axis, const Type& type) {
    divides = divides && (axis == AxisRule::none || type.shape[axis] % outer == 0);
    return axis == AxisRule::none ? AxisPlace() : AxisPlace{axis, outer};
  };
  std::ranges::transform(rule.inputs, inputs, std::back_inserter(passage.inputs), place_in);
  std::ranges::transform(rule.outputs, outputs, std::back_inserter(passage.outputs), place_in);
  return divides ? std::optional(passage) : std::nullopt;
}

std::optional<Passage> through_lowering(const Graph& graph, const Node& node, std::size_t operand, AxisPlace place) {
  const Graph scratch = empty_like(graph);
  Vars operands;
  for (const Type& type : graph.input_types(node)) operands.push_back(scratch.input("", type.shape, type.dtype));
  const std::optional<Vars> outputs = lower_node(graph, node, operands);
  if (!outputs) return std::nullopt;
  const Vars inputs = operands;
  operands.insert(operands.end(), outputs->begin(), outputs->end());
  const std::vector<Trail> trails = follow(scratch, {{operands[operand].id(), place}});

  Passage passage{AxisRule::keeps, {}, {}};
  std::optional<Window> window;
  for (const Var& output : *outputs) {
    const Trail& trail = trails[output.id()];
    passage.outputs.push_back(trail.place);
    if (trail.kind == Trail::absent) continue;
    if (trail.kind == Trail::mixes || (trail.kind != Trail::sums && !cover(window, trail.window))) return std::nullopt;
    static_assert(Trail::sums - Trail::keeps == AxisRule::sums - AxisRule::keeps);
    passage.kind = std::max(passage.kind, static_cast<AxisRule::Kind>(trail.kind - Trail::keeps));
  }
  const auto is_sum = [&](const Var& output) { return trails[output.id()].kind == Trail::sums; };
  if (passage.kind == AxisRule::sums && !std::ranges::all_of(*outputs, is_sum)) return std::nullopt;
  for (const Var& input : inputs) {
    const Trail& trail = trails[input.id()];
    if (passage.kind != AxisRule::keeps && trail.window != Window()) return std::nullopt;  // the window is another's
    passage.inputs.push_back(trail.place);
  }
  passage.windows.assign(inputs.size(), window.value_or(Window()));
  return passage;
}

std::optional<Passage> find_passage(const Graph& graph, const Node& node, std::size_t operand, AxisPlace place) {
  const Types inputs = graph.input_types(node);
  const Types outputs = graph.output_types(node);
  const auto is_empty = [](const Type& type) { return type.size() == 0; };
  if (inputs.empty() || std::ranges::any_of(inputs, is_empty) || std::ranges::any_of(outputs, is_empty))
    return std::nullopt;
  const bool forward = operand < inputs.size();
  if (op_cast<Reshaping>(node.op) != nullptr) return through_reshape(inputs[0], outputs[0], forward, place);
  const std::optional<AxisRules> rules = node.op->axes(inputs, outputs);
  if (!rules) return through_lowering(graph, node, operand, place);
  for (const AxisRule& rule : *rules) {
    check_rule(rule, inputs, outputs);
    if ((forward ? rule.inputs[operand] : rule.outputs[operand - inputs.size()]) == place.axis)
      return by_rule(rule, inputs, outputs, place.outer);
  }
  return std::nullopt;
}

/// An input has whatever it is given. But weights, draws and most constants tell their positions apart.
bool has_any_axis(const Node& node) {
  const auto* constant = op_cast<Constant>(node.op);
  if (constant == nullptr) return op_cast<Input>(node.op) != nullptr;
  const Tensor& value = constant->value;
  return std::equal(value.data() + size_of(value.dtype()), value.data() + value.type().bytes(), value.data());
}

/// Walks forward from the *roots*, at which the axis enters the graph. Where it meets an operand that must have the
/// axis too, it walks back from there to more roots, and starts again.
class Follower {
 public:
  Follower(const Graph& graph, Sources sources)
      : graph_(graph),
        length_(sources.at(0).second.length(graph.type(sources[0].first))),
        wanted_(std::move(sources)) {}

  std::vector<Trail> run() {
    while (find_roots()) {
      trails_.assign(graph_.value_count(), {});
      for (Id id = 0; id < graph_.node_count(); ++id) advance(graph_.node(id));
    }
    return trails_;
  }

 private:
  /// Returns whether there were new ones.
  bool find_roots() {
    const std::size_t known = roots_.size();
    while (!wanted_.empty()) {
      const auto [value, place] = wanted_.back();
      wanted_.pop_back();
      if (roots_.contains(value)) continue;
      const Node& node = graph_.node(graph_.producer(value));
      const std::optional<Passage> passage =
          passage_through(graph_, node, node.inputs.size() + value - node.first_output, place);
      roots_[value] = passage || has_any_axis(node)
                          ? Trail{Trail::keeps, place, in_proportion(length_, place.length(graph_.type(value)))}
                          : Trail{Trail::mixes};
      for (std::size_t i = 0; passage && i < node.inputs.size(); ++i) {
        if (passage->inputs[i].has_axis()) wanted_.emplace_back(node.inputs[i], passage->inputs[i]);
      }
    }
    return roots_.size() > known;
  }

  void advance(const Node& node) {
    const auto lead = std::ranges::find_if(node.inputs, [&](Id input) { return trails_[input].kind != Trail::absent; });
    const std::span outputs = std::span(trails_).subspan(node.first_output, node.output_count);
    const bool is_reached = lead != node.inputs.end();
    if (is_reached && op_cast<Reshaping>(node.op) != nullptr && trails_[*lead].kind == Trail::sums) {
      outputs[0] = trails_[*lead];
    } else if (is_reached && !pass(node, lead - node.inputs.begin(), outputs)) {
      std::ranges::fill(outputs, Trail{Trail::mixes});
    }
    for (Id i = 0; i < node.output_count; ++i) {
      const auto root = roots_.find(node.first_output + i);
      // Where another axis has reached the node, the one that was sought cannot pass it too.
      if (root != roots_.end() && outputs[i].kind == Trail::absent)
        outputs[i] = is_reached ? Trail{Trail::mixes} : root->second;
    }
  }

  /// Returns false if the node mixes the axis.
  bool pass(const Node& node, std::size_t lead, std::span<Trail> outputs) {
    const AxisPlace place = trails_[node.inputs[lead]].place;
    const std::optional<Passage> passage = place.has_axis() ? passage_through(graph_, node, lead, place) : std::nullopt;
    if (!passage) return false;
    std::optional<Window> window;
    bool all_kept = true;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Trail& trail = trails_[node.inputs[i]];
      if (trail.kind == Trail::absent) {
        if (passage->inputs[i].has_axis()) wanted_.emplace_back(node.inputs[i], passage->inputs[i]);
        continue;
      }
      if (!trail.place.has_axis() || trail.place != passage->inputs[i] ||
          !cover(window, composed(trail.window, passage->windows[i])))
        return false;
      all_kept = all_kept && trail.kind == Trail::keeps;
    }
    const bool adds = passage->kind == AxisRule::sums && passage->merge == AxisRule::add && all_kept;
    const Trail::Kind without_axis = adds ? Trail::sums : Trail::mixes;
    for (Id i = 0; i < node.output_count; ++i) {
      const AxisPlace& own = passage->outputs[i];
      if (own.has_axis()) {
        outputs[i] = trail_at(own, graph_.type(node.first_output + i), window.value());
      } else if (passage->kind != AxisRule::keeps) {
        outputs[i] = {without_axis};
      }
    }
    return true;
  }

  Trail trail_at(AxisPlace place, const Type& type, const Window& window) const {
    if (window == in_proportion(length_, place.length(type))) return {Trail::keeps, place, window};
    const bool is_endless = window.first == -Window::endless || window.last == Window::endless;
    return {is_endless ? Trail::carries : Trail::slides, place, window};
  }

  const Graph& graph_;
  Index length_;
  Sources wanted_;
  std::map<Id, Trail> roots_;  // and the values on the way back to them
  std::vector<Trail> trails_;
};

}  // namespace

Window in_proportion(Index from, Index to) { return in_lowest_terms({0, from - 1, from, to}); }

std::optional<Passage> passage_through(const Graph& graph, const Node& node, std::size_t operand, AxisPlace place) {
  std::optional<Passage> passage;
  try {
    passage = find_passage(graph, node, operand, place);
  } catch (const Error& error) {
    fail(graph.describe(node), ": ", error.what());
  }
  if (!passage || passage->kind == AxisRule::slides || passage->kind == AxisRule::carries) return passage;
  passage->windows.assign(node.inputs.size(), {});
  const auto output = std::ranges::find_if(passage->outputs, &AxisPlace::has_axis);
  if (output == passage->outputs.end()) return passage;
  const Index length =
      output->length(graph.type(node.first_output + static_cast<Id>(output - passage->outputs.begin())));
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (passage->inputs[i].has_axis())
      passage->windows[i] = in_proportion(passage->inputs[i].length(graph.type(node.inputs[i])), length);
  }
  return passage;
}

std::vector<Trail> follow(const Graph& graph, Sources sources) { return Follower(graph, std::move(sources)).run(); }

Vars add_resized(const Graph& graph, const OpPtr& op, const Vars& inputs, const Types& outputs) {
  const OpPtr other = op->resized(outputs);
  Vars results = graph.add(other ? other : op, inputs);
  if (types_of(results) != outputs) {
    fail(graph.describe(results[0].node()), ": by its axes it gives ", outputs,
         " for this part of a batch, but it gave ", types_of(results),
         ". An op that holds a size needs the member resized");
  }
  return results;
}

}  // namespace cotan::detail_
