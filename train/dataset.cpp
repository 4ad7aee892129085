#include <bit>
#include <cmath>
#include <cotan/engine/counter.hpp>
#include <cotan/train/dataset.hpp>
#include <mutex>
#include <numeric>

namespace cotan {
namespace {

/// Puts the targets and the weights after the inputs.
template <class Column>
detail_::Roles append(std::vector<Column>& inputs, std::vector<Column> targets, std::optional<Tensor> weights) {
  require(!inputs.empty() && !targets.empty(), "a dataset needs at least one input and one target");
  const detail_::Roles roles{targets.size(), weights.has_value()};
  std::ranges::move(targets, std::back_inserter(inputs));
  if (!weights) return roles;
  require(weights->rank() == 1 && is_floating(weights->dtype()), "the weights must be a float for each sample, not ",
          weights->type());
  for (const double weight : weights->to_vector())
    require(0 <= weight && std::isfinite(weight), "a sample has the weight ", weight);
  inputs.emplace_back(*std::move(weights));
  return roles;
}

/// Fisher and Yates; std::shuffle differs between standard libraries.
template <class T>
void shuffle(std::vector<T>& items, const Stream& stream) {
  for (Index i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[stream.below(i + 1, i)]);
}

/// Returns the length of the longest.
Index check_sequences(std::span<const Tensor> sequences) {
  require(!sequences.empty(), "at least one sequence is needed");
  const auto step_of = [](const Tensor& x) { return Type{x.dtype(), x.shape().slice(1, x.rank())}; };
  Index longest = 0;
  for (const Tensor& sequence : sequences) {
    const Index number = &sequence - sequences.data();
    require(sequence.rank() > 0, "sequence ", number, " needs a first axis that counts its steps, and is ",
            sequence.type());
    require(step_of(sequence) == step_of(sequences[0]),
            "sequences may differ only in their first axis, but number 0 is ", sequences[0].type(), " and number ",
            number, " is ", sequence.type());
    longest = std::max(longest, sequence.size(0));
  }
  return longest;
}

std::vector<Tensor> with_padding(std::span<const Tensor> sequences, std::span<const Index> samples, Index steps,
                                 double padding) {
  const Tensor& first = sequences[0];
  Shape shape{std::ssize(samples), steps};
  for (const Index size : first.shape().slice(1, first.rank())) shape.push_back(size);
  std::vector<Tensor> both;
  both.push_back(full(shape, padding, first.dtype()));
  both.push_back(generate({DType::i64, {shape[0]}}, [&](Index i) { return sequences[samples[i]].size(0); }));
  for (Index i = 0; i < shape[0]; ++i) {
    const Tensor& sequence = sequences[samples[i]];
    std::copy_n(sequence.data(), sequence.type().bytes(), both[0].data() + both[0].type().bytes() / shape[0] * i);
  }
  return both;
}

std::vector<Index> all_up_to(Index count) {
  std::vector<Index> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Index count_of(const Dataset::Samples& column) {
  return column.whole ? detail_::count_samples({&*column.whole, 1}) : std::ssize(column.sequences);
}

}  // namespace

/// The samples of a data set that has sequences of unequal lengths.
struct Dataset::Ragged {
  Ragged(std::vector<Samples> given, detail_::Roles given_roles)
      : roles(given_roles), columns(std::move(given)), steps(count_of(columns[0])) {
    constexpr Index fewest_steps = 8;
    Index longest = 0;
    for (const Samples& column : columns) {
      require(count_of(column) == size(), "the inputs and the target must have equally many samples, but have ", size(),
              " and ", count_of(column));
      if (column.whole) continue;
      longest = std::max(longest, check_sequences(column.sequences));
      for (Index i = 0; i < size(); ++i) steps[i] = std::max(steps[i], column.sequences[i].size(0));
    }
    for (Index& count : steps)
      count = std::min<Index>(std::bit_ceil<std::uint64_t>(std::max(count, fewest_steps)), longest);

    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].whole) continue;
      auto& padded = i < first_target() ? roles.padded_inputs : roles.padded_targets;
      const std::size_t number = i < first_target() ? i + padded.count() : i - first_target();
      require(number < padded.size(), "sequences must be among a model's first ", padded.size(), " inputs or targets");
      padded.set(number);
    }
    if (roles.padded_inputs.any()) check_targets();
  }

  std::size_t first_target() const { return columns.size() - roles.targets - (roles.weighted ? 1 : 0); }

  /// A target with a value for each step must be as long as what the model makes it from.
  void check_targets() const {
    const std::span inputs = std::span(columns).first(first_target());
    for (const Samples& target : std::span(columns).subspan(first_target())) {
      for (Index i = 0; i < std::ssize(target.sequences); ++i) {
        const Index length = target.sequences[i].size(0);
        const auto is_as_long = [&](const Samples& input) {
          return !input.whole && input.sequences[i].size(0) == length;
        };
        require(std::ranges::any_of(inputs, is_as_long), "the target of sample ", i, " has ", length,
                " steps, and none of its inputs has as many");
      }
    }
  }

  /// Some samples of another, in the same buckets.
  Ragged(const Ragged& other, std::span<const Index> samples) : roles(other.roles) {
    for (const Samples& column : other.columns) {
      std::vector<Tensor> sequences;
      for (const Index sample : samples.first(column.whole ? 0 : samples.size()))
        sequences.push_back(column.sequences[sample]);
      columns.push_back(column.whole ? Samples(select_rows(*column.whole, samples)) : Samples(std::move(sequences)));
    }
    for (const Index sample : samples) steps.push_back(other.steps[sample]);
  }

  std::vector<Tensor> padded(std::span<const Index> samples) const {
    Index most = 0;
    for (const Index sample : samples) {
      require(0 <= sample && sample < size(), "there is no sample ", sample, " among ", size());
      most = std::max(most, steps[sample]);
    }
    std::vector<Tensor> batch;
    std::vector<Tensor> lengths_of_targets;
    for (const Samples& column : columns) {
      if (column.whole) {
        batch.push_back(select_rows(*column.whole, samples));
        continue;
      }
      const bool is_target = &column >= &columns[first_target()];
      const bool holds_labels = is_target && column.sequences[0].dtype() == DType::i64;
      std::vector<Tensor> both = with_padding(column.sequences, samples, most, holds_labels ? padding_label : 0);
      batch.push_back(std::move(both[0]));
      (is_target ? lengths_of_targets : batch).push_back(std::move(both[1]));
    }
    batch.insert(batch.end() - (roles.weighted ? 1 : 0), lengths_of_targets.begin(), lengths_of_targets.end());
    return batch;
  }

  Index size() const { return std::ssize(steps); }

  detail_::Roles roles;
  std::vector<Samples> columns;
  std::vector<Index> steps;  // the bucket of each sample: what a batch that holds it is padded to
};

