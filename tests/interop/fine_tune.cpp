// For test_onnx_models.py: MODEL IN OUT [+NAME | -NAME]... Takes three steps of SGD from the inputs in IN towards its
// `target`, and writes the output after them. The names are of initializers that train, or do not.
#include <cotan/cotan.hpp>
#include <cotan/io/onnx.hpp>
#include <iostream>

using namespace cotan;

int main(int argc, char** argv) try {
  require(argc >= 4, "needs a model and two files");
  ImportOptions options;
  for (int i = 4; i < argc; ++i) options.trains[argv[i] + 1] = argv[i][0] == '+';
  const OnnxModel model(argv[1], options);
  const TensorFile given = read_safetensors(argv[2]);
  const Graph graph(Phase::train);
  Vars inputs;
  for (const OnnxModel::Input& input : model.inputs()) inputs.push_back(graph.constant(given[input.name]));
  const Var y = model.call(inputs)[0];
  Program step = Sgd({.rate = 0.1}).minimize(squared_error(y, graph.constant(given["target"])), model.parameters());
  for (int i = 0; i < 3; ++i) step.fprop();
  write_safetensors(argv[3], {{{"y", evaluate(y)}}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
