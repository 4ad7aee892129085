#include <bit>
#include <cotan/train/detail/ragged.hpp>
#include <numeric>

namespace cotan {
namespace {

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
  return column.whole ? detail::count_samples({&*column.whole, 1}) : std::ssize(column.sequences);
}

}  // namespace

std::vector<Tensor> pad_sequences(std::span<const Tensor> sequences, std::optional<Index> steps) {
  const Index longest = check_sequences(sequences);
  require(longest <= steps.value_or(longest), "a sequence of ", longest, " steps does not fit into ",
          steps.value_or(0));
  return with_padding(sequences, all_up_to(std::ssize(sequences)), steps.value_or(longest), 0);
}

Dataset::Ragged::Ragged(std::vector<Samples> given, detail::Roles given_roles)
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

  // A target with a value for each step must be as long as what the model makes it from.
  const std::span inputs = std::span(columns).first(columns.size() - roles.after_inputs());
  if (std::ranges::all_of(inputs, [](const Samples& input) { return input.whole.has_value(); })) return;
  for (const Samples& target : std::span(columns).last(roles.after_inputs())) {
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

Dataset::Ragged::Ragged(const Ragged& other, std::span<const Index> samples) : roles(other.roles) {
  for (const Samples& column : other.columns) {
    std::vector<Tensor> sequences;
    for (const Index sample : samples.first(column.whole ? 0 : samples.size()))
      sequences.push_back(column.sequences[sample]);
    columns.push_back(column.whole ? Samples(select_rows(*column.whole, samples)) : Samples(std::move(sequences)));
  }
  for (const Index sample : samples) steps.push_back(other.steps[sample]);
}

std::vector<Tensor> Dataset::Ragged::padded(std::span<const Index> samples) const {
  Index most = 0;
  for (const Index sample : samples) {
    require(0 <= sample && sample < size(), "there is no sample ", sample, " among ", size());
    most = std::max(most, steps[sample]);
  }
  std::vector<Tensor> batch;
  for (const Samples& column : columns) {
    if (column.whole) {
      batch.push_back(select_rows(*column.whole, samples));
      continue;
    }
    const bool is_target = &column >= &columns[columns.size() - roles.after_inputs()];
    const bool holds_labels = is_target && column.sequences[0].dtype() == DType::i64;
    std::vector<Tensor> both = with_padding(column.sequences, samples, most, holds_labels ? padding_label : 0);
    std::move(both.begin(), both.end() - (is_target ? 1 : 0), std::back_inserter(batch));
  }
  return batch;
}

const std::vector<Tensor>& Dataset::Ragged::whole() const {
  std::call_once(once_, [this] { whole_ = padded(all_up_to(size())); });
  return whole_;
}

}  // namespace cotan
