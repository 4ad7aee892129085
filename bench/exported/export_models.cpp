// Writes one of the models as C.
#include <cotan/io/c.hpp>

#include "command_line.hpp"
#include "models.hpp"
#include "physics.hpp"

using namespace cotan;

namespace {

void write_model(const std::string& name, const std::string& path) {
  for (const std::string suffix : {"", "_mlp"}) {
    if (name == "cart_pole" + suffix)
      return export_c(physics::linearized_step(physics::cart_pole, 4, 1, !suffix.empty()), path, {.name = name});
    if (name == "quadrotor" + suffix)
      return export_c(physics::linearized_step(physics::quadrotor, 13, 4, !suffix.empty()), path, {.name = name});
  }
  const ExportedModel model = exported_model(name);
  model.layer(Graph(Phase::inference).input("x", model.input));  // for its weights
  export_c(model.layer, {{DType::f32, model.input}}, path, {.name = name, .stream = model.stream});
}

}  // namespace

int main(int argc, char** argv) {
  std::string name;
  std::string path;
  return run(
      argc, argv, "Writes one of the benchmark's models as C.",
      {{"model", &name, "tiny, gru, lstm, lstm24, wavenet, mlp, cnn, million, cart_pole[_mlp] or quadrotor[_mlp]"},
       {"output", &path, "The C file to write"}},
      [&] { write_model(name, path); });
}
