// Exported streams.
#include <fstream>

#include "causal_models.hpp"
#include "harness.hpp"
#include "history_cases.hpp"
#include "sequences.hpp"

namespace {

/// A model's C stream, and calls of it beside what they must give.
class StreamCheck {
 public:
  /// Each input with the steps has them on `axis`, and as many as the first. The export gets a block of `given`.
  StreamCheck(const Layer& model, std::vector<Tensor> sequence, Index axis, Index given, COptions options = {})
      : sequence_(std::move(sequence)),
        axis_(axis),
        length_(sequence_[0].size(axis)),
        predictor_(model, {.whole = true}),
        whole_(predictor_.call(sequence_)),
        files(model, types_in(cut(sequence_, 0, given)), types_in(whole_), streaming(std::move(options))) {}

  /// The next steps. An output with the steps is a part of the whole sequence's, and any other is that of the steps so
  /// far.
  void add(StreamFunction function, Index steps, bool in_place = false) {
    std::vector<Tensor> outputs = whole_;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Index size = whole_[i].rank() > 2 ? whole_[i].size(axis_) : 0;
      outputs[i] = size > 0    ? part_of(whole_[i], axis_, {done_ * size / length_, (done_ + steps) * size / length_})
                   : steps > 0 ? predictor_.call(cut(sequence_, 0, done_ + steps))[i]
                               : Tensor(whole_[i].type());
    }
    calls_.push_back({function, cut(sequence_, done_, steps), static_cast<int>(steps), types_in(outputs), in_place});
    expected_.push_back({0, outputs});
    done_ += steps;
  }

  /// The last call again, which is refused and leaves the stream where it was.
  void add_refused(int steps, bool in_place = false) {
    CCall call = calls_.back();
    call.steps = steps;
    call.in_place = in_place;
    calls_.push_back(call);
    expected_.push_back({3, {}});
  }

  void reset() {
    calls_.push_back({model_reset, {}});
    expected_.push_back({0, {}});
    done_ = 0;
  }

  Outcome holds(const std::string& compiler = "sanitized") const {
    const std::vector<CResult> found = files.run(calls_, compiler);
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (const Outcome outcome = agree(found[i], expected_[i], 2e-5); !outcome)
        return {message("call ", i, " of ", calls_[i].steps, " steps: ", outcome)};
    }
    return {};
  }

 private:
  static COptions streaming(COptions options) {
    options.stream = true;
    return options;
  }

  static Types types_in(const std::vector<Tensor>& tensors) {
    Types types;
    for (const Tensor& tensor : tensors) types.push_back(tensor.type());
    return types;
  }

  std::vector<Tensor> cut(std::vector<Tensor> inputs, Index first, Index count) const {
    for (Tensor& x : inputs) {
      if (x.rank() > axis_ && x.size(axis_) == length_) x = part_of(x, axis_, {first, first + count});
    }
    return inputs;
  }

  std::vector<Tensor> sequence_;
  Index axis_, length_;
  Predictor predictor_;
  std::vector<Tensor> whole_;
  Index done_ = 0;
  std::vector<CCall> calls_;
  std::vector<CResult> expected_;

 public:
  CFiles files;
};

/// Adds to each step the one before it, by its own means. With `by_blocks`, it adds the block before it.
Layer own_echo(bool by_blocks) {
  return [=](const Var& x) {
    const Graph& graph = x.graph();
    const Index delay = by_blocks ? x.size(1) : 1;
    const Parameter last = graph.stream_state({x.dtype(), {x.size(0), delay, x.size(2)}});
    const Var all = concatenate({graph.parameter(last), x}, 1);
    graph.update(last, slice(all, 1, {-delay}));
    return x + slice(all, 1, {0, -delay});
  };
}

}  // namespace

TEST_CASE("the ops of a history give in C what their lowerings give") {
  std::vector<Exported> fast;
  std::vector<Exported> plain;
  std::vector<CCall> calls;
  for (std::uint64_t seed = 0; seed < seed_count(30); ++seed) {
    const HistoryCase one(seed, false);
    for (std::uint64_t call = 0; call < 12; ++call) calls.push_back({fast.size(), one.inputs(call)});
    fast.emplace_back(one.outputs);
    plain.emplace_back(HistoryCase(seed, true).outputs);
  }
  const std::vector<CResult> expected = run_in_library(plain, calls);
  const CFiles files(fast);
  for (const std::string& compiler : c_compilers()) {
    const std::vector<CResult> found = files.run(calls, compiler);
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const std::size_t seed = calls[i].function;
      REQUIRE_MESSAGE(agree(found[i], expected[i], seed % 3 == 0 ? 1e-5 : 0), "seed ", seed, " under ", compiler);
    }
  }
}

