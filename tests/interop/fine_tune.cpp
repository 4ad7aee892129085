// For test_onnx_models.py: MODEL IN OUT. Takes three steps of SGD from the inputs in IN towards its `target`, and
// writes the output after them.
#include <cotan/cotan.hpp>
#include <cotan/io/onnx.hpp>
#include <iostream>

using namespace cotan;

int main(int argc, char** argv) try {
  require(argc == 4, "needs a model and two files");
  const OnnxModel model(argv[1]);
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
