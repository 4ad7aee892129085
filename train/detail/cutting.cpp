#include <cotan/engine/detail/scope.hpp>
#include <cotan/train/detail/cutting.hpp>

namespace cotan::detail_ {
namespace {

Types with_samples(std::span<const Tensor> inputs, Index samples) {
  Types types = tensor_types(inputs);
  for (Type& type : types) type.shape[0] = samples;
  return types;
}

struct Trial {
  TracedBatch trace;
  std::optional<Parameter> updated{};
  bool draws = false;
};

/// Nothing if the model does not take inputs of these types. It leaves the model as it was.
std::optional<Trial> try_model(const Layer& model, const Types& types, Line line) {
  const Graph graph(Phase::inference);
  const Graph::Transaction never_committed(graph);
  try {
    const Vars inputs = add_inputs(graph, types, line);
    Trial trial{{inputs, model.call(inputs)}};
    for (const auto& [parameter, value] : graph.updates()) {
      if (parameter.role() == Role::setting && value.type() == Type{DType::i64, {2}}) {
        trial.draws = true;  // it counts a Random's draws
      } else {
        trial.updated = parameter;
      }
    }
    return trial;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

bool has_samples_first(const Var& y, const TracedBatch& trace) { return y.rank() > 0 && y.size(0) == trace.samples(); }

/// Whether an output has another axis that counts samples, as the similarities of all pairs have.
bool has_pairs(const TracedBatch& whole, const TracedBatch& part) {
  const auto rest = [](const Var& y) { return y.shape().slice(std::min(y.rank(), 1), y.rank()); };
  return !std::ranges::equal(whole.outputs, part.outputs, {}, rest, rest);
}

/// The outputs at the positions where `whole` has one entry for each sample.
TracedBatch outputs_of_samples(const TracedBatch& trace, const TracedBatch& whole) {
  TracedBatch kept{trace.inputs, {}};
  for (std::size_t i = 0; i < std::min(trace.outputs.size(), whole.outputs.size()); ++i) {
    if (has_samples_first(whole.outputs[i], whole)) kept.outputs.push_back(trace.outputs[i]);
  }
  return kept;
}

double bytes_of_values(const Graph& graph) {
  double bytes = 0;
  for (Id value = 0; value < graph.value_count(); ++value) bytes += static_cast<double>(graph.type(value).bytes());
  return bytes;
}

/// `why_not` gives the reason why a batch of so many samples would have other results than the whole. Where only a
/// single sample would, there is no batch of one.
Cut cut_unless(const std::function<std::optional<std::string>(Index)>& why_not, Index samples, Index batch) {
  Cut cut{batch};
  if ((batch == 1 || samples % batch == 1) && why_not(1)) cut = {std::max<Index>(batch, 2), /*join_single=*/true};
  const Index rest = samples % cut.batch;
  std::optional<std::string> why = why_not(cut.batch);
  if (!why && rest > 1) why = why_not(rest);
  if (!why && rest == 1 && cut.join_single) why = why_not(cut.batch + 1);
  return why ? Cut{samples, false, *why} : cut;
}

}  // namespace

Cut Cutter::cut(std::span<const Tensor> inputs, Index samples, Index batch, Line line) {
  constexpr std::size_t most_known = 256;
  if (samples <= batch) return {batch};
  if ((witness_ && witness_->stale()) || known_.size() == most_known) known_.clear();
  const Types whole = with_samples(inputs, samples);
  const auto found =
      std::ranges::find_if(known_, [&](const Known& known) { return known.whole == whole && known.batch == batch; });
  return found != known_.end() ? found->cut
                               : known_.emplace_back(Known{whole, batch, find_cut(inputs, samples, batch, line)}).cut;
}

Cut Cutter::find_cut(std::span<const Tensor> inputs, Index samples, Index batch, Line line) {
  const auto trial_of = [&](Index count) { return try_model(model_, with_samples(inputs, count), line); };
  const auto as_whole = [&](std::string why) { return Cut{samples, false, std::move(why)}; };
  const std::optional<Trial> whole = trial_of(samples);
  if (!whole) return {batch};  // it is written for one batch size, so there is no other result
  const Graph& graph = whole->trace.inputs[0].graph();
  const std::optional<Trial> full = trial_of(batch);
  const bool is_large = full && takes_much_memory(whole->trace, full->trace);
  if (full) witness_ = full->trace.inputs[0].graph();
  if (merges_totals_ && full && has_pairs(whole->trace, full->trace)) return {batch};
  const bool has_totals = outputs_of_samples(whole->trace, whole->trace).outputs.size() < whole->trace.outputs.size();
  if (has_totals && !merges_totals_) return as_whole("the first axis of an output does not count the samples");
  if (whole->updated) return as_whole("each run changes '" + whole->updated->name() + "'");
  if (whole->draws && !is_large) return as_whole("the model draws random numbers");

  const SampleFlow all(whole->trace);
  const bool ignores_totals = has_totals && all.mixer() == nullptr;
  const SampleFlow flow = ignores_totals ? SampleFlow(outputs_of_samples(whole->trace, whole->trace)) : all;
  const auto why_not = [&](Index count) -> std::optional<std::string> {
    const std::optional<Trial> part = count == batch ? full : trial_of(count);
    if (!part) return message("the model does not take ", count, " samples");
    return flow.why_mixed(ignores_totals ? outputs_of_samples(part->trace, whole->trace) : part->trace,
                          value_of_constants);
  };
  Cut cut = cut_unless(why_not, samples, batch);
  if (!cut.why_whole.empty()) return cut;

  // An op that says nothing may mix the samples. Only where the whole would take much memory is it put to a test.
  if (all.unknown().empty() || (is_large && passes_test(inputs, batch, line))) return cut;
  return as_whole(graph.describe(*all.unknown()[0]) + " has no member axes, and may mix the samples");
}

bool Cutter::takes_much_memory(const TracedBatch& whole, const TracedBatch& batch) const {
  const double bytes = bytes_of_values(whole.inputs[0].graph());
  const auto samples = static_cast<double>(whole.samples());
  const double pairs = merges_totals_ ? sizeof(float) * samples * samples : 0;  // which a loss may compare
  return bytes + pairs > static_cast<double>(compiling_.max_arena_bytes) ||
         bytes + pairs - bytes_of_values(batch.inputs[0].graph()) > 64 << 20;
}

bool Cutter::passes_test(std::span<const Tensor> inputs, Index batch, Line line) const {
  std::vector<Index> rows(std::max<Index>(batch, 2));
  for (Index i = 0; i < std::ssize(rows); ++i)  // from all over, since a recording may well start with silence
    rows[i] = i * (inputs[0].size(0) - 1) / (std::ssize(rows) - 1);
  const Graph graph(Phase::inference, {.seed = seed_});
  const Vars vars = add_inputs(graph, with_samples(inputs, std::ssize(rows)), line);
  Feed feed;
  for (const Tensor& input : inputs) feed.emplace_back(vars[feed.size()], select_rows(input, rows));
  return evaluate_all(SampleFlow({vars, model_.call(vars)}).test_of_unknown(), feed, compiling_)[0].item() != 0;
}

}  // namespace cotan::detail_