TEST_CASE("a history in C is written in place, and only by a call that succeeds") {
  const Graph graph(Phase::inference);
  const Parameter history(zeros({1, 10'000, 1}), Role::setting);
  const Var rows = graph.input("rows", {1, 2}, DType::i64);
  const Var now = graph.constant(20'000, DType::i64);
  const Var old = graph.parameter(history);
  const Var block = reshape(cast(rows, DType::f32), {1, 2, 1});
  graph.update(history, apply(detail_::Record{}, old, block, now, graph.constant(2, DType::i64)));
  const Var oldest = apply(detail_::Recall{2}, block, old, now, graph.constant(0, DType::f32));
  std::vector<Exported> functions;
  functions.emplace_back(Vars{oldest, embedding(graph.constant(tensor({3, 1}, {4, 5, 6})), rows)});
  CHECK(CFiles(functions).number("MODEL_MEMORY_BYTES") < 41'000);
  const auto call = [](double last) { return CCall{0, {tensor({1, 2}, {1, last}, DType::i64)}}; };
  const std::vector<CResult> results = check_against_library(functions, {call(2), call(3), call(0)}, 0);
  CHECK(results[1].status == 1);
  CHECK(results[2].outputs[0] == tensor({1, 2, 1}, {1, 2}));
}

TEST_CASE("a random model's stream in C gives the whole sequence's outputs, in blocks of any sizes") {
  Index streamed = 0;
  for (std::uint64_t seed = 0; streamed < static_cast<Index>(seed_count(6)); ++seed) {
    const RandomStream random = random_stream(seed);
    if (!random.is_causal) continue;
    INFO("seed ", seed, ": ", random.description);
    Dice dice(seed);
    const Index unit = random.stride;
    const Index given = dice.pick<Index>({1, 3}) * unit;
    StreamCheck check(random.model, {randn({1 + dice.roll(2), 160 * unit, 4}, seed)}, 1, given,
                      {.longest_stream = 10'000, .stream_axis = 1});
    check.add(model_stream, 5 * unit);
    check.reset();
    for (const Index units : {dice.roll(4), Index{0}, 49 + dice.roll(32), Index{1}, dice.roll(48)}) {
      check.add(model_stream, units * unit);
      check.add(model_run, given);
    }
    CHECK(check.holds());
    ++streamed;
  }
}

TEST_CASE("a stream in C takes rows of any length, in place, and only multiples of its stride") {
  const Sequential net{Conv1d(3, {.dilation = 40, .causal = true}), Tanh(), Conv1d(2, {.causal = true})};
  StreamCheck rows(net, {randn({2, 2, 400}, 1)}, 2, 64);
  for (const Index steps : {63, 1, 0, 130, 7, 64}) rows.add(model_stream, steps, /*in_place=*/true);
  rows.add_refused(-1);
  rows.add(model_run, 64);
  for (const std::string& compiler : c_compilers()) CHECK(rows.holds(compiler));

  const Layer halving = Conv1d(8, {.stride = 2, .layout = Layout::channels_last, .causal = true});
  StreamCheck strided(halving, {randn({1, 200, 1}, 1)}, 1, 4);
  strided.add(model_stream, 134);
  strided.add_refused(133);
  strided.add_refused(134, /*in_place=*/true);
  strided.add(model_stream, 6);
  CHECK(strided.holds());
  CHECK_FAILS("stride 2", export_c(halving, {{DType::f32, {1, 3, 1}}}, "refused.c", {.stream = true}));
  for (const char* part : {"a multiple of 2.", "output0: f32[1,steps / 2,8]", "but not output0 that of input0"})
    CHECK(strided.files.text("model.h").find(part) != std::string::npos);
}

TEST_CASE("a stream in C has inputs and outputs of any dtypes, with and without steps") {
  const Embedding table(9, 3);
  const GRU reader(3);
  const Layer net = LambdaLayer({{"table", table}, {"reader", reader}},
                                [](const NamedParts& parts, const Var& ids, const Var& x, const Var& gain) {
                                  const Var y = parts["reader"](parts["table"](ids) + cast(x, DType::f32)) * gain;
                                  return Vars{y, select(y, 1, -1), x > 0};
                                });
  StreamCheck check(net, {rand_integers({2, 150}, 9, 1), randn({2, 150, 3}, 2, DType::f64), randn({3}, 3)}, 1, 2);
  for (const Index steps : {0, 3, 1, 77, 61}) check.add(model_stream, steps);
  CHECK(check.holds());
}

TEST_CASE("a stream in C stops at the first bad step") {
  const Sequential net{Embedding(9, 4), MultiheadAttention(2, {.causal = true})};
  const Tensor ids = rand_integers({1, 100}, 9, 1);
  const Tensor whole = Predictor(net)(ids);
  const CFiles files(net, {{DType::i64, {1, 1}}}, {{DType::f32, {1, 1, 4}}}, {.stream = true, .longest_stream = 99});
  const auto call = [](const Tensor& block) {
    return CCall{model_stream, {block}, static_cast<int>(block.size()), {{DType::f32, {1, block.size(), 4}}}};
  };
  const auto up_to = [&](Index first, Index bad) {
    return padded_with(part_of(whole, 1, {first}), full({1}, static_cast<double>(bad - first)), 0);
  };
  Tensor spoiled = ids;
  spoiled.view<Index>()[70] = 9;
  const std::vector<CResult> found = files.run({call(spoiled), call(part_of(ids, 1, {70}))});
  CHECK(agree(found[0], {1, {up_to(0, 70)}}, 1e-5));
  CHECK(agree(found[1], {1, {up_to(70, 99)}}, 1e-5));
}

TEST_CASE("the lengths of a stream in C count the steps of the whole call") {
  const LSTM net(3);
  const CFiles files(net, {{DType::f32, {2, 1, 2}}, {DType::i64, {2}}}, {{DType::f32, {2, 1, 3}}}, {.stream = true});
  Predictor library(net, {.stream = true});
  std::vector<CCall> calls;
  std::vector<CResult> expected;
  for (const std::vector<double>& lengths : {std::vector<double>{70, 17}, {0, 66}, {71, 1}, {3, 70}}) {
    const std::vector inputs{randn({2, 70, 2}, calls.size()), tensor({2}, lengths, DType::i64)};
    calls.push_back({model_stream, inputs, 70, {{DType::f32, {2, 70, 3}}}});
    expected.push_back(lengths[0] > 70 ? CResult{1, {zeros({2, 70, 3})}} : CResult{0, library.call(inputs)});
  }
  const std::vector<CResult> found = files.run(calls);
  for (std::size_t i = 0; i < calls.size(); ++i) CHECK(agree(found[i], expected[i], 1e-5));
}

TEST_CASE("a layer with state of its own streams in C, by whole blocks if that state follows them") {
  const Tensor x = generate({DType::f32, {1, 75, 1}}, [](Index i) { return i + 1; });
  const Type block{DType::f32, {1, 3, 1}};
  for (const Index delay : {1, 3}) {
    const CFiles files(own_echo(delay > 1), {block}, {block}, {.stream = true});
    const auto expected = generate(x.type(), [&](Index i) { return i + 1 + std::max<Index>(i + 1 - delay, 0); });
    const std::vector<CResult> found =
        files.run({{model_stream, {x}, 75, {x.type()}}, {model_stream, {x}, 2, {x.type()}}});
    CHECK(agree(found[0], {0, {expected}}, 0));
    CHECK(found[1].status == (delay > 1 ? 3 : 0));
  }
}

TEST_CASE("a model of fixed sizes runs once for each block") {
  const Linear net(2);
  const Tensor x = randn({5, 3}, 1);
  const Tensor y = Predictor(net)(x);
  const CFiles files(net, {{DType::f32, {1, 3}}}, {{DType::f32, {1, 2}}}, {.stream = true});
  CHECK(agree(files.run({{model_stream, {x}, 5, {y.type()}}})[0], {0, {y}}, 1e-6));
  CHECK(files.text("model.h").find("input0: f32[steps,1,3]") != std::string::npos);

  const Layer of_four = [](const Var& block) { return reshape(own_echo(false)(reshape(block, {1, 4, 1})), {1, 4, 1}); };
  const Type four{DType::f32, {1, 4, 1}};
  const CFiles fixed(of_four, {four}, {four}, {.stream = true});
  CHECK(agree(fixed.run({{model_stream, {ones({1, 8, 1})}, 8, {{DType::f32, {1, 8, 1}}}}})[0],
              {0, {tensor({1, 8, 1}, {1, 2, 2, 2, 2, 2, 2, 2})}}, 0));
  CHECK_FAILS("does not count steps", CFiles(net, {{DType::f32, {1, 3}}}, {}, {.stream = true, .stream_axis = 1}));
  CHECK_FAILS("needs the option stream", CFiles(net, {{DType::f32, {1, 3}}}, {}, {.stream_axis = 1}));
}

TEST_CASE("the pieces of a stream in C share their constants, and keep within their working memory") {
  const Layer conv = Conv1d(128, {.dilation = 8, .layout = Layout::channels_last, .causal = true});
  const Sequential net{Linear(128), conv, GRU(128), Linear(32)};
  const Type step{DType::f32, {1, 1, 8}};
  const CFiles fast(net, {step}, {}, {.stream = true});
  const CFiles small(net, {step}, {}, {.stream = true, .stream_work_bytes = 0});
  CHECK(fast.number("MODEL_CONSTANT_BYTES") < 1.01 * static_cast<double>(small.number("MODEL_CONSTANT_BYTES")));
  CHECK(small.number("MODEL_MEMORY_BYTES") < 16'000);
  CHECK(fast.number("MODEL_MEMORY_BYTES") < 16'000 + (256 << 10));
  CHECK(fast.text().find("size == 16") != std::string::npos);

  const ScratchFolder folder;
  const Layer strided = Conv1d(2, {.stride = 128, .causal = true});
  Predictor{strided}(zeros({1, 1, 128}));
  export_c(strided, {{DType::f32, {1, 1, -1}}}, folder.path() / "a.c", {.stream = true, .stream_axis = -1});
  std::ifstream header(folder.path() / "a.h");
  CHECK(std::string(std::istreambuf_iterator(header), {}).find("input0: f32[1,1,128]") != std::string::npos);
}
