// The time of an ONNX round trip for chains of small layers. It must grow in proportion to their count.
#include <chrono>
#include <cotan/cotan.hpp>
#include <cotan/io/onnx.hpp>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

void time_round_trips(const std::string& path) {
  const Type type{DType::f32, {2, 4}};
  for (const int count : {500, 5'000, 15'000}) {
    std::vector<Layer> layers;
    layers.reserve(count);
    for (int i = 0; i < count; ++i) layers.push_back(i % 5 == 4 ? Layer(BatchNorm()) : Linear(4));
    const Sequential net(layers);
    net(Graph().input("x", type.shape));

    const auto start = std::chrono::steady_clock::now();
    export_onnx(net, {type}, path);
    const OnnxModel back(path);
    back(Graph().input("x", type.shape));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << count << " layers: " << taken.count() << " s, " << taken.count() / count * 1e6 << " us a layer\n";
  }
  std::filesystem::remove(path);
}

}  // namespace

int main(int argc, char** argv) {
  std::string path = "depth.onnx";
  return run(argc, argv, "Times ONNX round trips of 500, 5,000 and 15,000 small layers.",
             {{"--file", &path, "The ONNX file to write, and to remove at the end"}}, [&] { time_round_trips(path); });
}
