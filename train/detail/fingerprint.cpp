#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/fingerprint.hpp>
#include <unordered_set>

namespace cotan::detail {
namespace {

constexpr const char* settings_prefix = "run.setting.";
constexpr const char* feed_prefix = "run.sketch.";
constexpr const char* start_prefix = "run.start.";
constexpr const char* probe_prefix = "run.probe.";
constexpr const char* start_device = "run.start.device";
constexpr const char* probe_device = "run.probe.device";

/// At most 16 batches of a source are compared, since each must be read again.
Index sampling_stride(Index batches) { return (batches + 15) / 16; }

Sketches sketches_in(const TensorFile& checkpoint, const std::string& prefix) {
  Sketches found;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), tensor.to_vector());
  }
  return found;
}

std::string text_in(const TensorFile& checkpoint, const std::string& name) {
  return checkpoint.metadata.contains(name) ? checkpoint.metadata.at(name) : "";
}

Sketch sketch_of_schedule(Schedule schedule,
                          Index steps) {  // NOLINT(performance-unnecessary-value-param): it may count calls
  const Index count = std::min<Index>(steps, 4096);
  return sketch_of(
      generate({DType::f64, {count}}, [&](Index i) { return schedule ? schedule(steps / count * i, steps) : 1; }), 1);
}

/// From its name in a checkpoint.
std::string meaning_of(const std::string& name, const Sketch& before, const Sketch& now) {
  const auto after = [&](std::string_view prefix) {
    return name.starts_with(prefix) ? name.substr(prefix.size()) : "";
  };
  if (const std::string path = after("frozen."); !path.empty()) return message("whether '", path, "' is frozen");
  if (const std::string path = after("switch."); !path.empty()) return message("the switch '", path, "'");
  if (const std::string path = after("model."); !path.empty()) return message("the first value of '", path, "'");
  if (const std::string setting = after("optimizer.0."); !setting.empty())
    return message("the optimizer's ", setting, ", from ", before.at(0), " to ", now.at(0));
  return name == "run.average_share" ? "the average's decay" : "a setting or a state that a function has captured";
}

}  // namespace

Fingerprint::Fingerprint(const Trained& trained, Supply supply, const FitOptions& options, Line line)
    : trained_(trained), supply_(std::move(supply)), options_(options), line_(line) {}

std::string Fingerprint::arithmetic() const {
  const Device& device = trained_.compiling.device;
  return message(device.cuda ? "cuda " : "cpu ", device.isa, " ", device.threads, " ", trained_.team.ranks(), " ",
                 device.onednn, device.winograd, device.tf32, device.flush_denormals);
}

Sketches Fingerprint::values() const {
  Sketches all;
  const TensorFile model = make_checkpoint(trained_.objective.model, {});
  for (const auto& [name, tensor] : model.tensors) all[name] = sketch_of(tensor, 1);
  for (const Parameter& setting : trained_.optimizer.state({})) {
    if (setting.role() == Role::setting) all["optimizer.0." + setting.name()] = sketch_of(setting.value(), 1);
  }
  for (const Parameter& extra : extras_) {
    if (extra.has_value()) all[extra.name()] = sketch_of(extra.value(), 1);
  }
  return all;
}

void Fingerprint::find_extras(const Graph& graph) {
  std::unordered_set<const void*> own;
  for (const Parameter& parameter : trained_.objective.model.everything()) own.insert(parameter.identity());
  for (Id id = 0; id < graph.node_count(); ++id) {
    const auto* read = op_cast<Read>(graph.node(id).op);
    if (read == nullptr || read->parameter.trainable() || read->parameter.frozen().on() ||
        own.contains(read->parameter.identity()))
      continue;
    extras_.push_back(read->parameter.named(message("run.captured.", extras_.size())));
  }
  if (trained_.average) extras_.push_back(trained_.average->share().named("run.average_share"));
}

