#include <cotan/layers/padding/known.hpp>
#include <cotan/layers/padding/layer_call.hpp>
#include <cotan/layers/padding/mask.hpp>
#include <cotan/ops/indexing.hpp>

namespace cotan::detail_ {
namespace {

bool is_padded(const Var& x) { return !padding_in(x).padding.empty(); }

/// A function may take integers for each sample that are no lengths, such as classes. Lengths show by making a mask.
bool masks_with(const Function& forward, Vars inputs, std::size_t lengths) {
  Var& x = inputs[lengths - 1];
  const Graph graph = x.graph();
  if (context_of(graph).is_rehearsal) return false;
  const bool is_one_step = x.size(1) == 1;  // no rule names an axis of that size
  try {
    const Rehearsal rehearsal(graph);
    if (is_one_step) x = concatenate({x, x}, 1);
    const Vars outputs = forward(inputs);
    if (!is_masked_by(x, inputs[lengths], outputs)) return false;
  } catch (const std::exception&) {
    return false;
  }
  if (is_one_step) refuse_export_of_one_step(graph);
  return true;
}

class PaddedCall {
 public:
  PaddedCall(const Layer& layer, bool declares_lengths, const Function& forward, const Vars& inputs)
      : layer_(layer), declares_lengths_(declares_lengths), forward_(forward), inputs_(inputs) {
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      if (may_be_lengths(inputs[i - 1], inputs[i]) && (!is_padded(inputs[i - 1]) || describes_padding(inputs[i])))
        pairs_.push_back(i);
    }
  }

  Vars run() {
    if (pairs_.empty() || declares_lengths_) return as_given();
    std::exception_ptr with_lengths;
    try {
      Graph::Transaction transaction(inputs_[0].graph());
      Vars outputs = as_given();
      transaction.commit();
      return outputs;
    } catch (const Error&) {
      // A layer that has gone on to call others did take its inputs.
      if (layer_.layers().size() > 1 && inputs_[0].graph().node_count() > first_node_) throw;
      with_lengths = std::current_exception();
    }
    try {
      return without_lengths();
    } catch (const Error& error) {
      if (std::string_view(error.what()).find(" does not take ") == std::string_view::npos) throw;
    }
    std::rethrow_exception(with_lengths);
  }

 private:
  Vars as_given() {
    Vars inputs = inputs_;
    const bool has_own_pair = inputs.size() > 1 && may_be_lengths(inputs[0], inputs[1]);
    if (declares_lengths_ && has_own_pair) inputs[0] = with_lengths(inputs[0], inputs[1]);
    for (const std::size_t i : pairs_) {
      if (!declares_lengths_ && !is_padded(inputs[i - 1]) && masks_with(forward_, inputs_, i))
        inputs[i - 1] = with_lengths(inputs[i - 1], inputs[i]);
    }
    first_node_ = inputs[0].graph().node_count();
    if (std::ranges::none_of(inputs, is_padded)) return without_known_padding(inputs);
    if (std::ranges::none_of(inputs, describes_padding)) return call_masked(forward_, inputs);
    Vars outputs = forward_(inputs);
    if (has_own_pair && !outputs.empty() && takes_lengths(layer_)) keep_steps(inputs[0], outputs[0]);
    return outputs;
  }

  /// Where the steps have been lost, the layer must be one that padding cannot reach.
  Vars without_known_padding(const Vars& inputs) const {
    std::vector<Padding> lost;
    const Node* lost_at = nullptr;
    for (const Var& x : inputs) {
      if (!lost.emplace_back(padding_in(x).lost).empty()) lost_at = padding_in(x).lost_at;
    }
    Vars outputs = forward_(inputs);
    if (lost_at == nullptr || std::ranges::any_of(inputs, describes_padding)) return outputs;
    const Graph graph = inputs[0].graph();
    graph.require(!needs_masks(forward_, inputs, lost),
                  "this layer would count padding, which cannot be followed through ", graph.describe(*lost_at),
                  ". Say which steps are real after that, with zero_padding");
    return outputs;
  }

  /// Where the steps cannot be followed through a layer that takes lengths, a result with as many has the same lengths.
  static void keep_steps(const Var& x, const Var& y) {
    const Padding padding = padding_in(x).padding;
    const bool has_steps_second = padding.size() == 1 && padding[0].place == AxisPlace{1};
    if (has_steps_second && y.rank() > 2 && y.shape().slice(0, 2) == x.shape().slice(0, 2) && !is_padded(y))
      note_padding(y, {padding, PaddedValue::sequences, padding_in(y).is_raw});
  }

  Vars without_lengths() const {
    Vars inputs;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (std::ranges::count(pairs_, i) == 0) {
        inputs.push_back(inputs_[i]);
      } else if (!is_padded(inputs.back())) {
        inputs.back() = with_lengths(inputs.back(), inputs_[i]);
      }
    }
    return call_masked(forward_, inputs);
  }

  const Layer& layer_;
  bool declares_lengths_;
  const Function& forward_;
  const Vars& inputs_;
  std::vector<std::size_t> pairs_;  // the inputs that may be the lengths of the one before
  Id first_node_ = 0;               // of the call with all the inputs
};

}  // namespace

bool describes_padding(const Var& x) {
  const PaddedValue::Source source = padding_in(x).source;
  return source == PaddedValue::lengths || source == PaddedValue::mask;
}

Vars call_with_padding(const Layer& layer, bool declares_lengths, const Function& forward, const Vars& inputs) {
  return PaddedCall(layer, declares_lengths, forward, inputs).run();
}

bool passes_no_lengths(const Function& function, const Vars& pair) {
  if (describes_padding(pair[1])) return false;
  const Graph graph = pair[0].graph();
  try {
    const Rehearsal rehearsal(graph);
    function(pair);
    return !context_of(graph).padding;
  } catch (const std::exception&) {
    return false;
  }
}

Vars cleared_of_padding(const Vars& inputs, Vars outputs) {
  if (std::ranges::any_of(inputs, is_padded)) return outputs;  // whoever knew of it before will see to it
  for (Var& y : outputs) {
    const PaddedValue known = padding_in(y);
    if (!known.is_masked_result || known.padding.empty()) continue;
    y = with_padding_of(y, known.padding, 0);
    note_padding(y, {known.padding, PaddedValue::sequences});
  }
  return outputs;
}

Var lengths_for(const Var& x, const Var& first, const Var& lengths) {
  const Padding padding = padding_in(x).padding;
  const auto steps = std::ranges::find(padding, AxisPlace{1}, &Steps::place);
  if (steps != padding.end() && steps->samples.axis < 1 && x.size(0) == first.size(0)) return lengths_along(x, *steps);
  x.graph().require(padding.empty() && x.rank() >= 2 && x.size(1) == first.size(1), "the lengths are for ",
                    first.type(), ", but the layers have made ", x.type(), " of it, whose axis 1 is not those steps");
  return lengths;
}

Var with_lengths(const Var& x, const Var& lengths) {
  const Steps steps = steps_along(1, x, lengths);
  return padding_in(x).padding == Padding{steps} ? x : as_padded(x, steps);
}

}  // namespace cotan::detail_