struct Dataset::Data {
  Data(detail_::Roles given_roles, std::vector<Tensor> all, detail_::Expand given_expand = {})
      : roles(given_roles), stored(std::move(all)), expand(std::move(given_expand)) {}
  explicit Data(Ragged sequences) : roles(sequences.roles), ragged(std::move(sequences)) {}

  detail_::Roles roles;
  std::vector<Tensor> stored;
  detail_::Expand expand;
  std::optional<Ragged> ragged;  // instead of `stored`
  /// With either of those two, all samples as one batch, which is made when it is first wanted.
  mutable std::vector<Tensor> whole;
  mutable std::once_flag once;
};

Dataset::Dataset(Tensor input, Tensor target) : Dataset(Tensors(std::move(input)), Tensors(std::move(target))) {}

Dataset::Dataset(std::vector<Tensor> inputs, Tensor target)
    : Dataset(std::move(inputs), std::move(target), std::nullopt) {}

Dataset::Dataset(Tensors inputs, Tensors targets, std::optional<Tensor> weights) {
  const detail_::Roles roles = append<Tensor>(inputs, std::move(targets), std::move(weights));
  detail_::count_samples(inputs, ". For one tensor a sample, use Dataset::of_sequences");
  data_ = std::make_shared<const Data>(roles, std::move(inputs));
}