void Fingerprint::begin(const Dataset& first, const std::function<void()>& with_shapes) {
  const bool validates = options_.validation || options_.validation_source;
  std::string validation = validates ? "a data set" : "none";
  if (options_.validation_source) validation = message("a source of ", options_.validation_source->batches, " batches");
  for (const Metric& metric : validates ? trained_.objective.metrics : std::vector<Metric>())
    validation += ", " + metric.name;
  const auto whether = [](bool has) { return has ? "one" : "none"; };
  settings_ = {{"optimizer", trained_.optimizer.description()},
               {"validation", validation},
               {"augmentation", whether(options_.augment != nullptr)},
               {"stream", whether(trained_.streams)},
               {"average", whether(trained_.average.has_value())}};
  feed_["first"] = sketch_of(first);
  feed_["schedule"] = sketch_of_schedule(options_.schedule, options_.epochs * supply_.batches);
  if (supply_.data != nullptr) feed_["data"] = sketch_of(*supply_.data);
  if (options_.validation) feed_["validation"] = sketch_of(*options_.validation);
  start_arithmetic_ = arithmetic();
  lengths_ = {options_.epochs};
  for (const Parameter& parameter : trained_.objective.model.everything()) {
    if (!parameter.has_value()) shapeless_.insert("model." + parameter.name());
  }
  start_shapeless_ = std::ssize(shapeless_);
  probe_.emplace(trained_.objective, trained_.optimizer, trained_.compiling, first, validates, line_);

  const Graph graph(Phase::train, trained_.objective.options(trained_.seed));
  const Graph::Transaction never_committed(graph);
  trained_.objective.loss(trained_.objective.inputs_for(graph, first, line_));
  find_extras(graph);
  start_ = values();
  if (with_shapes) with_shapes();
}

void Fingerprint::note_step(Index number, const Dataset& batch, const Dataset& augmented) {
  if (!probe_) begin(augmented);
  if (supply_.data == nullptr && number % sampling_stride(supply_.batches) == 0)
    feed_[message("data.", number)] = sketch_of(batch);
}

void Fingerprint::note_validation(Index number, const Dataset& batch) {
  const std::string name = message("validation.", number);
  if (number % sampling_stride(options_.validation_source->batches) == 0 && !feed_.contains(name))
    feed_[name] = sketch_of(batch);
}

void Fingerprint::note_failure() { trained_.left = values(); }

void Fingerprint::save(TensorFile& checkpoint) {
  const auto store = [&](const std::string& prefix, const Sketches& sketches) {
    for (const auto& [name, sketch] : sketches)
      checkpoint.tensors[prefix + name] = Tensor({std::ssize(sketch)}, sketch);
  };
  store(feed_prefix, feed_);
  store(start_prefix, start_);
  store(probe_prefix, probe_->run());
  checkpoint.tensors["run.shapeless"] = Tensor({}, {start_shapeless_});
  checkpoint.tensors["run.epochs"] = Tensor({std::ssize(lengths_)}, lengths_);
  for (const auto& [name, text] : settings_) checkpoint.metadata[settings_prefix + name] = text;
  checkpoint.metadata[start_device] = start_arithmetic_;
  checkpoint.metadata[probe_device] = arithmetic();
}

// What gives another batch each time that it is asked cannot be compared.
std::string Fingerprint::compare_data(const Sketches& before, const Dataset& batch, const Dataset& augmented) const {
  const auto has_changed = [&](const std::string& name, const Sketch& now, const std::function<Dataset()>& again) {
    return before.contains(name) && !agree(before.at(name), now) && (!again || agree(now, sketch_of(again())));
  };
  const auto source_has_changed = [&](const char* name, Index batches, const std::function<Dataset(Index)>& read) {
    for (Index number = 0; number < batches; number += sampling_stride(batches)) {
      const std::string key = message(name, ".", number);
      if (before.contains(key) && has_changed(key, sketch_of(read(number)), [&] { return read(number); })) return true;
    }
    return false;
  };
  if (supply_.data != nullptr ? has_changed("data", feed_.at("data"), {})
                              : source_has_changed("data", supply_.batches, supply_.read))
    return "the training data";
  if (options_.validation
          ? has_changed("validation", feed_.at("validation"), {})
          : options_.validation_source &&
                source_has_changed("validation", options_.validation_source->batches, supply_.read_validation))
    return "the validation data";
  const bool same_batch =
      supply_.data != nullptr || (before.contains("data.0") && agree(before.at("data.0"), sketch_of(batch)));
  if (options_.augment && same_batch &&
      has_changed("first", sketch_of(augmented), [&] { return supply_.augment(batch); }))
    return "the augmentation";
  return {};
}

