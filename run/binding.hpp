// Binding turns the steps of a stage into one flat array of functions with their final arguments. It works as a linker
// does: the array is laid out once, with a list of the places in it where the address of a buffer belongs.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <cotan/run/cpu/elementwise.hpp>
#include <cstring>

namespace cotan::detail_ {

/// It is constant. What is bound lies in memory of the caller's, so several threads can each bind and run a copy.
class Binding {
 public:
  /// The pointer at `place` of that memory is to be `offset` bytes into a buffer of the plan.
  struct Relocation {
    Index place;
    Id buffer;
    Index offset;

    void set(std::byte* memory, const std::byte* address) const {
      address += offset;
      std::memcpy(memory + place, &address, sizeof address);
    }
  };

  /// The plan must outlast it.
  Binding(const Plan& plan, Stage stage);

  Index bytes() const { return bytes_; }
  bool empty() const { return calls_.empty(); }
  const std::vector<Relocation>& relocations() const { return relocations_; }

  /// Fills `memory`, which is aligned to a cache line, with all but the relocations.
  void lay_out(std::byte* memory) const;

  /// Runs the steps from `first` up to `last`, which are all by default. If a kernel throws, `explain(step, error)` may
  /// throw a better error.
  template <class Explain>
  void run(std::byte* memory, cuda::Queue& queue, const Explain& explain) const {
    run(memory, queue, explain, 0, starts_.size() - 1);
  }
  template <class Explain>
  void run(std::byte* memory, cuda::Queue& queue, const Explain& explain, std::size_t first, std::size_t last) const {
    const auto* const all = reinterpret_cast<const BoundCall*>(memory);
    for (const BoundCall *call = all + starts_[first], *end = all + starts_[last]; call != end; ++call) {
      if (const auto& [function, rows, columns, blocks, whole] = *call; function != nullptr) {
        function(rows, columns, blocks[0], blocks[1], blocks[2], blocks[3]);
        continue;
      }
      try {
        run_whole(kernels_[call->whole], memory, queue);
      } catch (const std::exception& error) {
        explain(*kernels_[call->whole].step, error);
        throw;
      }
    }
  }

 private:
  /// Without a function, it calls a whole kernel: an entry of `kernels_`.
  struct BoundCall {
    cpu::BlockFunction function = nullptr;
    Index rows = 0, columns = 0;
    std::array<cpu::Block, 4> blocks{};
    std::size_t whole = 0;
  };

  struct WholeKernel {
    const Kernel* kernel;
    const Plan::Step* step;
    Index operands;  // the place of the addresses of its inputs, its outputs and its scratch memory
  };

  static void run_whole(const WholeKernel& whole, std::byte* memory, cuda::Queue& queue) {
    void* const* inputs = reinterpret_cast<void* const*>(memory + whole.operands);
    void* const* outputs = inputs + whole.step->inputs;
    queue.reporter = whole.step->reporter;
    (*whole.kernel)({inputs, outputs, static_cast<std::byte*>(outputs[whole.step->outputs]), &queue});
  }

  void add_calls(const Plan& plan, const Plan::Step& step);

  std::vector<BoundCall> calls_;
  std::vector<std::size_t> starts_{0};  // of each step among the calls
  std::vector<WholeKernel> kernels_;
  std::vector<Relocation> relocations_;
  std::vector<Relocation> to_temporaries_;
  Index temporaries_ = 0;  // their place
  Index bytes_ = 0;
};

}  // namespace cotan::detail_