Dataset detail_::dataset_of(Roles roles, std::vector<Tensor> all, Expand expand) {
  return Dataset(std::make_shared<const Dataset::Data>(roles, std::move(all), std::move(expand)));
}

Dataset Dataset::of_sequences(std::vector<Samples> inputs, std::vector<Samples> targets,
                              std::optional<Tensor> weights) {
  const detail_::Roles roles = append(inputs, std::move(targets), std::move(weights));
  return Dataset(std::make_shared<const Data>(Ragged(std::move(inputs), roles)));
}

Dataset Dataset::of_sequences(std::vector<Samples> inputs, Samples target) {
  std::vector<Samples> targets;
  targets.push_back(std::move(target));
  return of_sequences(std::move(inputs), std::move(targets), std::nullopt);
}

Dataset Dataset::of_sequences(std::vector<Tensor> sequences, Samples target) {
  std::vector<Samples> inputs;
  inputs.emplace_back(std::move(sequences));
  return of_sequences(std::move(inputs), std::move(target));
}

Index Dataset::size() const { return data_->ragged ? data_->ragged->size() : data_->stored[0].size(0); }

detail_::Roles detail_::roles_of(const Dataset& data) { return data.data_->roles; }

const std::vector<Tensor>& Dataset::tensors() const {
  if (!data_->ragged && !data_->expand) return data_->stored;
  std::call_once(data_->once, [this] {
    data_->whole = data_->ragged ? data_->ragged->padded(all_up_to(size())) : data_->stored;
    if (data_->expand) data_->whole[0] = data_->expand(data_->stored[0]);
  });
  return data_->whole;
}

std::span<const Tensor> Dataset::inputs() const {
  return std::span(tensors()).first(tensors().size() - data_->roles.after_inputs());
}

std::span<const Tensor> Dataset::targets() const {
  return std::span(data_->ragged ? tensors() : data_->stored)
      .last(data_->roles.after_inputs())
      .first(data_->roles.targets);
}

const Tensor* Dataset::weights() const {
  return data_->roles.weighted ? &(data_->ragged ? tensors() : data_->stored).back() : nullptr;
}

std::vector<Tensor> pad_sequences(std::span<const Tensor> sequences, std::optional<Index> steps) {
  const Index longest = check_sequences(sequences);
  require(longest <= steps.value_or(longest), "a sequence of ", longest, " steps does not fit into ",
          steps.value_or(0));
  return with_padding(sequences, all_up_to(std::ssize(sequences)), steps.value_or(longest), 0);
}

Index detail_::count_samples(std::span<const Tensor> tensors, const char* advice) {
  require(!tensors.empty(), "at least one tensor is needed");
  for (const Tensor& tensor : tensors) {
    require(tensor.rank() > 0, "the tensors need a first axis that counts the samples, and one is ", tensor.type(),
            advice);
    require(tensor.shape()[0] == tensors[0].shape()[0], "the tensors must have equally many samples, but they are ",
            tensors[0].type(), " and ", tensor.type(), advice);
  }
  return tensors[0].shape()[0];
}

Types detail_::tensor_types(std::span<const Tensor> tensors) {
  Types types(tensors.size());
  std::ranges::transform(tensors, types.begin(), &Tensor::type);
  return types;
}

std::pair<std::vector<Index>, std::vector<Index>> split_rows(Index samples, double held_out, std::uint64_t seed) {
  require(0 < held_out && held_out < 1, "the share to hold out must be between 0 and 1, not ", held_out);
  require(samples >= 2, "cannot split ", samples, " samples");
  const std::vector<Index> order = make_batches(samples, samples, {.seed = seed})[0];
  const auto middle =
      order.end() - std::clamp<Index>(std::llround(held_out * static_cast<double>(samples)), 1, samples - 1);
  return {{order.begin(), middle}, {middle, order.end()}};
}

