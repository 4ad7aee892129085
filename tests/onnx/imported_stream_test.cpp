#include <cotan/io/onnx.hpp>

#include "causal_models.hpp"

TEST_CASE("random causal models stream after a round trip, with a fixed length in the file or an open one") {
  Index open = 0;
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    const RandomStream made = random_stream(seed);
    if (!made.is_causal || made.description.find("attention") != std::string::npos ||
        made.description.find("window") != std::string::npos)
      continue;  // a file has attention as a softmax over all steps
    INFO("seed ", seed, ": ", made.description);
    const Tensor x = randn({1, 12 * made.stride, 4}, seed);
    const Tensor whole = Predictor(made.model)(x);
    const ScratchFile file;
    const bool is_open = !fails_with("", [&] {
      export_onnx(made.model, {x.type()}, file.path(), {.any_batch = false, .open_axes = {{0, 1, "steps"}}});
    });
    if (!is_open) export_onnx(made.model, {x.type()}, file.path(), {.any_batch = false});
    open += is_open ? 1 : 0;
    Predictor predictor(OnnxModel(file.path()), {.stream = true});
    CHECK(near(in_blocks(predictor, x, {3 * made.stride, made.stride, 5 * made.stride}), whole, 1e-4));
  }
  CHECK(open > 0);
}

TEST_CASE("a file that is fixed at one step does not stream as if it needed no earlier ones") {
  const auto sums = [](const Var& x) { return cumsum(x, 1); };
  const Tensor x = ones({1, 1, 4});
  for (const Layer& model : std::vector<Layer>{sums, GRU(2), MultiheadAttention(2, {.causal = true})}) {
    Predictor{model}(x);
    const ScratchFile file;
    export_onnx(model, {x.type()}, file.path(), {.any_batch = false});
    CHECK_FAILS("leave that size open", Predictor(OnnxModel(file.path()), {.stream = true})(x));
  }
}
