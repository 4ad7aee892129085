#include <cmath>
#include <cotan/engine/detail/access.hpp>
#include <cotan/layers/summary.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/train/detail/reader.hpp>
#include <cotan/train/detail/trainer.hpp>
#include <numeric>

namespace cotan::detail_ {
namespace {

std::optional<StreamState> stream_for(const TrainerOptions& options) {
  return options.stream ? std::optional(StreamState(options.longest_stream, options.stream_axis)) : std::nullopt;
}

Device within_share(Device device, const Team& team) {
  device.threads = std::min(device.threads, team.cores());
  return device;
}

}  // namespace

TrainerData::TrainerData(Layer given_model, Loss loss, Optimizer given_optimizer, const TrainerOptions& options)
    : model(std::move(given_model)),
      optimizer(std::move(given_optimizer)),
      team(options.team),
      average(options.average),
      seed(team.broadcast(Tensor({}, {options.seed})).to_vector<Index>()[0]),
      objective(model, std::move(loss), options.metrics),
      compiling(sharing_an_arena({.unreached = options.unreached,
                                  .device = within_share(options.device, team),
                                  .debug = options.debug,
                                  .max_arena_bytes = options.max_arena_bytes})),
      kept(options.kept_programs),
      training_stream(stream_for(options)),
      evaluation_stream(stream_for(options)),
      predictor(model, {.seed = seed,
                        .device = compiling.device,
                        .max_arena_bytes = options.max_arena_bytes,
                        .kept_programs = kept}) {}

Programs::Entry& TrainerData::load(Programs& programs, const Dataset& batch, Line line) {
  objective.roles = roles_of(batch);
  programs.expect(objective.roles);
  if (team.ranks() == 1) return programs.load(batch.tensors(), line);
  const Shard shard = team.shard(batch.size());
  std::vector<Index> rows(shard.count);
  std::iota(rows.begin(), rows.end(), shard.first);
  std::vector<Tensor> part;  // cut after the padding, so that sequences have as many steps on each rank
  for (const Tensor& whole : batch.tensors()) part.push_back(select_rows(whole, rows));
  if (!ranks_are_equal) {
    require_same(team, summary(model, tensor_types(batch.inputs()), line), "models or inputs");
    programs.find(part, line, &Tensor::type, shard);  // which gives the model its shapes
    team.broadcast(model.everything());
    if (average) team.broadcast(average->everything());
    ranks_are_equal = true;
  }
  return programs.load(part, line, shard);
}

double TrainerData::step(const Dataset& batch, Line line) {
  const auto lock = alone();
  catch_up();
  Programs::Entry& entry = load(training, batch, line);
  training.fprop(entry);
  const double loss = team.ranks() == 1 ? entry.program.borrow<double>(entry.outputs[0])[0]
                                        : team.all_sum(entry.program.value(entry.outputs[0])).item();
  if (average) average->update();
  return loss;
}

Vars TrainerData::training_loss(const Vars& batch) {
  Vars loss{objective.loss(batch)};
  const Graph& graph = loss[0].graph();
  if (may_queue)
    graph.update(queued_loss_sum, graph.parameter(queued_loss_sum) + loss[0] * static_cast<double>(batch[0].size(0)));
  return loss;
}

bool TrainerData::queue_step(const Dataset& batch, double& loss_sum, Line line) {
  if (!may_queue) return false;
  const auto lock = alone();
  if (!training.latest_takes(batch)) return false;
  if (awaited_loss_sum == nullptr) set_number(queued_loss_sum, loss_sum);
  awaited_loss_sum = &loss_sum;
  training.fprop(load(training, batch, line));
  return true;
}

void TrainerData::catch_up() {
  if (!may_queue) return;
  const auto lock = alone();
  double* const loss_sum = std::exchange(awaited_loss_sum, nullptr);
  if (loss_sum == nullptr) return;
  *loss_sum = queued_loss_sum.value().item();
  training.latest().program.wait();
}

void TrainerData::for_each_batch(const BatchSource& source, const std::function<bool(const Dataset&)>& visit) {
  if (evaluation_stream) evaluation_stream->reset();
  Reader reader(source, 0, evaluation_seeds, 0);
  for (Index number = 0; number < source.batches; ++number) {
    const Dataset batch = reader.next();
    const std::lock_guard lock(running);
    if (!visit(batch)) return;
  }
}

std::function<double(const Metric&)> TrainerData::on_all_outputs(const BatchSource& source, Index samples,
                                                                 SameWeights& same, Line line) {
  constexpr Index most_bytes = Index{1} << 30;
  std::vector<Tensor> all;
  Roles roles;
  std::vector<PaddedOutput> padded;
  Index done = 0;
  for_each_batch(source, [&](const Dataset& batch) {
    objective.roles = roles = roles_of(batch);
    collecting.expect(roles);
    Programs::Entry& entry = collecting.load(batch.inputs(), line);
    same.before(entry.program);
    collecting.fprop(entry);
    same.after();
    padded = padded_among(entry.outputs);
    std::vector<Tensor> parts;
    for (const Var& output : entry.outputs) parts.push_back(entry.program.value(output));
    std::ranges::copy(std::span(batch.tensors()).last(roles.after_inputs()), std::back_inserter(parts));
    Index bytes = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (i < all.size() && (!padded.empty() || roles.padded_targets.any())) pad_alike(all[i], parts[i]);
      Type whole = parts[i].type();
      if (whole.rank() == 0 || whole.shape[0] != batch.size() || done + batch.size() > samples) return false;
      whole.shape[0] = samples;
      bytes += whole.bytes();
      if (bytes > most_bytes) return false;
      if (i == all.size()) all.emplace_back(whole);
      if (all[i].type() != whole) return false;
      std::copy_n(parts[i].data(), parts[i].type().bytes(), all[i].data() + whole.bytes() / samples * done);
    }
    done += batch.size();
    return true;
  });
  if (done < samples) return {};
  const Dataset outputs = dataset_of({roles.targets_with_lengths(), roles.weighted}, std::move(all));
  return [=, this](const Metric& metric) {
    return objective.value_for(masked_metric(metric, padded, roles), outputs, compiling, line);
  };
}

