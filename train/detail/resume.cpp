#include <cotan/io/detail/file.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/resume.hpp>

namespace cotan::detail {
namespace {

constexpr const char* average_prefix = "average.";

/// Rank 0 decides.
void require_unchanged(const std::string& change, const Team& team, const std::filesystem::path& path) {
  if (team.broadcast(Tensor({}, {change.size()})).item() == 0) return;
  fail(path.string(), ": since its run began, the program has changed ",
       change.empty() ? "in a way that rank 0 names" : change,
       ". To go on with that run, undo the change. For a new run, delete the file or name another; load_weights can "
       "start that from this one's weights");
}

}  // namespace

TensorFile state_of(const Trained& trained) {
  TensorFile checkpoint = make_checkpoint(trained.objective.model, {trained.optimizer});
  for (const Parameter& parameter : trained.average ? trained.average->everything() : Parameters()) {
    if (parameter.has_value()) checkpoint.tensors.emplace(average_prefix + parameter.name(), parameter.value());
  }
  return checkpoint;
}

void save(const Run& run, const Trained& trained, std::optional<Fingerprint>& fingerprint,
          const std::filesystem::path& path) {
  TensorFile checkpoint = state_of(trained);
  run.save(checkpoint);
  if (fingerprint) fingerprint->save(checkpoint);
  write_safetensors(path, checkpoint);
}

bool resume(Run& run, const Trained& trained, std::optional<Fingerprint>& fingerprint,
            const std::optional<Dataset>& batch, const FitOptions& options, Line line) {
  const Layer& model = trained.objective.model;
  const std::filesystem::path& path = options.checkpoint;
  if (!about_file(path, [&] { return std::filesystem::exists(path); })) {
    prepare_to_write(path);
    return false;
  }
  TensorFile checkpoint = read_safetensors(path);
  about_file(path, [&] { run.load(checkpoint); });
  const bool lacks_best = run.history.best && run.best.tensors.empty();  // as release 1.0 left it without patience
  const bool at_best = run.history.best == run.history.epochs() - 1 && run.steps == 0;
  require(!lacks_best || at_best || !options.patience, path.string(),
          ": it does not hold the weights of its best epoch, so early stopping cannot be added to its run");
  if (!checkpoint.tensors.contains("run.batch")) fingerprint.reset();
  if (fingerprint) {
    require_unchanged(about_file(path, [&] { return fingerprint->compare(checkpoint, run); }), trained.team, path);
  } else if (batch) {
    about_file(path, [&] { require_fitting_shapes(trained, *batch, checkpoint, line); });
  }
  if (!run.finished(options)) prepare_to_write(path);

  // With more epochs, the run goes on as if it had never ended.
  const bool is_ending = run.steps > 0 && run.history.epochs() + 1 == options.epochs;
  if (!run.finished(options) && !is_ending) {
    for (auto& [name, tensor] : run.before_rest.tensors) checkpoint.tensors[name] = std::move(tensor);
    run.before_rest = {};
  }
  about_file(path, [&] { restore_checkpoint(model, {trained.optimizer}, checkpoint); });
  if (fingerprint) load_parameters(fingerprint->extras(), checkpoint, {.partial = true});
  if (trained.average)
    load_parameters(trained.average->everything(), checkpoint, {.partial = true, .prefix = average_prefix});
  if (at_best && lacks_best) run.best = weights_of(model);
  return true;
}

}  // namespace cotan::detail
