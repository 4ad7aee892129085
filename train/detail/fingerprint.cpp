#include <cmath>
#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/fingerprint.hpp>
#include <cotan/train/detail/optimizer.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

constexpr const char* settings_prefix = "run.setting.";
constexpr const char* data_prefix = "run.data.";
constexpr const char* seen_prefix = "run.passed.";
constexpr const char* start_prefix = "run.start.";
constexpr const char* captured_weights_prefix = "borrowed.";
constexpr const char* probe_prefix = "run.probe.";

/// So many batches of a source or of an augmentation are compared.
constexpr Index noted_batches = 8;

Sketches sketches_in(const TensorFile& checkpoint, const std::string& prefix) {
  Sketches found;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), tensor.to_vector());
  }
  return found;
}

Sketch sketch_of_value(const Tensor& value) { return sketch_of(value, 4); }

bool has_sketch(const Sketches& all, const std::string& name, const Sketch& sketch, double tolerance = 1e-5) {
  return all.contains(name) && agree(all.at(name), sketch, tolerance);
}

bool has_value_like(const TensorFile& checkpoint, const std::string& name, const Sketch& sketch) {
  return checkpoint.tensors.contains(name) && agree(sketch_of_value(checkpoint[name]), sketch);
}

/// Whether a source is proved to have changed: none of its first batches is the one that the run saw, and each is the
/// same whenever it is read. One that draws from a generator of its own may repeat by chance, hence the many reads.
bool are_other_batches(const Sketches& noted, const std::string& name, Index last_epoch,
                       const std::function<Dataset(Index, Index)>& read) {
  constexpr Index reads = 64;
  Index count = 0;
  while (noted.contains(message(name, count))) ++count;
  Sketches seen;
  for (Index i = 0; count > 0 && i < reads; ++i) {
    const std::string key = message(name, i % count);
    const Sketch now = sketch_of(read(0, i % count));
    if (agree(noted.at(key), now) || !agree(seen.emplace(key, now).first->second, now)) return false;
  }
  return count > 0 && !has_sketch(noted, name + "last", sketch_of(read(last_epoch, 0)));
}

bool is_built_in(const Schedule& schedule) {
  static const std::array<Schedule, 3> known{Schedule(), cosine_decay(), step_decay(1)};
  return std::ranges::any_of(known, [&](const Schedule& one) { return one.target_type() == schedule.target_type(); });
}

/// A schedule's sketch is the count of its steps, and a sum of their factors.
void add_factor(Sketch& schedule, double factor) { schedule.at(1) += factor * std::sqrt(++schedule.at(0)); }

/// Words for a changed value, from its name in a checkpoint.
std::string meaning_of(const std::string& name, const Sketch& before, const Sketch& now) {
  const auto after = [&](std::string_view prefix) {
    return name.starts_with(prefix) ? name.substr(prefix.size()) : "";
  };
  if (const std::string path = after("frozen."); !path.empty()) return message("whether '", path, "' is frozen");
  if (const std::string path = after("switch."); !path.empty()) return message("the switch '", path, "'");
  if (const std::string path = after("model."); !path.empty()) return message("the first value of '", path, "'");
  if (const std::string setting = after("optimizer.0."); !setting.empty())
    return message("the optimizer's ", setting, ", from ", before.at(0), " to ", now.at(0));
  return name == "run.average_share" ? "the average's decay" : "a value that a function has captured";
}

std::set<std::string> names_of_state(const Layer& model) {
  std::set<std::string> names;
  for (const Parameter& parameter : model.everything()) {
    if (parameter.role() == Role::state) names.insert("model." + parameter.name());
  }
  return names;
}

}  // namespace

Fingerprint::Fingerprint(TrainerData& trainer, FitData data, const FitOptions& options, Line line)
    : trainer_(trainer), data_(std::move(data)), options_(options), line_(line) {
  const bool validates = options.validation || options.validation_source;
  std::string validation = validates ? "a data set" : "none";
  if (options.validation_source) validation = message("a source of ", options.validation_source->batches, " batches");
  for (const Metric& metric : validates ? trainer.objective.metrics : std::vector<Metric>())
    validation += ", " + metric.name;
  const auto whether = [](bool has) { return has ? "one" : "none"; };
  settings_ = {{"optimizer", data_of(trainer.optimizer).description()},
               {"validation", validation},
               {"augmentation", whether(options.augment != nullptr)},
               {"stream", whether(trainer.training_stream.has_value())},
               {"average", whether(trainer.average.has_value())}};
  if (data_.data != nullptr) data_sketches_["training"] = sketch_of(*data_.data);
  if (options.validation) data_sketches_["validation"] = sketch_of(*options.validation);
  for (const Parameter& parameter : trainer.model.everything()) {
    if (!parameter.has_value()) shapeless_.insert("model." + parameter.name());
  }
}

