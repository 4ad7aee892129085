#include <atomic>
#include <cotan/engine/counter.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/engine/run/executable.hpp>
#include <cotan/layers/summary.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/divisors.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/detail/progress.hpp>
#include <cotan/train/detail/resume.hpp>
#include <cotan/train/predictor.hpp>
#include <cotan/train/trainer.hpp>
#include <iostream>
#include <numeric>

namespace cotan {
namespace {

void check(const FitOptions& options, Index steps) {
  require(options.epochs > 0, "there must be at least one epoch, not ", options.epochs);
  require(options.epochs < std::numeric_limits<Index>::max() / steps, options.epochs, " epochs are too many");
  require(!options.patience || options.validation, "early stopping needs validation data");
  require(options.patience.value_or(1) > 0, "the patience must be at least one epoch");
  require(!options.validation || options.validation->size() > 0, "the validation data has no samples");
}

std::optional<StreamState> stream_for(const TrainerOptions& options) {
  return options.stream ? std::optional(StreamState(options.longest_stream)) : std::nullopt;
}

void require_full_batches(Index samples, Index batch) {
  require(samples <= batch || samples % batch == 0, "the batches of a stream must be of one size, but ", samples,
          " samples do not fall into batches of ", batch);
}

/// The accuracy of the labels that the graph's loss does not ignore.
Var accuracy_for_loss(const Var& scores, const Var& labels, Id first_of_loss) {
  for (Id id = first_of_loss; id < labels.graph().node_count(); ++id) {
    if (const auto* ignored = op_cast<detail::IsIgnored>(labels.graph().node(id).op))
      return accuracy(scores, labels, 1, ignored->label);
  }
  return accuracy(scores, labels);
}

Device within_share(Device device, const Team& team) {
  device.threads = std::min(device.threads, team.cores());
  return device;
}

/// A process's term of the mean over the whole batch, from the mean over its own samples. It must be weighted before it
/// is differentiated, because synchronized batch norm mixes the gradients of all processes.
Var term_of(const Var& mean) {
  const std::optional<Shard>& shard = mean.graph().options().shard;
  if (!shard) return mean;
  const double share = static_cast<double>(shard->count) / static_cast<double>(shard->total);
  return where(mean.graph().constant(share > 0 ? 1 : 0, DType::boolean), mean * share, 0);  // the mean of none is NaN
}

/// Says why a fit that ran to its end has done less than it seems to have.
void warn_if_idle(const detail::Run& run, const Optimizer& optimizer, const FitOptions& options) {
  const auto warn = [](const auto&... parts) { std::cerr << message("warning: ", parts..., '\n'); };
  const Parameters own = optimizer.state({});
  const auto waiting = std::ranges::find(own, "accumulated", &Parameter::name);  // steps since the weights moved
  if (run.taken == 0) {
    warn(options.checkpoint.string(), ": its run has already ended after ", run.history.epochs(),
         " epochs, so this fit took no step. For a new run, use another checkpoint; to go on, raise the ",
         run.history.epochs() < options.epochs ? "patience" : "epochs");
  } else if (waiting != own.end() && waiting->value().item() >= static_cast<double>(run.taken)) {
    warn("no weight moved: the fit took ", run.taken, " steps, and the optimizer is set to accumulate more");
  } else if (!run.had_rate) {
    warn("no weight moved: the rate was 0 at each of the fit's ", run.taken, " steps");
  }
  if (options.patience && !run.history.best)
    warn("the validation loss was never finite, so there is no best epoch, and the model has the last one's weights");
}

}  // namespace

/// Takes a schedule's factor off an optimizer, however the fit ends.
class detail::ScheduleScope {
 public:
  explicit ScheduleScope(Optimizer optimizer) : optimizer_(std::move(optimizer)) {}
  ScheduleScope(const ScheduleScope&) = delete;
  ScheduleScope& operator=(const ScheduleScope&) = delete;
  ~ScheduleScope() { set(1); }  // NOLINT(bugprone-exception-escape): 1 is valid

  void set(double factor) const { optimizer_.set_rate_factor(factor); }

