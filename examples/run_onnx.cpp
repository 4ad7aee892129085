// Runs an ONNX model on the tensors of a safetensors file, and differentiates it.
#include <cotan/cotan.hpp>
#include <cotan/io/onnx.hpp>

#include "command_line.hpp"

using namespace cotan;

namespace {

struct Settings {
  std::string model, inputs, outputs;
  bool gradients = false;
};

void run_model(const Settings& settings) {
  require(!settings.model.empty() && !settings.inputs.empty() && !settings.outputs.empty(),
          "a model, --inputs and --outputs are needed: see --help");
  std::error_code absent;
  for (const std::string& source : {settings.model, settings.inputs})
    require(!std::filesystem::equivalent(source, settings.outputs, absent), source, " would be overwritten");
  const TensorFile given = read_safetensors(settings.inputs);
  const OnnxModel model(settings.model, {.values = given.tensors, .train_scalars = true});

  // In the training phase, each node does just what the file says.
  const Graph graph(Phase::train);
  Vars inputs;
  for (const OnnxModel::Input& input : model.inputs()) inputs.push_back(graph.constant(given[input.name]));
  Vars results = model.call(inputs.empty() ? Vars{graph.constant(Tensor())} : inputs);
  std::vector<std::string> names = model.outputs();

  if (settings.gradients) {
    GradientOptions options{.unreached = Unreached::zeros};
    for (std::size_t i = 0; i < results.size(); ++i) {
      options.output_gradients.push_back(is_floating(results[i].dtype()) ? graph.constant(given[names[i] + ".grad"])
                                                                         : results[i]);
    }
    Vars wrt;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_floating(inputs[i].dtype())) continue;
      wrt.push_back(inputs[i]);
      names.push_back(model.inputs()[i].name + ".grad");
    }
    for (const Parameter& parameter : model.parameters()) {
      parameter.frozen().set(true);  // nothing is trained here, so a doubt about what should be is no obstacle
      names.push_back(parameter.name() + ".grad");
    }
    std::ranges::copy(gradients(results, {wrt, model.parameters()}, options), std::back_inserter(results));
  }

  TensorFile file;
  auto name = names.begin();
  for (Tensor& value : evaluate_all(results)) file.tensors.emplace(*name++, std::move(value));
  write_safetensors(settings.outputs, file);
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return run(argc, argv, "Runs an ONNX model on the tensors of a safetensors file.",
             {{"model", &settings.model, "The ONNX file"},
              {"--inputs", &settings.inputs, "A safetensors file with a tensor for each input"},
              {"--outputs", &settings.outputs, "The safetensors file to write"},
              {"--grad", &settings.gradients,
               "Reads NAME.grad for each output, and writes it for each float input and weight"}},
             [&] { run_model(settings); });
}
