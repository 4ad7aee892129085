// Small random graphs reach every pass, since the limits of tiling are lowered, and give the unoptimized f64 result.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/run/targets.hpp>
#include <map>

#include "random_graphs.hpp"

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
  grown[axis] += dice.pick<Index>({1, 1, 2, 8});
  switch (dice.roll(moves)) {
    case 0: return a + b;
    case 1: return a * b;
    case 2: return a.size(axis) > 3 ? slice(a, axis, {1}) : a;
    case 3: return a.size(axis) > 3 ? slice(a, axis, {1}) - slice(b, axis, {0, -1}) : a;
    case 4: return refitted(a, grown, dice);
    case 5: return slice(a, axis, {.step = -1}) + b;
    case 6: return a.size() < 1 << 9 ? concatenate({sin(a), slice(b, axis, {.step = 1 + dice.roll(3)})}, axis) : a;
    case 7: return transpose(a) * 0.5;
    case 8: return reshape(a, {a.size(1), a.size(0)}) + 1;
    case 9: return a - mean(b, {axis}, {.keep_axes = true});
    case 10: return tanh(matmul(a, weights(dice.pick<Index>({2, 4, 7}))));
    case 11: return matmul(a, weights(a.size(1))) + slice(a, axis, {.step = -1});
    case 12: return a * slice(b, axis, {0, 1});
    case 13: return softmax(a, axis) + cumsum(relu(b), axis) / 8;
    case 14: return sigmoid(a) + max(b, {axis}, {.keep_axes = true});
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

/// A loop over the columns of a matrix, whose rows are samples, or the same written out.
Var recurrence(const Var& a, const Var& other, Dice& dice) {
  const Var weights = refitted(other, {3, 3}, dice) / 3;
  const Index mixing = dice.roll(6);
  const auto step = [&](const Vars& h, const Vars& x) -> Scanned {
    const Var next = tanh(matmul(h[0], weights) + reshape(x[0], {-1, 1}) * h[1]);
    return {{mixing == 0 ? next - mean(next, {0}) : next, h[1] * 0.9}, {mean(next, {1})}};
  };
  Vars state{refitted(a, {a.size(0), 3}, dice), a.graph().constant(1, a.dtype())};
  if (dice.roll(3) > 0)
    return scan(step, state, {a}, {.axis = 1, .reverse = mixing == 1, .recompute = mixing == 2}).outputs[0];
  Vars columns;
  for (Index column = 0; column < a.size(1); ++column) {
    const Scanned one = step(state, {select(a, 1, column)});
    state = one.carried;
    columns.push_back(one.outputs[0]);
  }
  return stack(columns, 1);
}

/// Keeps the shape of pictures [batch, 2, rows, 3], with windows that slide down them.
Var picture_move(const Var& a, const Var& other, const Var& weights, Dice& dice) {
  const Index above = dice.roll(3);
  const Sizes padding{above, 1, 2 - above, 1};
  const ConvolutionOptions halving{.stride = {2, 1}, .padding = 1};
  const Var tokens = reshape(a, {a.size(0), -1, 6});
  switch (dice.roll(10)) {
    case 0: return tanh(convolution(a, weights, {}, {.padding = padding}));
    case 1: return convolution(a, slice(weights, 1, {0, 1}), {}, {.padding = {2, 1}, .dilation = {2, 1}, .groups = 2});
    case 2: return transposed_convolution(tanh(convolution(a, weights, {}, halving)), weights, {}, halving, {1, 0});
    case 3: return max_pool(a + other, 3, {.stride = 1, .padding = padding});
    case 4: return average_pool(a, 3, {.stride = 1, .padding = padding, .count_padding = above == 0});
    case 5: return upsample(average_pool(a, {2, 1}), {2, 1});
    case 6: return silu(batch_norm(a, {.epsilon = 0.1}).y);
    case 7: return convolution(a, slice(slice(weights, 2, {0, 1}), 3, {0, 1}), {}) + other;
    case 8: return reshape(attention(tokens, tokens, tokens, {.causal = above == 0, .heads = 2}), a.shape());
    default: return pad(slice(a, 2, {1}), {0, 0, above / 2, 1}, {0, 0, 1 - above / 2, -1}) * sigmoid(other);
  }
}

/// Some outputs, of which one may come twice.
struct RandomProgram {
  explicit RandomProgram(std::uint64_t seed) : dice(seed), graph(seed % 7 == 0 ? Phase::inference : Phase::train) {
    const auto batch = dice.pick<Index>({1, 2, 5, 8, 13});
    if (seed % 3 == 0) {
      for (const Tensor& value : random_inputs(seed, {batch, 2, 3 + dice.roll(4)}, DType::f64)) add_input(value);
      outputs = random_graph(seed / 3, nullptr, /*kinks=*/true)(inputs);
      return;
    }
    const bool pictures = seed % 3 == 1;
    const Shape shape = pictures ? Shape{batch < 8 ? 1 : batch / 4, 2, dice.pick<Index>({16, 22, 48}), 3}
                                 : Shape{batch + 3, 2 + dice.roll(7)};
    Vars values{add_input(randn(shape, seed, DType::f64)), add_input(randn(shape, seed + 1, DType::f64))};
    const Var weights = pictures ? add_input(randn({2, 2, 3, 3}, seed + 2, DType::f64)) / 4 : Var();
    for (Index left = 2 + dice.roll(8); left > 0; --left) {
      const Var a = values.back();
      const Var other = dice.pick(values);
      if (pictures) {
        values.push_back(picture_move(a, other, weights, dice));
      } else {
        values.push_back(dice.roll(5) == 0 ? recurrence(a, other, dice)
                                           : random_move(a, other, dice, seed % 2 == 0 ? 16 : 5));
      }
    }
    outputs = {values.back(), dice.pick(values), dice.pick(values)};
  }

  Var add_input(const Tensor& value) {
    return feed.emplace_back(inputs.emplace_back(graph.input("x", value.shape(), value.dtype())), value).first;
  }

  std::vector<Tensor> results(const detail_::Compilation& how) const {
    Program program = detail_::compile_step(outputs, how, {});
    for (const auto& [input, value] : feed) program.set(input, value);
    program.fprop();
    std::vector<Tensor> all;
    for (const Var& output : outputs) all.push_back(program.value(output));
    if (how.wrt.empty()) return all;
    for (const Var& output : outputs) program.set_output_gradient(output, randn(output.shape(), 5, DType::f64));
    program.bprop();
    for (const Var& input : inputs) all.push_back(program.gradient(input));
    return all;
  }

  Dice dice;
  Graph graph;
  Vars inputs, outputs;
  Feed feed;
};

detail_::TileLimits lowered_limits(Dice& dice) {
  const auto bytes = dice.pick<Index>({16, 128, 1 << 20});  // the last leaves only the tiles for threads
  return {.large_bytes = bytes,
          .call_bytes = 1,
          .tensor_bytes = bytes,
          .total_bytes = 1 << 20,
          .per_summed_byte = dice.pick<Index>({1, 16}),
          .thread_work = 1,
          .step_work = 1,
          .shared_step_work = dice.pick<Index>({64, 1 << 17}),
          .thread_rows = 1,
          .per_repeated_work = dice.roll(2)};
}

/// Counts the ways in which a plan cuts its batches.
void count_tiles(const detail_::Plan& plan, std::map<std::string, Index>& reached) {
  for (const detail_::Plan::Step& step : plan.steps(detail_::Stage::forward)) {
    const auto* op = step.node != nullptr ? op_cast<detail_::Tiles>(step.node->op) : nullptr;
    if (op == nullptr) continue;
    const detail_::Plan& body = *op->bodies[0];
    const std::string text = message(body);
    reached["unequal tiles"] += op->bodies.size() > 1 ? 1 : 0;
    reached["overlapping tiles"] += op->tiles[1].offsets[0] < body.buffers[body.inputs[0]].bytes ? 1 : 0;
    reached["a scan in a tile"] += text.find(" steps") != std::string::npos ? 1 : 0;
    reached["moments in a tile"] += text.find("moments") != std::string::npos ? 1 : 0;
  }
}

double scale_of(const Tensor& tensor) {
  double largest = 1;
  for (const double value : tensor.to_vector()) largest = std::max(largest, std::abs(value));
  return largest;
}

}  // namespace

