// Random graphs of matrices whose rows do not line up, at the sizes at which the compiler splits a batch.
#include <map>

#include "support.hpp"

namespace {

/// Cuts or pads a matrix to a shape, at either end of each axis.
Var refitted(const Var& x, const Shape& shape, Dice& dice) {
  Dims before{0, 0};
  Dims after{0, 0};
  for (const int axis : {0, 1}) (dice.roll(2) == 0 ? before : after)[axis] = shape[axis] - x.size(axis);
  return pad(x, before, after, static_cast<double>(dice.roll(2)));
}

/// The first few moves only cut and join, which gives long runs of cheap steps. The last is a loop.
Var random_move(const Var& a, const Var& other, Dice& dice, Index moves) {
  const Index axis = dice.roll(2);
  const Var b = refitted(other, a.shape(), dice);
  const auto weights = [&](Index columns) { return refitted(other, {a.size(1), columns}, dice) / a.size(1); };
  Shape grown = a.shape();
  grown[axis] += dice.pick<Index>({1, 1, 8, 32});
  switch (dice.roll(moves)) {
    case 0: return a + b;
    case 1: return a * b;
    case 2: return a.size(axis) > 8 ? slice(a, axis, {1}) : a;
    case 3: return a.size(axis) > 8 ? slice(a, axis, {1}) - slice(b, axis, {0, -1}) : a;
    case 4: return refitted(a, grown, dice);
    case 5: return slice(a, axis, {.step = -1}) + b;
    case 6: return a.size() < 1 << 15 ? concatenate({sin(a), slice(b, axis, {.step = 1 + dice.roll(3)})}, axis) : a;
    case 7: return transpose(a) * 0.5;
    case 8: return reshape(a, {a.size(1), a.size(0)}) + 1;
    case 9: return a - mean(b, {axis}, {.keep_axes = true});
    case 10: return tanh(matmul(a, weights(dice.pick<Index>({8, 16, 64}))));
    case 11: return matmul(a, weights(a.size(1))) + slice(a, axis, {.step = -1});
    case 12: return a * slice(b, axis, {0, 1});
    case 13: return softmax(a, axis) + relu(b);
    case 14: return sigmoid(a) + a;
    default:
      const auto step = [&](const Vars& h, const Vars& x) -> Scanned {
        const Var next = random_move(random_move(h[0] + x[0], b, dice, 15), h[0], dice, 15);
        const Var kept = tanh(refitted(next, a.shape(), dice));
        return {{kept}, {kept}};
      };
      const Scanned all = scan(step, {a}, {stack({a, b, a, b}, 0)}, {.reverse = axis == 0});
      return all.carried[0] + mean(all.outputs[0], {0});
  }
}

}  // namespace

TEST_CASE("each way to split a batch gives one thread's result") {
  if (testing_gpu()) return;
  std::map<std::string, Index> reached{{"own rows through the loop", 0}, {"  # 2 threads take", 0}, {" tiles", 0}};
  for (std::uint64_t seed = 0; seed < std::max<std::uint64_t>(seed_count(0), 300); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Shape shape{dice.pick<Index>({16, 33, 48, 64, 65, 129, 256, 1024}), dice.pick<Index>({16, 32, 65, 128, 256})};
    const Graph graph;
    const Vars inputs{graph.input("x", shape, DType::f64), graph.input("y", shape, DType::f64)};
    Vars values = inputs;
    for (Index left = 2 + dice.roll(8); left > 0; --left)
      values.push_back(random_move(values.back(), dice.pick(values), dice, seed % 2 == 0 ? 16 : 5));
    Vars roots = gradients(square(values.back()), inputs, {.unreached = Unreached::zeros});
    roots.push_back(values.back());

    const Feed feed{{inputs[0], randn(shape, 1, DType::f64)}, {inputs[1], randn(shape, 2, DType::f64)}};
    const CompileOptions split{.device = {.threads = 2 + static_cast<int>(seed % 3)}};
    const std::vector<Tensor> found = evaluate_all(roots, feed, split);
    const std::vector<Tensor> expected =
        evaluate_all(roots, feed, {.device = {.threads = 1}, .rewrites = {.built_in = false}});
    for (std::size_t i = 0; i < roots.size(); ++i) CHECK(near(found[i], expected[i], 1e-9));
    const std::string plan = compile(roots, split).plan();
    for (auto& [sign, count] : reached) count += plan.find(sign) != std::string::npos ? 1 : 0;
  }
  for (const auto& entry : reached) CHECK_MESSAGE(entry.second >= 3, entry.first);
}