Sketch Fingerprint::rounding() const {
  Sketch sketch = rounding_of(trainer_.compiling.device);
  sketch.push_back(trainer_.team.ranks());
  return sketch;
}

Sketches Fingerprint::values() const {
  Sketches all;
  const TensorFile model = make_checkpoint(trainer_.model, {});
  for (const auto& [name, tensor] : model.tensors) all[name] = sketch_of_value(tensor);
  for (const Parameter& setting : trainer_.optimizer.state({})) {
    if (setting.role() == Role::setting) all["optimizer.0." + setting.name()] = sketch_of_value(setting.value());
  }
  for (const Parameters* list : {&captured_state_, &captured_weights_}) {
    for (const Parameter& other : *list) {
      if (other.has_value()) all[other.name()] = sketch_of_value(other.value());
    }
  }
  return all;
}

Sketches Fingerprint::first_values() {
  const Graph graph(Phase::train, {.seed = trainer_.seed});
  const Graph::Transaction never_committed(graph);
  trainer_.objective.loss(trainer_.objective.inputs_for(graph, batch_from(batch_spec_), line_));
  std::unordered_set<const void*> own;
  for (const Parameter& parameter : trainer_.model.everything()) own.insert(parameter.identity());
  captured_state_ = captured_weights_ = {};
  for (Id id = 0; id < graph.node_count(); ++id) {
    const auto* read = op_cast<Read>(graph.node(id).op);
    if (read == nullptr || own.contains(read->parameter.identity())) continue;
    if (read->parameter.trainable() || read->parameter.frozen().on()) {
      captured_weights_.push_back(read->parameter.named(message(captured_weights_prefix, captured_weights_.size())));
    } else {
      captured_state_.push_back(read->parameter.named(message("run.captured.", captured_state_.size())));
    }
  }
  if (trainer_.average) captured_state_.push_back(trainer_.average->share().named("run.average_share"));
  return values();
}

std::string Fingerprint::probe() {
  probe_.emplace(trainer_.objective, trainer_.optimizer, trainer_.compiling, batch_from(batch_spec_),
                 options_.validation || options_.validation_source, line_);
  if (std::ranges::any_of(probe_results_, [&](const Sketches& results) { return probe_->differing(results).empty(); }))
    return {};
  probe_results_.push_back(probe_->results());
  return probe_->differing(probe_results_[0]);
}

void Fingerprint::begin(const Dataset& batch) {
  batch_spec_ = batch_spec_of(batch);
  start_ = first_values();
  start_["arithmetic"] = rounding();
  start_shapeless_ = std::ssize(shapeless_);
  epoch_counts_ = {options_.epochs};
}

void Fingerprint::note_step(Index step, const Dataset& batch, double factor) {
  if (trainer_.team.rank() > 0) return;
  if (step == 0) probe();  // not earlier, or a metric that calls an average would give it its first values too soon
  if (data_.data == nullptr || options_.augment) {
    if (step < std::min(noted_batches, data_.batches)) seen_[message("training.", step)] = sketch_of(batch);
    if (step % data_.batches == 0) seen_["training.last"] = sketch_of(batch);
  }
  // A schedule of the user's may read what callbacks write, so it counts only until one has run.
  const bool counts = step == 0 || is_built_in(options_.schedule) ||
                      (!options_.after_step && (!options_.after_epoch || step < data_.batches));
  Sketch& schedule = seen_.try_emplace("schedule", 2).first->second;
  if (counts && schedule.at(0) == static_cast<double>(step)) add_factor(schedule, factor);
  seen_["schedule.last"] = {factor, factor * factor};
}

void Fingerprint::note_validation(Index number, const Dataset& batch) {
  const std::string name = message("validation.", number);
  if (number < noted_batches && !seen_.contains(name)) seen_[name] = sketch_of(batch);
  if (number == 0) seen_["validation.last"] = sketch_of(batch);
}

void Fingerprint::note_failure() { trainer_.left_by_failure = values(); }