TEST_CASE("every pass acts on some small random graph, and changes no result") {
  if (testing_gpu()) return;
  constexpr Index enough = 3;
  std::map<std::string, Index> reached{
      {"unequal tiles", 0}, {"overlapping tiles", 0}, {"a scan in a tile", 0}, {"moments in a tile", 0}};
  const char* first = std::getenv("COTAN_FIRST_SEED");
  const std::uint64_t start = first != nullptr ? std::stoull(first) : 0;
  for (std::uint64_t seed = start; seed < start + std::max<std::uint64_t>(seed_count(0), 900); ++seed) {
    INFO("seed ", seed);
    RandomProgram program(seed);
    Dice& dice = program.dice;
    CompileOptions options{.unreached = Unreached::zeros, .commit = false};
    const Index gradients_from = dice.roll(3);  // nowhere, the backward stage, or the forward stage
    if (gradients_from == 1) options.wrt = program.inputs;
    if (gradients_from == 2)
      std::ranges::copy(gradients(square(program.outputs[0]), program.inputs, {.unreached = Unreached::zeros}),
                        std::back_inserter(program.outputs));

    options.device.threads = 1 + static_cast<int>(dice.roll(4));
    detail_::Compilation how = detail_::compilation_for(options);
    how.target.tiles = lowered_limits(dice);
    options.device.threads = 1;
    options.rewrites.built_in = options.reuse_buffers = false;
    const std::vector<Tensor> expected = program.results(detail_::compilation_for(options));
    const std::vector<Tensor> found = program.results(how);
    for (std::size_t i = 0; i < found.size(); ++i)
      CHECK_MESSAGE(near(found[i], expected[i], 1e-9 * scale_of(expected[i])), "result ", i);

    if (seed >= start + 900) continue;  // the rest only counts, and takes longer
    const detail_::Computation computation{program.inputs, program.outputs, {}, {}};
    const detail_::Plan plan = detail_::plan_program(computation, how);
    count_tiles(plan, reached);
    for (const std::string& pass : detail_::built_in_passes()) {
      how.rewrites.skip = {pass};
      if (reached[pass] < enough && message(detail_::plan_program(computation, how)) != message(plan)) ++reached[pass];
    }
  }
  for (const auto& entry : reached) CHECK_MESSAGE(entry.second >= enough, entry.first);
}