// A program that is run again has the values that the run began with. One that goes on has those that a fit has left.
std::string Fingerprint::compare_values(const TensorFile& checkpoint) const {
  const Sketches before = sketches_in(checkpoint, start_prefix);
  const bool same_arithmetic = text_in(checkpoint, start_device) == arithmetic();
  // A program may load its first weights only when there is no checkpoint.
  const bool leaves_them_to_the_file = static_cast<double>(shapeless_.size()) > checkpoint["run.shapeless"].item();
  for (const auto& entry : start_) {
    if (leaves_them_to_the_file && shapeless_.contains(entry.first)) continue;
    const auto is_in = [&](const Sketches& all) {
      return all.contains(entry.first) && agree(all.at(entry.first), entry.second);
    };
    const auto is_stored_as = [&](const std::string& name) {
      return checkpoint.tensors.contains(name) && agree(sketch_of(checkpoint[name], 1), entry.second);
    };
    const auto& [name, now] = entry;
    if (!before.contains(name) || is_in(before) || is_in(trained_.left) || is_stored_as(name)) continue;
    const std::string path = name.starts_with("model.") ? name.substr(name.find('.') + 1) : "";
    // The weights may come from an earlier fit of the same program, which other arithmetic does not repeat.
    if (start_.contains("frozen." + path) && (!same_arithmetic || is_stored_as("run.best." + path))) continue;
    return meaning_of(name, before.at(name), now);
  }
  return {};
}

std::string Fingerprint::compare_functions(const TensorFile& checkpoint) {
  const Layer& model = trained_.objective.model;
  const auto restore = [&](const TensorFile& file) {
    restore_checkpoint(model, {}, file);
    load_parameters(extras_, file, {.partial = true});
  };
  TensorFile own = make_checkpoint(model, {});
  TensorFile stored{.metadata = checkpoint.metadata};
  for (const Parameter& extra : extras_) own.tensors[extra.name()] = extra.value();
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!name.starts_with("optimizer.") && (!name.starts_with("run.") || own.tensors.contains(name)))
      stored.tensors[name] = tensor;
  }
  restore(stored);
  const Sketches now = probe_->run();
  probe_->forget();  // its program reads values that are about to be taken back
  restore(own);
  return Probe::differing(sketches_in(checkpoint, probe_prefix), now,
                          text_in(checkpoint, probe_device) == arithmetic());
}

// In the steps that are left, a new length or schedule takes effect. A program in stages asks for each of its lengths
// again.
std::string Fingerprint::compare_length(const Sketches& before, const Run& run) const {
  const bool has_gone_further = run.history.epochs() + (run.steps > 0 ? 1 : 0) > options_.epochs;
  if (has_gone_further && std::ranges::count(lengths_, options_.epochs) == 0)
    return message("the count of epochs, to ", options_.epochs, ", and the run is already past that");
  if (run.finished(options_) && lengths_.back() == options_.epochs && before.contains("schedule") &&
      !agree(before.at("schedule"), feed_.at("schedule")))
    return "the schedule";
  return {};
}

std::string Fingerprint::compare(const TensorFile& checkpoint, const Run& run) {
  const Dataset batch = supply_.read(0);
  const Dataset augmented = supply_.augment(batch);
  const Sketches before = sketches_in(checkpoint, feed_prefix);
  const bool compares = checkpoint.tensors.contains("run.epochs") && trained_.team.rank() == 0;
  std::string change;
  begin(augmented, [&] {
    for (const Parameter& parameter : trained_.objective.model.everything()) {
      const auto stored = checkpoint.tensors.find("model." + parameter.name());
      if (!shapeless_.contains("model." + parameter.name())) continue;
      if (stored == checkpoint.tensors.end() || !parameter.has_value() ||
          stored->second.type() == parameter.value().type())
        continue;
      fail(options_.checkpoint.string(), ": it does not fit this model and its data: parameter '", parameter.name(),
           "' is ", stored->second.type(), ", but this input needs ", parameter.value().type());
    }
    if (!compares) return;
    change = compare_values(checkpoint);
    if (change.empty() && before.contains("first") && agree(before.at("first"), feed_.at("first")))
      change = about_file(options_.checkpoint, [&] { return compare_functions(checkpoint); });
  });
  if (!compares) return {};

  for (const auto& [name, now] : settings_) {
    const std::string then = text_in(checkpoint, settings_prefix + name);
    if (then != now) return message("the ", name, ", from (", then, ") to (", now, ")");
  }
  if (std::string data = compare_data(before, batch, augmented); !data.empty()) return data;
  if (!change.empty()) return change;
  lengths_ = checkpoint["run.epochs"].to_vector<Index>();
  require(!lengths_.empty(), options_.checkpoint.string(), ": its count of epochs is missing");
  change = compare_length(before, run);

  if (run.finished(options_)) feed_.erase("schedule");
  if (!run.finished(options_) && lengths_.back() != options_.epochs) lengths_.push_back(options_.epochs);
  feed_.insert(before.begin(), before.end());
  start_ = sketches_in(checkpoint, start_prefix);
  start_shapeless_ = static_cast<Index>(checkpoint["run.shapeless"].item());
  start_arithmetic_ = text_in(checkpoint, start_device);
  return change;
}

}  // namespace cotan::detail
