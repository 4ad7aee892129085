// Tracing a function for the transform of mask.hpp.
#include <cotan/engine/apply.hpp>
#include <cotan/layers/padding/known.hpp>
#include <cotan/layers/padding/layer_call.hpp>
#include <cotan/layers/padding/mask.hpp>
#include <cotan/ops/indexing.hpp>

namespace cotan::detail_ {
namespace {

/// x with zeros added to the end of an axis, or with that end cut off.
Var with_size(const Var& x, int axis, Index size) {
  const Dims none = Dims::filled(x.rank(), 0);
  Dims after = none;
  after[axis] = size - x.size(axis);
  return pad(x, none, after);
}

Index odd_prime_from(Index n) {
  for (n = std::max<Index>(n | 1, 3);; n += 2) {
    Index factor = 3;
    while (factor * factor <= n && n % factor != 0) factor += 2;
    if (factor * factor > n) return n;
  }
}

class MaskedCall {
 public:
  MaskedCall(const Function& function, const Vars& inputs, bool is_loss)
      : function_(function), graph_(inputs[0].graph()), divisor_(is_loss ? context_of(graph_).divisor : nullptr) {
    for (const Var& x : inputs) {
      const PaddedValue known = padding_in(x);
      inputs_.push_back(known.is_raw ? with_padding_of(x, known.padding, 0) : x);
      paddings_.push_back(known.padding);
    }
    find_companions();
  }

  Vars run() {
    std::optional<Graph::Transaction> as_given(graph_);
    MaskedTrace result = attempt(inputs_, paddings_);
    // The padding changes nothing, so where the steps are too few to follow, there can be more of it.
    Index times = 1;
    while (result.too_short != nullptr) {
      times *= 2;
      if (times > most_times) refuse_padding(graph_, *result.too_short, "gets steps that cannot be followed");
      const Rehearsal rehearsal(graph_);
      result = with_more_steps(times, *result.too_short);
    }
    if (times > 1 && !is_unchanged_) {
      refuse_export_of_one_step(graph_);
      as_given.reset();
      Rehearsal again(graph_);
      result = with_more_steps(times, plain_outputs_[0].node());
      again.keep();
    } else {
      if (times > 1) result.roots = plain_outputs_;
      as_given->commit();
    }
    for (std::size_t i = 0; i < result.roots.size(); ++i) {
      note_padding(result.roots[i],
                   {result.paddings[i], PaddedValue::sequences, /*is_raw=*/false, /*is_masked_result=*/true});
    }
    return result.roots;
  }

  bool counts_padding() {
    clears_spoilt_ = false;
    run();
    return !is_unchanged_;
  }

 private:
  static constexpr Index most_times = 64;

  Vars call(const Vars& inputs) const {
    const PaddingForgotten forgotten(graph_);  // so that the layers inside leave the masking to this call
    const Graph::Scope scope(graph_, graph_.origin());
    if (!divisor_) return function_(inputs);
    struct Restore {
      std::function<Var(const Var&)>&divisor, outer;
      ~Restore() { divisor = std::move(outer); }
    } restore{context_of(graph_).divisor, divisor_};
    restore.divisor = [](const Var& weight) { return apply(DeferredDivisor{}, weight); };
    return function_(inputs);
  }

  Vars with_state(Vars outputs, const Parameters& used) const {
    for (const Parameter& parameter : used) outputs.push_back(graph_.parameter(parameter));
    return outputs;
  }

  /// Traces the function, masks it, and declares the masked updates. Its roots are the outputs.
  MaskedTrace attempt(const Vars& inputs, const std::vector<Padding>& paddings) {
    Graph::Transaction transaction(graph_);
    PaddedTrace trace{graph_.value_count(), inputs, paddings, {}, {}, divisor_};
    trace.clears_spoilt = clears_spoilt_;
    const Vars outputs = call(inputs);
    if (plain_outputs_.empty()) plain_outputs_ = outputs;
    const Parameters used = transaction.used();
    transaction.commit();
    const Vars roots = trace.roots = with_state(outputs, used);
    // A function that takes no other count of steps has no twins.
    try_other_counts(inputs, paddings, [&](const Vars& others) {
      trace.varies = !trace.twins.match(roots, with_state(others, used), trace.first_value);
      return !trace.varies;
    });
    MaskedTrace result = has_no_samples() ? without_samples(trace) : mask_trace(std::move(trace));
    if (result.too_short != nullptr) return result;
    is_unchanged_ = std::ranges::equal(result.roots, roots, &Var::is);
    for (std::size_t i = 0; i < used.size(); ++i) {
      const Var& state = result.roots[outputs.size() + i];
      if (!state.is(graph_.parameter(used[i]))) graph_.update(used[i], state);
    }
    result.roots.resize(outputs.size());
    return result;
  }

  /// Calls the function with other counts of steps, until `accepts` takes its outputs. It may refuse some counts.
  bool try_other_counts(const Vars& inputs, const std::vector<Padding>& paddings,
                        const std::function<bool(const Vars&)>& accepts) const {
    // The first leaves another remainder than n by any smaller stride, which shows what a function does to fit one.
    constexpr std::array<Index (*)(Index), 5> other_counts{
        [](Index n) { return n + odd_prime_from(n); }, [](Index n) { return 2 * n; }, [](Index n) { return n + 1; },
        [](Index n) { return n - 1; }, [](Index n) { return n / 2; }};
    return std::ranges::any_of(other_counts, [&](const auto other_count) {
      const Rehearsal rehearsal(graph_);
      try {
        Vars others = inputs;
        for (std::size_t i = 0; i < others.size(); ++i) {
          for (const auto& [place, samples, lengths, count] : paddings[i]) {
            const Index each = others[i].size(place.axis) / std::max<Index>(count, 1);
            others[i] = with_size(others[i], place.axis, each * other_count(count));
          }
        }
        return accepts(call(others));
      } catch (const std::exception&) {
        return false;
      }
    });
  }