void Fingerprint::save(TensorFile& checkpoint) {
  if (probe_->stale()) probe();
  // A captured weight that the program changes during the run is the program's to restore, so it is not compared.
  for (const Parameter& weight : captured_weights_) {
    if (weight.has_value() && !has_sketch(start_, weight.name(), sketch_of_value(weight.value())))
      start_.erase(weight.name());
  }
  const auto store = [&](const std::string& prefix, const Sketches& sketches) {
    for (const auto& [name, sketch] : sketches)
      checkpoint.tensors[prefix + name] = Tensor({std::ssize(sketch)}, sketch);
  };
  store(data_prefix, data_sketches_);
  store(seen_prefix, seen_);
  store(start_prefix, start_);
  for (std::size_t i = 0; i < probe_results_.size(); ++i) store(message(probe_prefix, i, "."), probe_results_[i]);
  checkpoint.tensors.insert(batch_spec_.tensors.begin(), batch_spec_.tensors.end());
  for (const Parameter& extra : captured_state_) {
    if (extra.has_value()) checkpoint.tensors.emplace(extra.name(), extra.value());
  }
  checkpoint.tensors["run.shapeless"] = Tensor({}, {start_shapeless_});
  checkpoint.tensors["run.epochs"] = Tensor({std::ssize(epoch_counts_)}, epoch_counts_);
  for (const auto& [name, text] : settings_) checkpoint.metadata[settings_prefix + name] = text;
}

bool Fingerprint::has_run_weights(const TensorFile& checkpoint, const Sketches& now) const {
  return std::ranges::any_of(trainer_.model.everything(), [&](const Parameter& parameter) {
    const std::string name = "model." + parameter.name();
    return parameter.trainable() && now.contains(name) && !has_sketch(start_, name, now.at(name)) &&
           (has_sketch(trainer_.left_by_failure, name, now.at(name)) ||
            has_value_like(checkpoint, name, now.at(name)) ||
            has_value_like(checkpoint, "run.best." + parameter.name(), now.at(name)));
  });
}

bool Fingerprint::is_known(const TensorFile& checkpoint, const std::string& name, const Sketch& value) const {
  return !start_.contains(name) || has_sketch(start_, name, value) ||
         has_sketch(trainer_.left_by_failure, name, value) || has_value_like(checkpoint, name, value);
}

// Each value must be the one that the run began with, as in a program that is started again, or one that the run has
// left behind, as in a program that calls `fit` again.
std::string Fingerprint::compare_values(const TensorFile& checkpoint, const Sketches& now) {
  // A program may load its first weights only when there is no checkpoint.
  const bool leaves_them_to_the_file = std::ssize(shapeless_) > start_shapeless_;
  const bool same_rounding = start_["arithmetic"] == rounding();
  const bool is_continued = has_run_weights(checkpoint, now);
  const std::set<std::string> state = names_of_state(trainer_.model);
  // State may have changed between two fits, as by recompute_statistics. Weights may be those of the best epoch. On a
  // device that rounds differently, weights are left to `has_other_weights`.
  const auto may_differ = [&](const std::string& name, const Sketch& value) {
    if (name.starts_with(captured_weights_prefix)) return is_continued || !same_rounding;
    const std::string path = name.starts_with("model.") ? name.substr(name.find('.') + 1) : "";
    return (is_continued && state.contains(name)) ||
           (now.contains("frozen." + path) &&
            (!same_rounding || has_value_like(checkpoint, "run.best." + path, value)));
  };
  std::optional<Sketches> again;
  const auto repeats = [&](const std::string& name, const Sketch& value) {  // an initializer may have its own generator
    if (!again) again = first_values();
    return has_sketch(*again, name, value);
  };
  for (const auto& [name, value] : now) {
    if (is_known(checkpoint, name, value) || may_differ(name, value)) continue;
    const bool is_initialized = name.starts_with(captured_weights_prefix) || shapeless_.contains(name);
    if (is_initialized && (leaves_them_to_the_file || !repeats(name, value))) continue;
    return meaning_of(name, start_.at(name), value);
  }
  const bool compares_roughly = !same_rounding && !leaves_them_to_the_file && !is_continued;
  return compares_roughly && has_other_weights(now) ? "the first weights" : "";
}

// The first weights may come from an earlier fit of the same program, which ends elsewhere on a device that rounds
// differently. So they count as changed only if most matrices are far off, and were loaded rather than trained.
bool Fingerprint::has_other_weights(const Sketches& now) const {
  constexpr std::uint64_t writes_of_loading = 4;
  Index majority = 0;
  for (const Parameter& weight : trainer_.model.everything()) {
    const std::string name = "model." + weight.name();
    if (!weight.trainable() || !weight.has_value() || weight.value().rank() < 2) continue;
    const bool was_trained = Presence::summary_of({&weight, 1}).writes > writes_of_loading;
    majority += was_trained || has_sketch(start_, name, now.at(name), 0.5) ? -1 : 1;
  }
  return majority > 0;
}

