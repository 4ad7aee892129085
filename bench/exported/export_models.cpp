// Writes one of the models as C.
#include <cotan/io/c.hpp>

#include "command_line.hpp"
#include "models.hpp"

int main(int argc, char** argv) {
  std::string name;
  std::string path;
  return run(
      argc, argv, "Writes one of the benchmark's models as C.",
      {{"model", &name, "tiny, gru, lstm, lstm24, wavenet, mlp, cnn or million"},
       {"output", &path, "The C file to write"}},
      [&] {
        const ExportedModel model = exported_model(name);
        model.layer(cotan::Graph(cotan::Phase::inference).input("x", model.input));  // for its weights
        cotan::export_c(model.layer, {{cotan::DType::f32, model.input}}, path, {.name = name, .stream = model.stream});
      });
}
