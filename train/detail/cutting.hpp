// How a model's inputs may be cut into batches, so that its outputs are those for the whole.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/samples/flow.hpp>
#include <cotan/run/program.hpp>
#include <cotan/train/dataset.hpp>

namespace cotan::detail_ {

/// For a SampleFlow that compares traces.
inline Tensor value_of_constants(const Var& x) { return evaluate_all(x, {}, {.device = {.threads = 1}})[0]; }

struct Cut {
  /// For `make_batches`.
  Index batch;
  bool join_single = false;
  /// If the inputs must be taken whole, the reason.
  std::string why_whole{};

  /// Adds that reason to an error of `compile`, which may be one of memory.
  decltype(auto) explaining(const auto& compile) const {
    try {
      return compile();
    } catch (const Error& error) {
      if (why_whole.empty()) throw;
      fail(error.what(), ". The ", batch, " samples are not cut into batches, because ", why_whole);
    }
  }
};

class Cutter {
 public:
  /// With `merges_totals`, the caller can merge outputs that are sums over the samples, and would rather have batches
  /// than an output that grows with the square of their count.
  Cutter(Layer model, std::uint64_t seed, CompileOptions compiling, bool merges_totals)
      : model_(std::move(model)), seed_(seed), compiling_(std::move(compiling)), merges_totals_(merges_totals) {}

  /// For so many `samples`, of which `inputs` has at least a batch, and at least two if there are so many.
  Cut cut(std::span<const Tensor> inputs, Index samples, Index batch, Line line);

 private:
  Cut find_cut(std::span<const Tensor> inputs, Index samples, Index batch, Line line);
  bool takes_much_memory(const TracedBatch& whole, const TracedBatch& batch) const;
  bool passes_test(std::span<const Tensor> inputs, Index batch, Line line) const;

  struct Known {
    Types whole;
    Index batch;
    Cut cut;
  };

  Layer model_;
  std::uint64_t seed_;
  CompileOptions compiling_;
  bool merges_totals_;
  std::vector<Known> known_;
  std::optional<Graph> witness_;  // goes stale when a layer is switched, and then so is what is known
};

}  // namespace cotan::detail_
