#include "support.hpp"

TEST_CASE("slices follow Python") {
  const Var x = Graph().constant(Tensor({5}, {0, 1, 2, 3, 4}));
  constexpr Index huge = std::numeric_limits<Index>::max();
  const auto taken = [&](const Range& range) { return evaluate(slice(x, 0, range)).to_vector<Index>(); };
  CHECK(taken({.step = -1}) == std::vector<Index>{4, 3, 2, 1, 0});
  CHECK(taken({-100, huge, 3}) == std::vector<Index>{0, 3});
  CHECK(taken({huge, -huge - 1, -huge - 1}) == std::vector<Index>{4});
  CHECK(taken({3, -5, -1}) == std::vector<Index>{3, 2, 1});
  CHECK(taken({3, 1}).empty());
  CHECK(taken({1, 3, -1}).empty());
  CHECK(taken({1, 1, 2}).empty());
}

TEST_CASE("the gradient of T slices takes one pass over the tensor") {
  const auto bytes_and_ops = [](Index steps) {
    const Var x = Graph().input("x", {steps, 64});
    Var total = select(x, 0, 0);
    for (Index t = 1; t < steps; ++t) total = tanh(total) + select(x, 0, t);
    const Program program = compile(total, {.wrt = x, .rewrites = {.skip = {"fuse"}}, .reuse_buffers = false});
    CHECK(count_ops(program, "slice gradient") == 1);
    return program.arena_bytes();  // without reuse, this is all that is written
  };
  CHECK(bytes_and_ops(1000) < 11 * bytes_and_ops(100));
}

TEST_CASE("large pieces on every device, between layers that run channels-last") {
  const auto function = [](const Var& x, const Var& w, const Var& indices) {
    const Var h = convolution(x, w);
    return max_pool(
        gather(pad(concatenate({h, slice(h, 3, {.step = -1})}, 1), {0, 0, 1, -2}, {0, 1, 0, 3}), 2, indices), 1);
  };
  const std::vector<Tensor> inputs{randn({5, 2, 41, 43}, 1, DType::f64), randn({7, 2, 1, 1}, 2, DType::f64),
                                   rand_integers({50}, 42, 3)};
  const Results expected = run(function, inputs, {.device = {.threads = 1}, .rewrites = {.built_in = false}});
  for (const Device& device : all_devices()) CHECK(near(run(function, inputs, {.device = device}), expected, 1e-11));
}

TEST_CASE("empty pieces") {
  const auto function = [](const Var& a, const Var& b) {
    return pad(concatenate({a, b, slice(b, 0, {.step = -1})}, 1), {0, 0}, {0, 1}, 9);
  };
  CHECK(near(run(function, {ones({1, 1}), zeros({1, 0})}).y, {1, 9}));
  CHECK(run([](const Var& x, const Var& i) { return softmax(gather(x, 0, i), 0); },
            {ones({2, 3}), zeros({0}, DType::i64)})
            .gradients[0] == zeros({2, 3}));
}

TEST_CASE("what does not fit is refused with its values") {
  const Graph graph;
  const Var x = graph.constant(zeros({3, 4}));
  CHECK_FAILS("index 3 is outside the 3 entries", evaluate(gather(x, 0, graph.constant(Tensor({2}, {0, 3})))));
  CHECK_FAILS("index -1 is outside", evaluate(embedding(x, graph.constant(Tensor({}, {-1})))));
  CHECK_FAILS("must be i64", gather(x, 0, x));
  CHECK_FAILS("step must not be 0", slice(x, 0, {.step = 0}));
  CHECK_FAILS("axis 2 is outside rank 2", slice(x, 2, {}));
  CHECK_FAILS("position 3 is outside", select(x, 0, 3));
  CHECK_FAILS("add up to 3, not 4", split(x, 1, {1, 2}));
  CHECK_FAILS("3 does not fall into 2", split_evenly(x, 0, 2));
  CHECK_FAILS("may differ only in axis 0", concatenate({x, transpose(x)}, 0));
  CHECK_FAILS("too few elements", pad(x, {-2, 0}, {-2, 0}));
  CHECK_FAILS("at most 8 axes", stack({graph.input("y", Shape::filled(8, 1))}, 0));
  CHECK_FAILS("the weight must be [4,", transposed_convolution(reshape(x, {1, 4, 3}), reshape(x, {2, 2, 3})));
  CHECK_FAILS("factor must be at least 1", upsample(reshape(x, {1, 4, 3}), 0));
}
