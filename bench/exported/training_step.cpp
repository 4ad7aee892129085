// Writes a training step as C, and then takes the library's steps on demand, so that peers/exported.py can time the two
// in turns.
#include <cotan/io/c.hpp>
#include <fstream>
#include <iomanip>
#include <iostream>

#include "../workloads.hpp"
#include "command_line.hpp"

using namespace cotan;

namespace {

void export_and_serve(const std::string& name, const std::string& sizes, const std::string& path) {
  const std::vector<Workload> known = composed_workloads();
  const auto workload = std::ranges::find(known, name, &Workload::name);
  require(workload != known.end(), "there is no workload '", name, "'");
  const Step step = workload->prepare({{.threads = 1}, {}, {}, sizes}, Layout::channels_first);
  export_c(step.program(), path, {.name = name});
  for (std::size_t i = 0; i < step.feed.size(); ++i) {
    const Tensor& value = step.feed[i].second;
    std::ofstream file(message(path, ".input", i), std::ios::binary);
    file.write(reinterpret_cast<const char*>(value.data()), value.type().bytes());
    require(file.flush().good(), "cannot write an input beside ", path);
  }
  std::cout << step.feed.size() << std::setprecision(9) << std::endl;
  for (Index count = 0; std::cin >> count;) {
    for (Index i = 0; i < count; ++i) step.run();
    std::cout << step.program().value(step.loss).item() << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string name;
  std::string sizes;
  std::string path;
  return run(argc, argv,
             "Writes a training step as C, with the bytes of its inputs beside it, and prints how many they are.\n"
             "Then, for each number on standard input, takes that many steps on one thread and prints the loss.",
             {{"workload", &name, "A network of the sizes' file"},
              {"sizes", &sizes, "A JSON file such as bench/peers/sizes.json"},
              {"output", &path, "The C file to write"}},
             [&] { export_and_serve(name, sizes, path); });
}
