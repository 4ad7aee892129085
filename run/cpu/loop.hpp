// Runs a Loop block by block. Each instruction is one call for a whole block, and what passes between instructions
// stays in a few small temporary arrays, and so in the first-level cache.
#pragma once

#include <cotan/compiler/target.hpp>
#include <cotan/run/cpu/block_calls.hpp>
#include <cotan/run/cpu/nest.hpp>

namespace cotan::cpu {

/// A block lies within a loop's last two axes. If those are short, this makes a longer axis the last but one.
detail_::Loop with_long_rows(detail_::Loop loop);

/// A loop that only moves pairs of f32, as a spectrum's transpose does, moves them faster as f64.
detail_::Loop with_pairs_joined(detail_::Loop loop, const Preparation& node);

class LoopKernel {
 public:
  /// As an epilogue, it is given the count of the parts that will call `run`.
  LoopKernel(Preparation& node, const detail_::Loop& loop, std::optional<Index> parts = {});

  void operator()(const Call& call) const;

  /// That is `start`, then `run` on ranges that cover the elements, and then `finish`. The ranges of one part come in
  /// order, on one thread.
  void start(const Call& call) const;
  void run(const Call& call, Index first, Index last, Index part) const;
  void finish(const Call& call) const;

  /// The same work as a list of calls, if it is one block, for one thread, and reduces nothing.
  std::optional<BlockCalls> as_calls() const;

 private:
  class Builder;

  /// Each is a tensor of the nest. The totals of reductions are in scratch memory.
  struct Operand : Address {
    Index row_step;  // in bytes
    Index column_step;
    Index element_bytes;
  };

  struct Operation {
    BlockFunction function;
    std::array<std::uint8_t, 4> operands;  // the result first
    std::size_t count;                     // of those
    bool flat;                             // whether all rows of a block can be taken as one
  };

  /// There are `copies_` of the totals, `totals_pitch_` apart from `scratch`: one for each part, unless the parts each
  /// gather other totals. If those are many, threads share the clearing and the merging.
  struct Reduction {
    int output;
    DType dtype;
    bool is_max;
    Index count;
    Index scratch;
    Split split{};
  };

  static constexpr std::size_t most_operands = 256;

  void share_out(const detail_::Loop& loop, Index cost, const Device& device);
  void run_block(const Call& call, const Rectangle& rectangle, Index part) const;

  LoopNest nest_;
  LoopNest::Limits block_{};
  std::vector<Operand> operands_;
  std::vector<Operation> operations_;
  std::vector<Reduction> reductions_;
  Index temporary_bytes_ = 0;
  Index totals_pitch_ = 0;
  Index copies_ = 1;
};

/// The loop that a product or a norm passes its first output to, if its node has one.
class Epilogue {
 public:
  Epilogue() = default;
  /// So many parts may call `run` at a time.
  Epilogue(detail_::StepPreparation& node, Index parts) {
    if (node.epilogue != nullptr) loop_.emplace(node, *node.epilogue, parts);
  }

  bool exists() const { return loop_.has_value(); }

  /// Calls `work()`, which must `run` the epilogue once on each element, when it has finished that.
  template <class Work>
  void around(const Call& call, const Work& work) const {
    if (loop_) loop_->start(call);
    work();
    if (loop_) loop_->finish(call);
  }
  void run(const Call& call, Index first, Index last, Index part) const {
    if (loop_) loop_->run(call, first, last, part);
  }

 private:
  std::optional<LoopKernel> loop_;
};

}  // namespace cotan::cpu
