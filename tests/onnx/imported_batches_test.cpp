// A predictor cuts the input of an imported model, whose shapes and constants are computed from the batch's size.
#include <cotan/io/onnx.hpp>

#include "support.hpp"

TEST_CASE("an imported model is cut into batches, unless it mixes samples") {
  const auto imported_again = [](const Layer& model) {
    run_layer(model, {zeros({2, 5, 6})});
    const ScratchFile file;
    export_onnx(model, {{DType::f32, {2, 5, 6}}}, file.path());
    return OnnxModel(file.path());
  };
  const Sequential model{Conv1d(5, {.padding = 1}), LSTM(3, {.bidirectional = true}), TransformerEncoderLayer(2, 8),
                         Flatten(), Linear(2)};
  const Tensor x = randn({2001, 5, 6}, 1);
  const Index less_than_the_input = x.type().bytes() - 1;
  Predictor predictor(imported_again(model),
                      {.batch = 8, .device = {.threads = 1}, .max_arena_bytes = less_than_the_input});
  CHECK(near(predictor(x), Predictor(model)(x), 1e-4));
  CHECK(near(Predictor(imported_again(Softmax(0)))(ones({257, 5, 6})), full({257, 5, 6}, 1.0 / 257), 1e-7));
}