 private:
  Optimizer optimizer_;
};

struct Trainer::Data {
  Data(Layer given_model, Loss loss, Optimizer given_optimizer, const TrainerOptions& options)
      : model(std::move(given_model)),
        optimizer(std::move(given_optimizer)),
        team(options.team),
        seed(team.broadcast(Tensor({}, {options.seed})).to_vector<Index>()[0]),
        metrics{{"loss", std::move(loss)}},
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
                          .kept_programs = kept}) {
    for (const Metric& metric : options.metrics) {
      require(std::ranges::count(metrics, metric.name, &Metric::name) == 0, "two metrics are named '", metric.name,
              "'");
      metrics.push_back(metric);
    }
  }

  /// From a batch's inputs and target, the loss and, in inference, the other metrics, as f64.
  Vars measure(const Vars& batch) {
    if (batch[0].graph().phase() == Phase::inference) divisors.start(batch[0].size(0));
    const Vars outputs = model.call(Vars(batch.begin(), batch.end() - 1));
    const Var& target = batch.back();
    const Graph& graph = target.graph();
    graph.require(outputs.size() == 1, "a trainer's model must have one output, not ", outputs.size());
    const Shape& shape = outputs[0].shape();
    const bool has_labels = target.dtype() == DType::i64 && !shape.empty() && shape.back() > 1 &&
                            target.shape() == shape.slice(0, shape.size() - 1);
    const Id first_of_loss = graph.node_count();
    Vars values;
    for (const Metric& metric : std::span(metrics).first(graph.phase() == Phase::train ? 1 : metrics.size())) {
      values.push_back(term_of(cast(metric.mean(outputs[0], target), DType::f64)));
      graph.require(values.back().size() == 1, "the ", metric.name, " must be a single number, not ",
                    values.back().shape());
    }
    if (has_labels && graph.phase() == Phase::inference && std::ranges::count(metrics, "accuracy", &Metric::name) == 0)
      values.push_back(term_of(accuracy_for_loss(outputs[0], target, first_of_loss)));
    return values;
  }

  /// Finds or compiles one of the programs for this rank's part of a batch, and gives it that part.
  detail::Programs::Entry& load(detail::Programs& programs, const Dataset& batch, Line line) {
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

  const detail::Programs::Entry& run(detail::Programs& programs, const Dataset& batch, Line line) {
    detail::Programs::Entry& entry = load(programs, batch, line);
    programs.fprop(entry);
    return entry;
  }

  /// Tells the weighted means of the evaluation what a sample of `data` weighs on average.
  void weigh(const Dataset& data, const std::vector<std::vector<Index>>& batches, Line line) {
    load(evaluating, data.select(batches.at(0)), line);  // building it shows whether there are any
    std::vector<double> totals(divisors.weights().size());
    if (totals.empty()) return;
    for (const std::vector<Index>& samples : batches) {
      const detail::Programs::Entry& ran = run(weighing, data.select(samples), line);
      for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += total(ran, i);
    }
    for (std::size_t i = 0; i < totals.size(); ++i) divisors.set_mean(i, totals[i] / static_cast<double>(data.size()));
  }

  /// A program's output number `i`, summed over the ranks.
  double total(const detail::Programs::Entry& ran, std::size_t i) const {
    return team.ranks() == 1 ? ran.program.borrow<double>(ran.outputs[i])[0]
                             : team.all_sum(ran.program.value(ran.outputs[i])).item();
  }

  /// Whether any rank was told to stop.
  bool stopped() const {
    return team.ranks() == 1 ? stopping.load() : team.all_sum(Tensor({}, {stopping ? 1 : 0})).item() > 0;
  }

  void save(const detail::Run& run, const std::filesystem::path& path) const {
    if (path.empty() || team.rank() > 0 || (run.steps == 0 && run.history.epochs() == 0)) return;
    TensorFile checkpoint = make_checkpoint(model, {optimizer});
    run.save(checkpoint);
    write_safetensors(path, checkpoint);
  }

  bool shows(const FitOptions& options) const { return options.progress && team.rank() == 0; }

  void resume(detail::Run& run, const Dataset& data, const FitOptions& options, Line line) const {
    if (!detail::resume(run, model, optimizer, data, options, line) || !shows(options)) return;
    std::cerr << options.checkpoint.string() << ": resuming with " << run.history.epochs() << " of " << options.epochs
              << " epochs done, and with its rate of " << optimizer.rate() << '\n';
  }

  /// A stream keeps the order of its samples, whatever their lengths.
  std::vector<std::vector<Index>> batches_of(const Dataset& data, Index size, const BatchOptions& options) const {
    return training_stream ? make_batches(data.size(), size, options) : data.batches(size, options);
  }

  /// The rest of the run's current epoch. Returns whether it came to the end.
  bool run_epoch(Trainer& trainer, detail::Run& run, const Dataset& data, const FitOptions& options,
                 const detail::ScheduleScope& factor, Line line) {
    const Index epoch = run.history.epochs();
    const Stream stream = Stream(seed).fork("feed").fork(run.earlier_epochs + epoch);
    const auto batches = batches_of(
        data, options.batch, {.seed = options.shuffle ? std::optional(stream.fork("order").bits(0)) : std::nullopt});
    if (training_stream && run.steps == 0) training_stream->reset();
    const Index steps = std::ssize(batches);
    detail::Progress progress(message("epoch ", epoch + 1, "/", options.epochs), steps, run.steps, shows(options));
    double last_factor = 1;
    while (run.steps < steps) {
      if (stopped()) return false;
      const Index number = epoch * steps + run.steps;
      if (options.schedule) factor.set(last_factor = options.schedule(number, options.epochs * steps));
      const Dataset batch = data.select(batches[run.steps]);
      const double loss = trainer.step(options.augment ? options.augment(batch, stream.bits(run.steps)) : batch, line);
      run.loss_sum += loss * static_cast<double>(batch.size());
      run.samples += batch.size();
      ++run.taken;
      run.had_rate = run.had_rate || optimizer.rate() * last_factor > 0;
      epochs_done = run.earlier_epochs + epoch + 1;
      progress.update(++run.steps, batch.size(), run.loss_sum / static_cast<double>(run.samples));
      if (options.after_step) options.after_step(number, loss);
    }
    const Metrics validation =
        options.validation ? trainer.evaluate(*options.validation, options.batch, line) : Metrics();
    progress.report_validation(validation.all);
    const bool improved = run.end_epoch(optimizer.rate() * last_factor, validation.all);
    if (improved && (options.patience || !options.checkpoint.empty())) run.best = weights_of(model);
    return true;
  }

  Layer model;
  Optimizer optimizer;
  Team team;
  std::uint64_t seed;
  std::vector<Metric> metrics;
  CompileOptions compiling;
  Index kept;
  std::optional<StreamState> training_stream, evaluation_stream;
  Predictor predictor;
  detail::Programs training{
      Phase::train,
      {.seed = seed, .stream = training_stream},
      [this](const Vars& batch) { return measure(batch); },
      [this](const Vars& loss) { return optimizer.minimize(loss, model.parameters(), compiling); },
      kept};
  detail::Divisors divisors;
  GraphOptions inference{.seed = seed, .divisor = std::ref(divisors), .stream = evaluation_stream};
  detail::Programs evaluating{Phase::inference, inference, [this](const Vars& batch) { return measure(batch); },
                              [this](const Vars& values) { return compile(values, compiling); }, kept};
  detail::Programs weighing{Phase::inference, inference,
                            [this](const Vars& batch) {
                              measure(batch);
                              return divisors.weights();
                            },
                            [this](const Vars& weights) {
                              return compile(weights,
                                             {.device = compiling.device, .commit = false, .arena = compiling.arena});
                            },
                            kept};
  Index epochs_done = 0;
  bool shared = false;  // whether the ranks have been given the same model
  std::atomic<bool> stopping = false;
};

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