std::pair<Dataset, Dataset> Dataset::split(double held_out, std::uint64_t seed) const {
  const auto [kept, held] = split_rows(size(), held_out, seed);
  if (!data_->ragged) return {select(kept), select(held)};
  return {Dataset(std::make_shared<const Data>(Ragged(*data_->ragged, kept))),
          Dataset(std::make_shared<const Data>(Ragged(*data_->ragged, held)))};
}

Dataset Dataset::select(std::span<const Index> samples) const {
  if (data_->ragged) return detail_::dataset_of(data_->roles, data_->ragged->padded(samples));
  std::vector<Tensor> selected;
  selected.reserve(data_->stored.size());
  for (const Tensor& tensor : data_->stored) selected.push_back(select_rows(tensor, samples));
  return detail_::dataset_of(data_->roles, std::move(selected), data_->expand);
}

// The batches keep their sizes, so a batch at the end of a bucket is filled up from the next.
std::vector<std::vector<Index>> Dataset::batches(Index batch_size, const BatchOptions& options) const {
  std::vector<std::vector<Index>> all = make_batches(size(), batch_size, options);
  if (!data_->ragged) return all;
  std::vector<Index> order = make_batches(size(), size(), options)[0];
  std::ranges::stable_sort(order, {}, [&](Index sample) { return data_->ragged->steps[sample]; });
  auto next = order.begin();
  for (std::vector<Index>& batch : all) std::ranges::generate(batch, [&] { return *next++; });
  if (options.seed) shuffle(all, Stream(*options.seed).fork("batches"));
  return all;
}

Tensor select_rows(const Tensor& tensor, std::span<const Index> rows) {
  require(tensor.rank() > 0, "cannot select rows of ", tensor.type());
  Type type = tensor.type();
  type.shape[0] = 1;
  const Index row_bytes = type.bytes();
  type.shape[0] = std::ssize(rows);
  Tensor selected(type);
  std::byte* next = selected.data();
  for (const Index row : rows) {
    require(0 <= row && row < tensor.shape()[0], "row ", row, " is outside ", tensor.type());
    __builtin_prefetch(tensor.data() + row * row_bytes);  // shuffled rows come from memory, and so they come together
  }
  const auto copy_rows = [&](auto bytes) {
    for (const Index row : rows) next = std::copy_n(tensor.data() + row * bytes, +bytes, next);
  };
  if (row_bytes == 4) {  // a target or a label, for which a call would take longer than the copy
    copy_rows(std::integral_constant<Index, 4>());
  } else if (row_bytes == 8) {
    copy_rows(std::integral_constant<Index, 8>());
  } else {
    copy_rows(row_bytes);
  }
  return selected;
}

Index detail_::count_batches(Index samples, Index batch_size, bool join_single) {
  require(batch_size > 0, "the batch size must be at least 1, not ", batch_size);
  require(samples > 0, "there are no samples");
  const bool joins_last = join_single && samples > 1 && samples % batch_size == 1;
  return (samples - 1) / batch_size + (joins_last ? 0 : 1);
}

std::vector<std::vector<Index>> make_batches(Index samples, Index batch_size, const BatchOptions& options) {
  std::vector<std::vector<Index>> batches(detail_::count_batches(samples, batch_size, options.join_single));
  std::vector<Index> order = all_up_to(samples);
  if (options.seed) shuffle(order, Stream(*options.seed));
  for (auto next = order.begin(); std::vector<Index> & batch : batches) {
    batch.assign(next, &batch == &batches.back() ? order.end() : next + batch_size);
    next += std::ssize(batch);
  }
  return batches;
}

}  // namespace cotan
