#include <cmath>
#include <cotan/engine/counter.hpp>
#include <cotan/train/detail/ragged.hpp>
#include <numeric>

namespace cotan {
namespace {

/// Puts the targets and the weights after the inputs.
template <class Column>
detail::Roles append(std::vector<Column>& inputs, std::vector<Column> targets, std::optional<Tensor> weights) {
  require(!inputs.empty() && !targets.empty(), "a dataset needs at least one input and one target");
  const detail::Roles roles{targets.size(), weights.has_value()};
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

}  // namespace

Dataset::Dataset(Tensor input, Tensor target) : Dataset(Tensors(std::move(input)), Tensors(std::move(target))) {}

Dataset::Dataset(std::vector<Tensor> inputs, Tensor target)
    : Dataset(std::move(inputs), std::move(target), std::nullopt) {}

Dataset::Dataset(Tensors inputs, Tensors targets, std::optional<Tensor> weights)
    : roles_(append<Tensor>(inputs, std::move(targets), std::move(weights))),
      tensors_(std::make_shared<const std::vector<Tensor>>(std::move(inputs))) {
  detail::count_samples(*tensors_, ". For one tensor a sample, use Dataset::of_sequences");
}

struct Dataset::Expansion {
  Expand expand;
  std::once_flag once;
  std::vector<Tensor> tensors;
};

Dataset::Dataset(detail::Roles roles, std::vector<Tensor> all, const Expand& expand)
    : roles_(roles), tensors_(std::make_shared<const std::vector<Tensor>>(std::move(all))) {
  if (expand) (expansion_ = std::make_shared<Expansion>())->expand = expand;
}

Dataset::Dataset(const std::shared_ptr<const Ragged>& ragged) : roles_(ragged->roles), ragged_(ragged) {}

Dataset Dataset::of_sequences(std::vector<Samples> inputs, std::vector<Samples> targets,
                              std::optional<Tensor> weights) {
  const detail::Roles roles = append(inputs, std::move(targets), std::move(weights));
  return Dataset(std::make_shared<const Ragged>(std::move(inputs), roles));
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

Index Dataset::size() const { return ragged_ ? ragged_->size() : stored()[0].size(0); }

const std::vector<Tensor>& Dataset::stored() const { return ragged_ ? ragged_->whole() : *tensors_; }

const std::vector<Tensor>& Dataset::tensors() const {
  if (!expansion_) return stored();
  std::call_once(expansion_->once, [this] { (expansion_->tensors = stored())[0] = expansion_->expand(stored()[0]); });
  return expansion_->tensors;
}

Index detail::count_samples(std::span<const Tensor> tensors, const char* advice) {
  require(!tensors.empty(), "at least one tensor is needed");
  for (const Tensor& tensor : tensors) {
    require(tensor.rank() > 0, "the tensors need a first axis that counts the samples, and one is ", tensor.type(),
            advice);
    require(tensor.shape()[0] == tensors[0].shape()[0], "the tensors must have equally many samples, but they are ",
            tensors[0].type(), " and ", tensor.type(), advice);
  }
  return tensors[0].shape()[0];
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
  if (!ragged_) return {select(kept), select(held)};
  return {Dataset(std::make_shared<const Ragged>(*ragged_, kept)),
          Dataset(std::make_shared<const Ragged>(*ragged_, held))};
}

Dataset Dataset::select(std::span<const Index> samples) const {
  std::vector<Tensor> selected;
  if (ragged_) {
    selected = ragged_->padded(samples);
  } else {
    for (const Tensor& tensor : stored()) selected.push_back(select_rows(tensor, samples));
  }
  return {roles_, std::move(selected), expansion_ ? expansion_->expand : Expand()};
}

// The batches keep their sizes, so a batch at the end of a bucket is filled up from the next.
std::vector<std::vector<Index>> Dataset::batches(Index batch_size, const BatchOptions& options) const {
  std::vector<std::vector<Index>> all = make_batches(size(), batch_size, options);
  if (!ragged_) return all;
  std::vector<Index> order = make_batches(size(), size(), options)[0];
  std::ranges::stable_sort(order, {}, [&](Index sample) { return ragged_->steps[sample]; });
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
    next = std::copy_n(tensor.data() + row * row_bytes, row_bytes, next);
  }
  return selected;
}

std::vector<std::vector<Index>> make_batches(Index samples, Index batch_size, const BatchOptions& options) {
  require(batch_size > 0, "the batch size must be at least 1, not ", batch_size);
  require(samples > 0, "there are no samples");
  std::vector<Index> order(samples);
  std::iota(order.begin(), order.end(), 0);
  if (options.seed) shuffle(order, Stream(*options.seed));
  std::vector<std::vector<Index>> batches;
  for (auto next = order.begin(); next != order.end();) {
    const Index left = order.end() - next;
    const Index count =
        options.join_single && left - 1 == batch_size && batch_size > 1 ? left : std::min(left, batch_size);
    batches.emplace_back(next, next + count);
    next += count;
  }
  return batches;
}

}  // namespace cotan
