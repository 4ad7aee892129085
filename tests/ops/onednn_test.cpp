// oneDNN against our own kernels, and both on several threads against one. CTest runs this again with oneDNN held to
// each lesser instruction set.
#include <cotan/engine/check/audit.hpp>
#include <cotan/ops/cpu/onednn.hpp>
#include <fstream>

#include "support.hpp"

namespace {

/// Small whole numbers, whose sums are exact in any order.
Tensor whole_numbers(const Shape& shape, std::uint64_t seed) {
  return generate({DType::f32, shape}, [stream = Stream(seed)](Index i) { return stream.below(7, i) - 3; });
}

/// A function of two inputs and both of its gradients, between guard bytes and then as a program.
void check_against_plain(const Function& function, const Shape& a, const Shape& b, const Device& device) {
  const Graph graph;
  detail::Subject subject{
      {},
      {{"a", graph.input("a", a), whole_numbers(a, 1), true}, {"b", graph.input("b", b), whole_numbers(b, 2), true}}};
  const Var y = function(subject.checked())[0];
  subject.outputs = {y};
  subject = subject.differentiated({whole_numbers(y.shape(), 3)});
  subject.outputs.push_back(y);
  REQUIRE(detail::audit_kernels(subject, {.device = device}).value_or("").empty());
  const auto found = evaluate_all(subject.outputs, subject.feed(), {.device = device});
  const auto expected = evaluate_all(subject.outputs, subject.feed(), {.device = {.threads = 1, .onednn = false}});
  for (std::size_t i = 0; i < found.size(); ++i) CHECK_MESSAGE(near(found[i], expected[i], 0), "result ", i);
}

void check_convolution(const Shape& x, const Shape& w, ConvolutionOptions options, const Device& device) {
  INFO("x ", x, ", w ", w, ", stride ", options.stride, ", padding ", options.padding, ", dilation ", options.dilation,
       ", groups ", options.groups, " on ", describe(device));
  check_against_plain([&](const Vars& in) { return Vars{convolution(in[0], in[1], {}, options)}; }, x, w, device);
}

Device any_device(Dice& dice) {
  const std::vector<Isa> isas = available_isas();
  return {.threads = 1 + static_cast<int>(dice.roll(5)), .isa = dice.pick(isas), .onednn = dice.roll(8) > 0};
}

}  // namespace

TEST_CASE("strided 1x1 convolutions, whose weight gradient oneDNN gets wrong with few channels") {
  for (const int threads : {1, 2}) {
    check_convolution({1, 8, 128, 128}, {16, 8, 1, 1}, {.stride = 2}, {.threads = threads});
    check_convolution({32, 3, 32, 32}, {16, 3, 1, 1}, {.stride = 2}, {.threads = threads});
  }
  for (Index channels = 1; channels <= 34; ++channels)
    check_convolution({2, channels, 12, 10}, {19, channels, 1, 1}, {.stride = 2}, {.threads = 1});
}

TEST_CASE("a sweep of convolutions") {
  for (std::uint64_t seed = 0; seed < seed_count(150); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Index axes = 1 + dice.roll(3);
    const bool depthwise = dice.roll(8) == 0;
    const bool pointwise = dice.roll(4) == 0;
    const Index groups = depthwise ? 1 + dice.roll(20) : dice.pick<Index>({1, 1, 1, 2, 3});
    const auto channels = [&] { return dice.roll(4) == 0 ? 8 * (1 + dice.roll(4)) : 1 + dice.roll(20); };
    const Index inputs = depthwise ? 1 : channels();
    Shape x{dice.pick<Index>({1, 1, 2, 3, 7}), groups * inputs};
    Shape w{groups * (depthwise ? 1 + dice.roll(2) : channels()), inputs};
    ConvolutionOptions options{.stride = {}, .padding = {}, .dilation = {}, .groups = groups};
    const auto most_padding = dice.pick<Index>({0, pointwise ? 0 : 1, 3});
    const auto most_dilation = dice.pick<Index>({1, 1, 3});
    const Index most_pixels = std::array<Index, 3>{600, 30, 8}.at(axes - 1) / dice.pick<Index>({1, 1, 8});
    for (Index axis = 0; axis < axes; ++axis) {
      w.push_back(pointwise ? 1 : 1 + dice.roll(axes == 3 ? 3 : 7));
      options.stride.push_back(dice.pick<Index>({1, 1, 2, 2, 3}));
      options.dilation.push_back(1 + dice.roll(most_dilation));
      x.push_back((w.back() - 1) * options.dilation.back() + 1 + dice.roll(most_pixels));
    }
    for (Index side = 0; side < 2 * axes; ++side) options.padding.push_back(dice.roll(most_padding + 1));
    check_convolution(x, w, options, any_device(dice));
  }
}

