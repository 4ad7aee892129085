// Streams of the ops that read and write a history, at random sizes, beside their lowerings.
#pragma once

#include <cotan/ops/nodes/history.hpp>

#include "support.hpp"

/// A graph whose inputs are a block and its count of real steps. It keeps the history and the time as state.
struct HistoryCase {
  /// The same seed gives the same case, of the ops or else of their lowerings.
  HistoryCase(std::uint64_t seed, bool is_lowered) : dice_(seed), seed_(seed), is_lowered_(is_lowered) {
    const bool attends = seed % 3 == 0;
    const DType dtype =
        attends ? dice_.pick<DType>({DType::f32, DType::f64})
                : dice_.pick<DType>({DType::f32, DType::f32, DType::f64, DType::f16, DType::i64, DType::boolean});
    const Index heads = attends ? 1 + dice_.roll(3) : 1;
    const auto repeats = dice_.pick<Index>({1, 1, 2, 5});
    const auto steps = dice_.pick<Index>({1, 1, 2, 3, 7, 20, 70});
    capacity_ = dice_.pick<Index>({0, 1, 2, 3, 8, 13, 150});
    block = graph_.input("block", {repeats, steps, heads * dice_.pick<Index>({1, 2, 3, 4, 8, 16, 21, 32})}, dtype);
    count = graph_.input("count", {}, DType::i64);
    const Parameter time(zeros({}, DType::i64), Role::setting);
    now_ = graph_.parameter(time);
    graph_.update(time, now_ + count);
    outputs = {attends ? attended(heads) : recalled()};
  }

  /// The block and the count of a call. The first fills the history only in part, and the fourth has no real step.
  std::vector<Tensor> inputs(std::uint64_t call) const {
    const Index steps = block.size(1);
    const Index real = call == 3 ? 0 : call % 2 == 1 ? steps : 1 + Stream(seed_).below(steps, call);
    return {noise(block.type(), call), full({}, static_cast<double>(real), DType::i64)};
  }

  Var block, count;
  Vars outputs;

 private:
  Tensor noise(const Type& type, std::uint64_t number) const {
    const Stream stream = Stream(seed_).fork(static_cast<Index>(number));
    const double scale = type.dtype == DType::i64 ? 1000 : 1;
    return generate(type, [&](Index i) {
      return type.dtype == DType::boolean ? static_cast<double>(stream.below(2, i)) : scale * stream.normal(i);
    });
  }

  Var applied(const auto& op, const Vars& operands) const {
    return is_lowered_ ? op.lower(operands)[0] : apply(op, operands);
  }

  Var history_of(const Var& x) const {
    const Parameter history(Tensor({x.dtype(), {x.size(0), capacity_, x.size(2)}}), Role::setting);
    Var old = graph_.parameter(history);
    graph_.update(history, applied(detail_::Record{}, {old, x, now_, count}));
    return old;
  }

  Var recalled() {
    const Index last = capacity_ + block.size(1) - 1;
    const Index taps = 1 + dice_.roll(std::min<Index>(last + 1, dice_.pick<Index>({1, 3, 30})));
    const Index dilation =
        1 + dice_.roll(dice_.roll(2) == 0 ? 1 : std::max<Index>(last / std::max<Index>(taps - 1, 1), 1));
    const auto stride = dice_.pick<Index>({1, 1, 2, 3});
    const Index most = (last - (taps - 1) * dilation) / stride + 1;
    const Var history = history_of(block);
    const Var before = graph_.constant(noise(dice_.roll(2) == 0 ? history.type() : Type{block.dtype(), {}}, 99));
    return applied(detail_::Recall{dice_.roll(2) == 0 ? most : 1 + dice_.roll(most), stride, taps, dilation},
                   {block, history, now_, before});
  }

  Var attended(Index heads) {
    const Var keys = slice(block, 2, {.step = -1});
    const Var values = dice_.roll(2) == 0 ? block : concatenate({block, -keys}, 2);
    return applied(detail_::CachedAttention{heads, 0.3},
                   {block, keys, values, history_of(keys), history_of(values), now_});
  }

  Dice dice_;
  std::uint64_t seed_;
  bool is_lowered_;
  Graph graph_{Phase::inference};
  Index capacity_ = 0;
  Var now_;
};