  /// The steps that x has if it goes with the padded inputs of its sizes: those that are real in any of them.
  Padding steps_beside(const Var& x) const {
    Var longest;
    for (const Padding& padding : paddings_) {
      for (const Steps& steps : padding) {
        const Var lengths = graph_.var(steps.lengths);
        if (may_be_lengths(x, lengths) && x.size(1) == steps.count)
          longest = longest.has_value() ? maximum(longest, lengths) : lengths;
      }
    }
    return longest.has_value() ? Padding{steps_along(1, x, longest)} : Padding();
  }

  /// An input that must have as many steps as a padded one, such as a mask or a weight for each step, is padded too.
  void find_companions() {
    const auto takes = [&](const std::vector<Padding>& paddings) {
      return try_other_counts(inputs_, paddings, [](const Vars&) { return true; });
    };
    std::vector<Padding> supposed = paddings_;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (supposed[i].empty()) supposed[i] = steps_beside(inputs_[i]);
    }
    if (supposed == paddings_ || takes(paddings_) || !takes(supposed)) return;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (supposed[i] == paddings_[i]) continue;
      const Padding own = std::exchange(supposed[i], {});
      if (!takes(supposed)) supposed[i] = own;
      inputs_[i] = with_padding_of(inputs_[i], supposed[i], 0);
    }
    paddings_ = supposed;
  }

  const Steps& first_steps() const { return std::ranges::find_if_not(paddings_, &Padding::empty)->front(); }
  bool has_no_samples() const { return graph_.type(first_steps().lengths).size() == 0; }

  /// A process's share of a batch may be empty. It needs no mask, but later layers ask where the steps are.
  MaskedTrace without_samples(const PaddedTrace& trace) const {
    MaskedTrace result{trace.roots, std::vector<Padding>(trace.roots.size())};
    for (std::size_t i = 0; i < trace.roots.size(); ++i) {
      const Var& y = trace.roots[i];
      for (int axis = 1; axis < y.rank() && y.size(0) == 0; ++axis) {
        if (trace.twins.differ_along(y, axis))
          result.paddings[i] = {steps_along(axis, y, graph_.var(first_steps().lengths))};
      }
    }
    return result;
  }

  MaskedTrace with_more_steps(Index times, const Node& too_short) {
    Vars inputs = inputs_;
    std::vector<Padding> paddings = paddings_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      for (Steps& steps : paddings[i]) {
        if (steps.place.outer != 1) return {.too_short = &too_short};
        const Index each = steps.count == 0 ? 1 : inputs[i].size(steps.place.axis) / steps.count;
        steps.count = std::max<Index>(steps.count, 1) * times;
        inputs[i] = with_size(inputs[i], steps.place.axis, each * steps.count);
        if (const Var mask = graph_.var(steps.lengths); mask.dtype() == DType::boolean)
          steps.lengths = longer_masks_.try_emplace(steps.count, with_size(mask, 1, steps.count).id()).first->second;
      }
    }
    MaskedTrace result = attempt(inputs, paddings);
    if (result.too_short != nullptr) return result;
    Vars outputs = result.roots;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      for (Steps& steps : result.paddings[i]) {
        const Index size = plain_outputs_[i].size(steps.place.axis);
        steps.count = steps.count * size / outputs[i].size(steps.place.axis);
        if (!is_unchanged_ && steps.place.outer != 1) return {.too_short = &too_short};
        outputs[i] = with_size(outputs[i], steps.place.axis, size);
      }
    }
    if (!is_unchanged_ && types_of(outputs) != types_of(plain_outputs_)) return {.too_short = &too_short};
    return {outputs, result.paddings};
  }

  const Function& function_;
  Graph graph_;
  std::function<Var(const Var&)> divisor_;
  Vars inputs_;
  std::vector<Padding> paddings_;
  Vars plain_outputs_;         // of the first attempt, without masks
  bool is_unchanged_ = false;  // whether the latest attempt needed no mask
  bool clears_spoilt_ = true;
  std::unordered_map<Index, Id> longer_masks_;
};

}  // namespace

void refuse_export_of_one_step(const Graph& graph) {
  graph.require(!is_for_export(graph), "padded sequences have a single step here: export the model for more steps");
}

bool needs_masks(const Function& function, Vars inputs, const std::vector<Padding>& paddings) {
  const Rehearsal rehearsal(inputs[0].graph());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!paddings[i].empty()) inputs[i] = as_padded(inputs[i], paddings[i][0], /*is_raw=*/false);
  }
  try {
    return MaskedCall(function, inputs, /*is_loss=*/false).counts_padding();
  } catch (const Error&) {
    return true;
  }
}

Vars call_masked(const Function& function, const Vars& inputs, bool is_loss) {
  return MaskedCall(function, inputs, is_loss).run();
}

}  // namespace cotan::detail_
