#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/train/detail/fit_state.hpp>
#include <cotan/train/detail/released_stream.hpp>

namespace cotan::detail_ {
namespace {

constexpr std::string_view best_prefix = "run.best.";
constexpr std::string_view before_flush_prefix = "run.before_rest.";
constexpr std::string_view stream_prefix = "run.stream.";

Tensor stored(const FitState::Batching& batching) {
  return {{4}, {batching.samples, batching.batch, static_cast<Index>(batching.seed), Index{batching.shuffle ? 1 : 0}}};
}

}  // namespace

bool FitState::finished(const FitOptions& options) const {
  return history.epochs() >= options.epochs ||
         (options.patience && history.epochs() - 1 - history.best.value_or(-1) >= *options.patience);
}

bool FitState::end_epoch(double rate, double loss, const std::vector<std::pair<std::string, double>>& validation) {
  std::vector<std::string> columns{"rate", "loss"};
  std::vector<double> row{rate, loss};
  for (const auto& [name, value] : validation) {
    columns.push_back("validation " + name);
    row.push_back(value);
  }
  require(history.rows.empty() || columns == history.columns, "the checkpoint's run was validated with other metrics");
  history.columns = columns;
  history.rows.push_back(row);
  steps = samples = 0;
  loss_sum = 0;
  const bool improved = !validation.empty() && row[2] < (history.best ? history.rows[*history.best][2]
                                                                      : std::numeric_limits<double>::infinity());
  if (improved) history.best = history.epochs() - 1;
  return improved;
}

void FitState::save(TensorFile& checkpoint) const {
  const Index width = std::ssize(history.columns);
  checkpoint.tensors["run.feed"] = stored(batching);
  checkpoint.tensors["run.position"] = Tensor({4}, {earlier_epochs, steps, samples, history.best.value_or(-1)});
  checkpoint.tensors["run.loss_sum"] = Tensor({}, {loss_sum});
  checkpoint.tensors["run.history"] =
      generate({DType::f64, {history.epochs(), width}}, [&](Index i) { return history.rows[i / width][i % width]; });
  for (Index i = 0; i < width; ++i) checkpoint.metadata[message("run.column.", i)] = history.columns[i];
  for (const auto& [name, tensor] : best.tensors) checkpoint.tensors[message(best_prefix, name)] = tensor;
  for (const auto& [name, tensor] : before_flush.tensors)
    checkpoint.tensors[message(before_flush_prefix, name)] = tensor;
  checkpoint.metadata["run.result"] = keeps_last ? "last" : "best";
  if (adds_sums) checkpoint.metadata["run.sums"] = "added";
  if (!stream || steps == 0) return;
  const StreamSlots& slots = slots_of(*stream);
  std::vector<Index> numbers;
  const auto add = [&](Index number, const Tensor& value) {
    checkpoint.tensors[message(stream_prefix, numbers.size())] = value;
    numbers.push_back(number);
  };
  for (const Tensor& value : slots.released) add(std::ssize(numbers), value);
  if (slots.released.empty()) {
    checkpoint.metadata["run.stream"] = "rings";
    for (const auto& [number, slot] : slots.all) add(number, slot.value());
  }
  checkpoint.tensors["run.stream"] = Tensor({std::ssize(numbers)}, numbers);
}

void FitState::load(const TensorFile& checkpoint) {
  require(checkpoint["run.feed"] == stored(batching),
          "its run had other settings: the count of samples, the batch size (or a source's batches, and 0), the seed "
          "and the shuffling were ",
          checkpoint["run.feed"], ", and are now ", stored(batching),
          ". For a new run, delete the file or name another");
  constexpr const char* nonsense = "its position in the run makes no sense";
  const std::vector<Index> position = checkpoint["run.position"].to_vector<Index>();
  const Tensor& table = checkpoint["run.history"];
  require(position.size() == 4 && table.rank() == 2, nonsense);
  earlier_epochs = position[0];
  steps = position[1];
  samples = position[2];
  const Index best_epoch = position[3];
  const Index least_columns = best_epoch < 0 ? 2 : 3;  // a best epoch has a validation loss
  const Index done = batching.batch == Batching::of_source ? steps : samples;
  require(0 <= earlier_epochs && earlier_epochs < Index{1} << 62, nonsense);
  require(0 <= steps && steps <= samples && done <= batching.samples, nonsense);
  require(best_epoch < table.size(0) && (table.size(0) == 0 || table.size(1) >= least_columns), nonsense);
  if (best_epoch >= 0) history.best = best_epoch;
  loss_sum = checkpoint["run.loss_sum"].item();
  keeps_last = checkpoint.metadata.contains("run.result") && checkpoint.metadata.at("run.result") == "last";
  adds_sums = checkpoint.metadata.contains("run.sums");
  const Index width = table.shape()[1];
  for (Index i = 0; i < width; ++i) {
    const auto name = checkpoint.metadata.find(message("run.column.", i));
    require(name != checkpoint.metadata.end(), "its history has no name for column ", i);
    history.columns.push_back(name->second);
  }
  const std::vector<double> values = table.to_vector();
  for (auto row = values.begin(); row != values.end(); row += width) history.rows.emplace_back(row, row + width);
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.starts_with(best_prefix)) best.tensors[name.substr(best_prefix.size())] = tensor;
    if (name.starts_with(before_flush_prefix)) before_flush.tensors[name.substr(before_flush_prefix.size())] = tensor;
  }
  require(steps == 0 || stream.has_value() == checkpoint.tensors.contains("run.stream"),
          "its run had another setting of the option stream");
  if (!stream || steps == 0) return;
  stream->reset();
  StreamSlots& slots = slots_of(*stream);
  Index count = 0;
  for (const Index number : checkpoint["run.stream"].to_vector<Index>()) {
    const Tensor& value = checkpoint[message(stream_prefix, count++)];
    checkpoint.metadata.contains("run.stream") ? slots.slot(number, value.type()).set(value)
                                               : slots.released.push_back(value);
  }
  migrate_released_state(slots);
}

}  // namespace cotan::detail_
