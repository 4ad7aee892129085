#include <numbers>

#include "support.hpp"

namespace {

/// The largest error of some bins of some rows, against their definition, over the size that a bin has.
double error_of_rfft(const Tensor& x, const Tensor& spectrum) {
  const Index n = x.size(1);
  const std::vector<double> samples = x.to_vector();
  double worst = 0;
  for (const Index row : {Index{0}, x.size(0) - 1}) {
    for (Index k = n / 2; k >= 0; k -= k > 3 ? 1 + k / 4 : 1) {
      std::array<long double, 2> bin{};
      for (Index t = 0; t < n; ++t) {
        const double angle = -2 * std::numbers::pi * static_cast<double>(k * t % n) / static_cast<double>(n);
        bin = {bin[0] + samples[row * n + t] * std::cos(angle), bin[1] + samples[row * n + t] * std::sin(angle)};
      }
      const double error = std::hypot(spectrum(row, k, 0) - static_cast<double>(bin[0]),
                                      spectrum(row, k, 1) - static_cast<double>(bin[1]));
      worst = error <= worst || std::isnan(worst) ? worst : error;
    }
  }
  return worst / std::sqrt(n);
}

}  // namespace

TEST_CASE("rfft is its definition, and irfft undoes it, at every kind of length") {
  std::vector<Index> lengths{61, 64, 67, 97, 122, 134, 225, 400, 1009, 1024, 2310, 4096, 4757, 16384, 20011};
  for (Index n = 1; n <= 36; ++n) lengths.push_back(n);
  Dice dice(1);
  for (const Index n : lengths) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Device device = dice.pick(all_devices());
      const Index rows = n > 2000 ? dice.pick<Index>({1, 5}) : dice.pick<Index>({1, 5, 16, 37});
      INFO(rows, " by ", n, " in ", dtype, " on ", describe(device));
      const double tolerance = dtype == DType::f32 ? 2e-6 : 5e-15;
      const Tensor x = randn({rows, n}, n, dtype);
      const Var spectrum = rfft(Graph().constant(x));
      for (const CompileOptions& options : {CompileOptions{.device = device}, lowered()}) {
        const std::vector<Tensor> found = evaluate_all({spectrum, irfft(spectrum, n)}, {}, options);
        CHECK(error_of_rfft(x, found[0]) < tolerance);
        CHECK(near(found[1], x, tolerance));
      }
    }
  }
}

TEST_CASE("a transform's plan grows with the logarithm of its length") {
  for (const Index n : {Index{1} << 18, Index{262147}, Index{3} * 5 * 7 * 11 * 13 * 17}) {
    const Program program = compile(rfft(Graph().input("x", {n})), {.device = all_devices().back()});
    CHECK(program.ops().size() < 300);
    CHECK(program.arena_bytes() < 400 * n);
  }
}

TEST_CASE("irfft does not read the imaginary parts that a real signal lacks, and a NaN stays in its row") {
  const Graph graph;
  CHECK(near(evaluate(irfft(graph.constant(tensor({3, 2}, {10, 5, -2, 2, -2, 7})), 4)), {1, 2, 3, 4}));
  CHECK(near(evaluate(rfft(graph.constant(tensor({2, 4}, {not_a_number, 0, 0, 0, 1, 2, 3, 4})))[1]),
             {10, 0, -2, 2, -2, 0}));
}

TEST_CASE("the STFT loss has a finite gradient on silence, and where it is 0") {
  const auto loss = [](const Var& x, const Var& y) { return stft_loss(x, y); };
  const Tensor silence = zeros({2, 1100});
  const Tensor noise = randn({2, 1100}, 1);
  for (const auto& [x, y] : {std::pair(silence, silence), {silence, noise}, {noise, silence}, {noise, noise}}) {
    const Results found = run(loss, {x, y});
    CHECK((x == y ? found.y.item() == 0 : found.y.item() > 1 && found.y.item() < inf));
    for (const Tensor& gradient : found.gradients)
      CHECK(std::ranges::all_of(gradient.to_vector(), [](double slope) { return std::isfinite(slope); }));
  }
  CHECK(std::isnan(run(loss, {full({2, 1100}, not_a_number), noise}).y.item()));
}

TEST_CASE("the STFT loss finds the samples on any axis, and a gain of 2 costs 1 + log 2") {
  const Var x = Graph().constant(randn({2, 1500, 1}, 1));
  CHECK(near(evaluate(stft_loss(2 * x, x, {.axis = 1})), {1 + std::numbers::ln2}));
  CHECK_FAILS("need more than the 1 samples of axis -1. The option .axis", stft_loss(x, x));
}

TEST_CASE("spectra in a scan are those of all the steps at once") {
  const auto filtered = [](const Var& x) { return irfft(square(rfft(x)), 24); };
  const auto looped = [&](const Var& x) {
    return scan([&](const Vars&, const Vars& row) { return Scanned{{}, {filtered(row[0])}}; }, {}, {x}).outputs[0];
  };
  const Tensor x = randn({3, 24}, 1, DType::f64);
  CHECK(near(run(looped, {x}), run(filtered, {x}), 1e-12));
}

TEST_CASE("a spectrogram streams, whether or not the hop divides a frame") {
  for (const Index hop : {8, 5, 32}) {
    const auto features = [=](const Var& x) {
      return vector_norm(stft(pad(x, {0, 32 - hop}, {0, 0}), 32, {.hop = hop, .center = false}), -1);
    };
    Predictor predictor(LambdaLayer({}, [=](const NamedParts&, const Var& x) { return features(x); }),
                        {.stream = true});
    const Var x = Graph().constant(randn({1, 8 * hop}, 1));
    Vars blocks = split_evenly(x, 1, 4);
    for (Var& block : blocks) block = x.graph().constant(predictor(evaluate(block)));
    CHECK(near(evaluate(concatenate(blocks, 2)), evaluate(features(x)), 1e-5));
  }
}

TEST_CASE("spectra refuse what does not fit") {
  const Graph graph;
  const Var x = graph.input("x", {2, 16});
  CHECK(near(evaluate(hann_window(graph, 4)), {0, 0.5, 1, 0.5}));
  CHECK_FAILS("rfft(f32[2,0]): the last axis must have at least one sample", rfft(slice(x, 1, {0, 0})));
  CHECK_FAILS("a spectrum is [..., bins, 2]", irfft(x, 4));
  CHECK_FAILS("at least one sample, not 0", irfft(rfft(x), 0));
  CHECK_FAILS("frames of 32 need more than the 16 samples", stft(x, 32));
  CHECK_FAILS("frames of 17 need more", stft(x, 17, {.center = false}));
  CHECK_FAILS("must be positive", stft(x, 8, {.hop = 0}));
  CHECK_FAILS("the window is f32[9]", stft(x, 8, {.window = hann_window(graph, 9)}));
  CHECK_FAILS("a loss never broadcasts", stft_loss(x, x[0]));
}
