#include <cmath>
#include <cotan/engine/run/executable.hpp>
#include <cotan/layers/summary.hpp>
#include <cotan/train/detail/trainer.hpp>
#include <numeric>

namespace cotan {
namespace {

std::optional<StreamState> stream_for(const TrainerOptions& options) {
  return options.stream ? std::optional(StreamState(options.longest_stream)) : std::nullopt;
}

Device within_share(Device device, const Team& team) {
  device.threads = std::min(device.threads, team.cores());
  return device;
}

}  // namespace

Trainer::Data::Data(Layer given_model, Loss loss, Optimizer given_optimizer, const TrainerOptions& options)
    : model(std::move(given_model)),
      optimizer(std::move(given_optimizer)),
      team(options.team),
      seed(team.broadcast(Tensor({}, {options.seed})).to_vector<Index>()[0]),
      objective(model, std::move(loss), options.metrics),
      compiling{.unreached = options.unreached,
                .device = within_share(options.device, team),
                .debug = options.debug,
                .max_arena_bytes = options.max_arena_bytes,
                .arena = std::make_shared<detail::Arena>()},
      kept(options.kept_programs),
      training_stream(stream_for(options)),
      evaluation_stream(stream_for(options)),
      predictor(model, {.seed = seed,
                        .device = compiling.device,
                        .max_arena_bytes = options.max_arena_bytes,
                        .kept_programs = kept}) {}

detail::Programs::Entry& Trainer::Data::load(detail::Programs& programs, const Dataset& batch, Line line) {
  programs.expect(objective.roles = {batch.targets().size(), batch.weights() != nullptr});
  if (team.ranks() == 1) return programs.load(batch.tensors(), line);
  const Shard shard = team.shard(batch.size());
  std::vector<Index> rows(shard.count);
  std::iota(rows.begin(), rows.end(), shard.first);
  const Dataset part = batch.select(rows);
  if (!shared) {
    Types inputs;
    for (const Tensor& input : batch.inputs()) inputs.push_back(input.type());
    team.require_same(summary(model, inputs, line), "models or inputs");
    programs.find(part.tensors(), line, &Tensor::type, shard);  // which gives the model its shapes
    team.broadcast(model.everything());
    shared = true;
  }
  return programs.load(part.tensors(), line, shard);
}

const detail::Programs::Entry& Trainer::Data::run(detail::Programs& programs, const Dataset& batch, Line line) {
  detail::Programs::Entry& entry = load(programs, batch, line);
  programs.fprop(entry);
  return entry;
}

void Trainer::Data::weigh(const Dataset& data, const std::vector<std::vector<Index>>& batches, Line line) {
  load(evaluating, data.select(batches.at(0)), line);  // building it shows whether there are any
  std::vector<double> totals(objective.divisors.weights().size());
  if (totals.empty()) return;
  for (const std::vector<Index>& samples : batches) {
    const detail::Programs::Entry& ran = run(weighing, data.select(samples), line);
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += total(ran, i);
  }
  for (std::size_t i = 0; i < totals.size(); ++i)
    objective.divisors.set_mean(i, totals[i] / static_cast<double>(data.size()));
}

double Trainer::Data::total(const detail::Programs::Entry& ran, std::size_t i) const {
  return team.ranks() == 1 ? ran.program.borrow<double>(ran.outputs[i])[0]
                           : team.all_sum(ran.program.value(ran.outputs[i])).item();
}

std::vector<std::vector<Index>> Trainer::Data::batches_of(const Dataset& data, Index size,
                                                          const BatchOptions& options) const {
  return training_stream ? make_batches(data.size(), size, options) : data.batches(size, options);
}

void Trainer::Data::require_full_batches(Index samples, Index batch) const {
  require(!training_stream || samples <= batch || samples % batch == 0,
          "the batches of a stream must be of one size, but ", samples, " samples do not fall into batches of ", batch);
}

Trainer::Trainer(Layer model, Loss loss, Optimizer optimizer, const TrainerOptions& options)
    : data_(std::make_unique<Data>(std::move(model), std::move(loss), std::move(optimizer), options)) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::stop() const { data_->stopping = true; }

const Program& Trainer::program() const { return data_->training.latest().program; }

double Trainer::step(const Dataset& batch, Line line) {
  return data_->total(data_->run(data_->training, batch, line), 0);
}

void Trainer::reset_stream() {
  require(data_->training_stream.has_value(), "only a trainer with the option stream has one to reset");
  data_->training_stream->reset();
}

Metrics Trainer::evaluate(const Dataset& data, Index batch, Line line) {
  Metrics result{.accuracy = std::nan("")};
  const auto batches = data_->batches_of(data, batch, {.join_single = false});
  data_->require_full_batches(data.size(), batch);
  if (data_->evaluation_stream) data_->evaluation_stream->reset();
  data_->weigh(data, batches, line);
  for (const std::vector<Index>& samples : batches) {
    const detail::Programs::Entry& ran = data_->run(data_->evaluating, data.select(samples), line);
    for (std::size_t i = 0; i < ran.outputs.size(); ++i) {
      if (result.all.size() == i) result.all.emplace_back(data_->objective.name_of(i), 0);
      result.all[i].second += static_cast<double>(samples.size()) * data_->total(ran, i);
    }
  }
  for (auto& [name, value] : result.all) {
    value /= static_cast<double>(data.size());
    if (name == "accuracy") result.accuracy = value;
  }
  result.loss = result["loss"];
  return result;
}

Tensor Trainer::predict(const Tensor& input, Line line) { return data_->predictor(input, line); }

}  // namespace cotan