// For a run that has ended, where an extra call can spoil no step: asks the sources and the schedule again. They may
// give what they gave at the run's start, or at its end. While steps are left, a new one simply takes effect.
std::string Fingerprint::compare_replayed(Index epochs) const {
  const auto factor_at = [&](Index step) {
    return options_.schedule ? options_.schedule(step, options_.epochs * data_.batches) : 1;
  };
  const auto factors = [&] {
    Sketch all(2);
    for (Index step = 0; all[0] < seen_.at("schedule").at(0) && step < epochs * data_.batches; ++step)
      add_factor(all, factor_at(step));
    return all[1];
  };
  const auto equal = [](double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(b); };
  try {
    if (are_other_batches(seen_, "training.", epochs - 1, data_.read))
      return options_.augment ? "the training data or the augmentation" : "the training data";
    if (are_other_batches(seen_, "validation.", 0, data_.read_validation)) return "the validation data";
    if (epoch_counts_.size() > 1) return {};
    const double now = factors();
    const bool differs = !equal(now, seen_.at("schedule").at(1)) && equal(now, factors()) &&
                         !equal(factor_at(epochs * data_.batches - 1), seen_.at("schedule.last").at(0));
    return differs ? "the schedule" : "";
  } catch (const std::exception&) {
    return {};  // they cannot be asked outside a run
  }
}

void Fingerprint::load(const TensorFile& checkpoint) {
  for (const auto& entry : checkpoint.tensors) {
    if (entry.first.starts_with("run.batch")) batch_spec_.tensors.insert(entry);
  }
  while (probe_results_.empty() ||
         checkpoint.tensors.contains(message(probe_prefix, probe_results_.size(), ".arithmetic")))
    probe_results_.push_back(sketches_in(checkpoint, message(probe_prefix, probe_results_.size(), ".")));
  start_ = sketches_in(checkpoint, start_prefix);
  start_shapeless_ = static_cast<Index>(checkpoint["run.shapeless"].item());
  epoch_counts_ = checkpoint["run.epochs"].to_vector<Index>();
  require(!epoch_counts_.empty(), "its count of epochs is missing");
}

std::string Fingerprint::compare(const TensorFile& checkpoint, const FitState& run) {
  for (const auto& [name, now] : settings_) {
    const auto found = checkpoint.metadata.find(settings_prefix + name);
    const std::string then = found == checkpoint.metadata.end() ? "" : found->second;
    if (then != now) return message("the ", name, ", from (", then, ") to (", now, ")");
  }
  for (const auto& [name, then] : sketches_in(checkpoint, data_prefix)) {
    if (!has_sketch(data_sketches_, name, then)) return message("the ", name, " data");
  }
  load(checkpoint);
  require_fitting_shapes(trainer_, batch_from(batch_spec_), checkpoint, line_);
  const Sketches now = first_values();
  const bool is_finished = run.finished(options_);
  const bool is_continued = has_run_weights(checkpoint, now);
  if (trainer_.team.rank() > 0) return {};  // the other ranks get rank 0's values anyway
  if (std::string change = compare_values(checkpoint, now); !change.empty()) return change;
  // A program that fits in stages may change its functions from one stage to the next. When it is started again, it
  // asks once more for counts of epochs that the run is already past.
  const Index begun = run.history.epochs() + (run.steps > 0 ? 1 : 0);
  const bool may_change = is_continued && (!is_finished || begun > options_.epochs);
  if (std::string change = probe(); !change.empty() && !may_change) return change;
  if (begun > options_.epochs && std::ranges::count(epoch_counts_, options_.epochs) == 0)
    return message("the count of epochs, to ", options_.epochs, ", and the run is already past that");
  if (!is_finished && epoch_counts_.back() != options_.epochs) epoch_counts_.push_back(options_.epochs);
  seen_ = sketches_in(checkpoint, seen_prefix);
  const bool has_ended_here = is_finished && run.steps == 0 && epoch_counts_.back() == options_.epochs;
  return has_ended_here && !is_continued ? compare_replayed(begun) : "";
}

void require_fitting_shapes(TrainerData& trainer, const Dataset& batch, const TensorFile& checkpoint, Line line) {
  Parameters shapeless = trainer.model.everything();
  std::erase_if(shapeless, [](const Parameter& parameter) { return parameter.has_value(); });
  if (shapeless.empty()) return;
  const Graph graph(Phase::inference, {.seed = trainer.seed});
  const Graph::Transaction never_committed(graph);
  trainer.objective.predict(trainer.objective.inputs_for(graph, batch, line));
  for (const Parameter& parameter : shapeless) {
    const auto stored = checkpoint.tensors.find("model." + parameter.name());
    if (stored == checkpoint.tensors.end() || !parameter.has_value()) continue;
    require(stored->second.type() == parameter.value().type(), "it does not fit this model and its data: parameter '",
            parameter.name(), "' is ", stored->second.type(), ", but this input needs ", parameter.value().type());
  }
}

}  // namespace cotan::detail_