History Trainer::fit(const Dataset& data, const FitOptions& options, Line line) {
  Data& own = *data_;
  own.stopping = false;
  check(options, std::ssize(make_batches(data.size(), options.batch)));
  if (own.training_stream) {
    require(!options.shuffle, "a stream's batches must stay in order: set .shuffle = false");
    require(options.checkpoint.empty() || own.team.ranks() == 1,
            "a checkpoint cannot hold the streams of several ranks");
    require_full_batches(data.size(), options.batch);
    require_full_batches(options.validation ? options.validation->size() : 0, options.batch);
  }
  detail::Run run{{data.size(), options.batch, own.seed, options.shuffle}, own.epochs_done};
  run.stream = own.training_stream;
  own.team.require_same(
      message(data.size(), " ", options.batch, " ", options.epochs, options.shuffle, options.validation.has_value()),
      "data or options");
  own.resume(run, data, options, line);
  own.team.require_same(message(run.history.epochs(), " ", run.steps), "checkpoints: all must see the same file");
  const detail::ScheduleScope factor(own.optimizer);

  const bool kept_last = std::exchange(run.keeps_last, !options.patience);
  if (run.finished(options) && kept_last != run.keeps_last && !run.best.tensors.empty())
    own.save(run, options.checkpoint);  // so that load_weights gives what this fit does
  while (!run.finished(options) && !own.stopped()) {
    if (own.run_epoch(*this, run, data, options, factor, line) && options.after_epoch) options.after_epoch(run.history);
    own.save(run, options.checkpoint);
  }
  own.epochs_done = std::max(own.epochs_done, run.earlier_epochs + run.history.epochs());
  if (run.finished(options) && own.team.rank() == 0) warn_if_idle(run, own.optimizer, options);
  if (options.patience && !run.best.tensors.empty()) load_weights(own.model, run.best);
  return run.history;
}

Metrics Trainer::evaluate(const Dataset& data, Index batch, Line line) {
  Metrics result{.accuracy = std::nan("")};
  const auto batches = data_->batches_of(data, batch, {.join_single = false});
  if (data_->evaluation_stream) {
    require_full_batches(data.size(), batch);
    data_->evaluation_stream->reset();
  }
  data_->weigh(data, batches, line);
  for (const std::vector<Index>& samples : batches) {
    const detail::Programs::Entry& ran = data_->run(data_->evaluating, data.select(samples), line);
    for (std::size_t i = 0; i < ran.outputs.size(); ++i) {
      if (result.all.size() == i)
        result.all.emplace_back(i < data_->metrics.size() ? data_->metrics[i].name : "accuracy", 0);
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
