#include <cotan/engine/detail/access.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/io/weights.hpp>
#include <set>

namespace cotan {
namespace {

Parameters learned(const Layer& model) {
  Parameters all = model.everything();
  std::erase_if(all, [](const Parameter& parameter) { return parameter.role() == Role::setting; });
  return all;
}

std::string listed(const char* title, const std::vector<std::string>& names) {
  return names.empty() ? "" : title + detail_::join_list(names);
}

/// Whether the fit leaves its best epoch's weights in the model. Release 1.0 did not say, but stored them only then.
/// Of its files, one from the middle of an epoch gives the weights of that moment.
bool ends_with_best(const TensorFile& checkpoint) {
  if (const auto said = checkpoint.metadata.find("run.result"); said != checkpoint.metadata.end())
    return said->second == "best";
  const auto position = checkpoint.tensors.find("run.position");
  return position != checkpoint.tensors.end() && position->second.at(1) == 0;
}

/// Parameters and state are what a checkpoint has a "frozen." entry for.
TensorFile weights_in(const TensorFile& checkpoint) {
  constexpr std::string_view mark = "frozen.";
  TensorFile weights;
  for (const auto& entry : checkpoint.tensors) {
    if (!entry.first.starts_with(mark)) continue;
    const std::string path = entry.first.substr(mark.size());
    const bool best = ends_with_best(checkpoint) && checkpoint.tensors.contains("run.best." + path);
    const std::string name = (best ? "run.best." : "model.") + path;
    if (checkpoint.tensors.contains(name)) weights.tensors.emplace(path, checkpoint[name]);
  }
  return weights;
}

}  // namespace

TensorFile weights_of(const Layer& model) {
  TensorFile file{.metadata = {{"format", "pt"}}};  // which Hugging Face's loaders look for
  const Parameters parameters = learned(model);
  const detail_::Claim between_steps(parameters);
  for (const Parameter& parameter : parameters) file.tensors.emplace(parameter.name(), parameter.value());
  return file;
}

void save_weights(const Layer& model, const std::filesystem::path& path) { write_safetensors(path, weights_of(model)); }

namespace {

const detail_::Absence* merger_of(const Parameter& parameter) {
  const detail_::Absence* absence = detail_::allowed_absence(parameter);
  return absence != nullptr && !absence->merged_with.empty() ? absence : nullptr;
}

bool was_constant(const Parameter& parameter) {
  return detail_::allowed_absence(parameter) != nullptr && merger_of(parameter) == nullptr;
}

/// Whether it is all of a model's weights as an earlier release stored them, with one tensor for those that were
/// merged.
bool has_merged_weights(const TensorFile& file, const Parameters& parameters, const LoadOptions& options) {
  return !options.partial && std::ranges::none_of(parameters, [&](const Parameter& parameter) {
    return merger_of(parameter) != nullptr && file.tensors.contains(options.prefix + parameter.name());
  });
}

std::string merged_name(const Parameter& parameter) {
  const std::string& name = parameter.name();
  const detail_::Absence* merger = merger_of(parameter);
  if (merger == nullptr || !name.ends_with(merger->own)) return name;
  return name.substr(0, name.size() - merger->own.size()) + merger->merged_with;
}

}  // namespace

LoadReport detail_::load_parameters(const Parameters& parameters, const TensorFile& file, const LoadOptions& options) {
  LoadReport report;
  std::vector<std::string> mismatches;
  std::map<const void*, std::pair<Parameter, Tensor>> loads;
  std::set<std::string> wanted;
  const bool is_merged = has_merged_weights(file, parameters, options);
  for (const Parameter& parameter : parameters) {
    const std::string name = options.prefix + (is_merged ? merged_name(parameter) : parameter.name());
    const auto found = file.tensors.find(*wanted.insert(name).first);
    if (found == file.tensors.end()) continue;
    Type type = found->second.type();
    if (parameter.has_value() && is_floating(parameter.value().dtype()) && is_floating(type.dtype))
      type.dtype = parameter.value().dtype();
    if (!parameter.has_value() && is_floating(type.dtype)) type.dtype = options.dtype.value_or(type.dtype);
    if (parameter.has_value() && parameter.value().type() != type) {
      report.misshapen.push_back(found->first);
      mismatches.push_back(message(found->first, " (", found->second.type(), " for ", parameter.value().type(), ")"));
      continue;
    }
    const Tensor value = found->second.to(type.dtype);
    const auto& [first, first_value] = loads.try_emplace(parameter.identity(), parameter, value).first->second;
    require(first_value == value, "the model shares '", first.name(), "' and '", parameter.name(),
            "', but they differ in the file");
  }
  for (const Parameter& parameter : parameters) {
    const std::string name = options.prefix + parameter.name();
    if (!loads.contains(parameter.identity()) && !file.tensors.contains(name) && !was_constant(parameter))
      report.missing.push_back(name);
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with(options.prefix) && !wanted.contains(name)) report.extra.push_back(name);
  }
  const std::string problems =
      listed(". Missing: ", report.missing) + listed(". Extra: ", report.extra) + listed(". Misshapen: ", mismatches);
  require(options.partial || problems.empty(), "the tensors do not fit the model", problems);
  const Writing writing(parameters);
  for (const auto& [identity, load] : loads) writing.set(load.first, load.second);
  return report;
}

LoadReport load_weights(const Layer& model, const TensorFile& file, const LoadOptions& options) {
  if (file.metadata.contains("cotan.checkpoint")) return load_weights(model, weights_in(file), options);
  return detail_::load_parameters(learned(model), file, options);
}

LoadReport load_weights(const Layer& model, const std::filesystem::path& path, const LoadOptions& options) {
  const TensorFile file = read_safetensors(path);
  return detail_::about_file(path, [&] { return load_weights(model, file, options); });
}

}  // namespace cotan