Metrics TrainerData::evaluate(const BatchSource& source, Line line, bool averages_sums) {
  validate(source);
  const std::lock_guard own_turn(turn);
  MetricAccumulator metrics(team);
  SameWeights same;
  std::optional<Roles> roles;
  do {
    for_each_batch(source, [&](const Dataset& batch) {
      if (!roles) roles = roles_of(batch);
      require(roles == roles_of(batch),
              "the batches of an evaluation must have equally many targets, and all have weights or none");
      Programs::Entry& entry = load(evaluating, batch, line);
      metrics.prepare(entry.outputs);
      same.before(entry.program);
      evaluating.fprop(entry);
      same.after();
      metrics.add(entry.program, entry.outputs, batch.size());
      return true;
    });
  } while (metrics.end_pass());

  const bool by_batches = averages_sums && objective.is_summed();
  const bool has_parts = source.batches > 1 || team.ranks() > 1;
  std::vector<bool> at_once(metrics.size());
  for (std::size_t i = 0; has_parts && !by_batches && i < objective.metrics.size(); ++i)
    at_once[i] = !metrics.has_totals(i) && on_any_rank(team, objective.needs_all_outputs(i));
  const std::function<double(const Metric&)> of_all =
      std::ranges::count(at_once, true) > 0 ? on_all_outputs(source, metrics.samples(), same, line) : nullptr;

  const std::lock_guard lock(running);
  const auto value_of = [&](std::size_t i) {
    if (of_all && at_once[i]) return of_all(objective.metrics[i]);
    return by_batches ? metrics.mean_of_batches(i) : metrics.of_whole(i);
  };
  Metrics result{.accuracy = std::nan("")};
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    const auto& [name, value] = result.all.emplace_back(objective.name_of(i), value_of(i));
    if (name == "accuracy") result.accuracy = value;
  }
  result.loss = result["loss"];
  return result;
}

BatchSource TrainerData::source_of(const Dataset& data, Index size, bool shuffle, bool join_single) const {
  const Index count = count_batches(data.size(), size, join_single);
  const bool streams = training_stream.has_value();
  require(!streams || !shuffle, "a stream's batches must stay in order: set .shuffle = false");
  require(!streams || data.size() <= size || data.size() % size == 0,
          "the batches of a stream must be of one size, but ", data.size(), " samples do not fall into batches of ",
          size);
  auto make = [=, made_for = BatchOptions(),
               batches = std::vector<std::vector<Index>>()](const BatchRequest& request) mutable {
    const BatchOptions options{shuffle ? std::optional(request.epoch_seed) : std::nullopt, join_single};
    if (batches.empty() || made_for.seed != options.seed)
      batches = streams ? make_batches(data.size(), size, options) : data.batches(size, options);
    made_for = options;
    return data.select(batches[request.number]);
  };
  return {count, std::move(make), /*read_ahead=*/0};
}

Cut TrainerData::cut_for_evaluation(const Dataset& data, Index batch, Line line) {
  if (evaluation_stream || batch < 1 || data.size() <= batch) return {batch};
  std::vector<Index> rows(std::max<Index>(batch, 2));
  std::iota(rows.begin(), rows.end(), 0);
  const Dataset first = data.select(rows);
  const std::lock_guard lock(running);
  return cutter.cut(first.inputs(), data.size(), batch, line);
}

}  // namespace cotan::detail_

namespace cotan {

Trainer::Trainer(Layer model, Loss loss, Optimizer optimizer, const TrainerOptions& options)
    : data_(std::make_unique<detail_::TrainerData>(std::move(model), std::move(loss), std::move(optimizer), options)) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::stop() const { data_->stopping = true; }

const Program& Trainer::program() const { return data_->training.latest().program; }

double Trainer::step(const Dataset& batch, Line line) { return data_->step(batch, line); }

void Trainer::reset_stream() {
  require(data_->training_stream.has_value(), "only a trainer with the option stream has one to reset");
  const auto lock = data_->alone();
  data_->training_stream->reset();
}

Metrics Trainer::evaluate(const Dataset& data, Index batch, Line line) {
  const detail_::Cut cut = data_->cut_for_evaluation(data, batch, line);
  return cut.explaining([&] { return evaluate(data_->source_of(data, cut), line); });
}

Metrics Trainer::evaluate(const BatchSource& source, Line line) { return data_->evaluate(source, line); }

Tensor Trainer::predict(const Tensor& input, Line line) {
  const std::lock_guard lock(data_->running);
  return data_->predictor(input, line);
}

}  // namespace cotan