TEST_CASE("one image is cut into bands of rows") {
  for (const int threads : {2, 5}) {
    for (const bool onednn : {false, true}) {
      const Device device{.threads = threads, .onednn = onednn};
      check_convolution({1, 16, 41, 40}, {20, 16, 3, 3}, {.padding = 1}, device);
      check_convolution({2, 16, 83, 80}, {20, 16, 2, 3}, {.stride = 3, .padding = {1, 0, 0, 2}}, device);
      check_convolution({1, 12, 3001}, {20, 12, 5}, {.padding = {36, 0}, .dilation = 9}, device);
    }
  }
}

TEST_CASE("a sweep of products") {
  for (std::uint64_t seed = 0; seed < seed_count(150) / 5; ++seed) {
    Dice dice(seed);
    std::array<Index, 3> sizes{1 + dice.roll(dice.roll(2) == 0 ? 20 : 300), 100 + dice.roll(400), 0};
    sizes[2] = (Index{1} << 21) / (sizes[0] * sizes[1]) + 1 + dice.roll(20);  // just large enough for oneDNN
    std::swap(sizes[0], sizes.at(dice.roll(3)));
    const bool flip_a = dice.roll(2) == 0;
    const bool flip_b = dice.roll(2) == 0;
    const Shape a = flip_a ? Shape{sizes[1], sizes[0]} : Shape{sizes[0], sizes[1]};
    const Shape b = flip_b ? Shape{sizes[2], sizes[1]} : Shape{sizes[1], sizes[2]};
    const Device device = any_device(dice);
    INFO("seed ", seed, ": ", a, " by ", b, " on ", describe(device));
    check_against_plain(
        [&](const Vars& in) {
          return Vars{matmul(flip_a ? transpose(in[0]) : in[0], flip_b ? transpose(in[1]) : in[1])};
        },
        a, b, device);
  }
}

#ifdef COTAN_WITH_ONEDNN
TEST_CASE("oneDNN serves ordinary convolutions and products with something other than its reference code") {
  for (const detail::Unknown unknown : {detail::Unknown::x, detail::Unknown::w, detail::Unknown::y}) {
    for (const Index stride : {1, 2}) {
      Preparation node;
      CHECK(cpu::onednn::prepare_convolution(node, {unknown, 64, 32, 64, 1, {{14, 14}, {3}, {stride}, {1}, {1}}}));
    }
  }
  const cpu::Product<float> product{128, 256, 784, {nullptr, 784, 1}, {nullptr, 1, 784}, nullptr, 256};
  CHECK((cpu::onednn::gemm({}, product) != nullptr));
  CHECK((cpu::onednn::gemm({.onednn = false}, product) == nullptr));
}

#ifdef __linux__
TEST_CASE("ever new batch shapes take bounded memory") {
  const auto resident_megabytes = [] {
    Index pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages / 256;
  };
  Trainer trainer(Sequential{Conv1d(8), ReLU(), Conv1d(8), GlobalAveragePool(), Linear(2)}, SoftmaxCrossEntropy(),
                  Sgd());
  Index before = 0;
  for (Index length = 10; length < 400; ++length) {
    trainer.step({randn({2, 8, length}, 1), zeros({2}, DType::i64)});
    if (length == 50) before = resident_megabytes();
  }
  CHECK(resident_megabytes() - before < 15);
}
#endif
#endif
