#include <cotan/io/detail/file.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/resume.hpp>

namespace cotan::detail {
namespace {

constexpr const char* average_prefix = "average.";

/// A model without shapes would take any from a checkpoint, so a copy of it tries them on a batch.
void require_fitting(const TensorFile& checkpoint, const Layer& model, const std::function<Dataset()>& any_batch,
                     const FitOptions& options, Line line) {
  if (std::ranges::all_of(model.everything(), &Parameter::has_value)) return;
  const Dataset batch = any_batch();
  const Graph graph(Phase::inference);
  Vars inputs;
  for (const Tensor& input : batch.inputs()) inputs.push_back(graph.input("x", input.shape(), input.dtype(), line));
  try {
    const Layer copy = model.clone();
    load_parameters(copy.everything(), checkpoint, {.partial = true, .prefix = "model."});
    copy.call(inputs);
  } catch (const Error& error) {
    fail(options.checkpoint.string(), ": it does not fit this model and its data: ", error.what());
  }
}

}  // namespace

TensorFile state_of(const Trained& trained) {
  TensorFile checkpoint = make_checkpoint(trained.model, {trained.optimizer});
  for (const Parameter& parameter : trained.average ? trained.average->everything() : Parameters()) {
    if (parameter.has_value()) checkpoint.tensors.emplace(average_prefix + parameter.name(), parameter.value());
  }
  return checkpoint;
}

void save(const Run& run, const Trained& trained, const std::filesystem::path& path) {
  TensorFile checkpoint = state_of(trained);
  run.save(checkpoint);
  write_safetensors(path, checkpoint);
}

bool resume(Run& run, const Trained& trained, const std::function<Dataset()>& any_batch, const FitOptions& options,
            Line line) {
  const Layer& model = trained.model;
  const std::filesystem::path& path = options.checkpoint;
  if (path.empty()) return false;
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
  require_fitting(checkpoint, model, any_batch, options, line);
  if (!run.finished(options)) prepare_to_write(path);

  // With more epochs, the run goes on as if it had never ended.
  const bool is_ending = run.steps > 0 && run.history.epochs() + 1 == options.epochs;
  if (!run.finished(options) && !is_ending) {
    for (auto& [name, tensor] : run.before_rest.tensors) checkpoint.tensors[name] = std::move(tensor);
    run.before_rest = {};
  }
  about_file(path, [&] { restore_checkpoint(model, {trained.optimizer}, checkpoint); });
  if (trained.average)
    load_parameters(trained.average->everything(), checkpoint, {.partial = true, .prefix = average_prefix});
  if (at_best && lacks_best) run.best = weights_of(model);
  return true;
}

}  // namespace cotan::detail
