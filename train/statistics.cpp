#include <cotan/layers/batch_norm.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/statistics.hpp>

namespace cotan {

void recompute_statistics(const Layer& model, const Dataset& data, const RecomputeOptions& options, Line line) {
  // The work is done on a copy, so that the model's own switches and counters stay as they are, whatever happens.
  const Layer copy = model.clone();
  model.state();  // an error unless the model has its shapes
  require(!BatchNorm::all_in(model).empty(), "the model has no BatchNorm layer to recompute");
  for (const BatchNorm& layer : BatchNorm::all_in(copy)) layer.start_finetuning();
  detail::Programs programs(
      Phase::train, {.seed = options.seed}, [&](const Vars& inputs) { return copy.call(inputs); },
      [&](const Vars& outputs) { return compile(outputs, {.device = options.device}); });
  for (const std::vector<Index>& batch : data.batches(options.batch, {.seed = options.seed})) {
    programs.run(data.select(batch).inputs(), line);
  }
  const std::vector<BatchNorm> sources = BatchNorm::all_in(copy);
  auto source = sources.begin();
  for (const BatchNorm& target : BatchNorm::all_in(model)) {
    for (const Parameter& own : target.state()) own.set(source->parameter(own.name()).value());
    ++source;
  }
}

}  // namespace cotan
