#include <atomic>
#include <cotan/run/cpu/optimizer.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {
namespace {

using functors::UpdateOperands;

/// Shares out several tensors. A thread takes its part of each large one, which is about what it has computed of that
/// gradient, and some of the small ones whole.
class TensorShares {
 public:
  /// Each tensor has a count of items. `work` is their cost in all, in elements of an addition.
  TensorShares(const std::vector<Index>& counts, Index work, const Device& device)
      : threads_(device.threads, work / elements_per_thread, device), shares_(threads_.parts()) {
    constexpr Index least = 1024;
    for (Index tensor = 0; tensor < std::ssize(counts); ++tensor) {
      const Split split(counts[tensor], std::min(threads_.parts(), counts[tensor] / least), device);
      const Index first_part = split.parts() < threads_.parts() ? tensor : 0;
      for (Index part = 0; part < split.parts(); ++part)
        shares_[(first_part + part) % threads_.parts()].push_back({tensor, split.start(part), split.start(part + 1)});
    }
  }

  /// Calls `work(tensor, first, last)`.
  template <class Work>
  void run(const Work& work) const {
    threads_.run([&](Index, Index, Index part) {
      for (const auto& [tensor, first, last] : shares_[part]) work(tensor, first, last);
    });
  }

 private:
  Split threads_;
  std::vector<std::vector<std::array<Index, 3>>> shares_;
};

/// Whether a weight stays as it is where its gradient is zero.
bool only_listed_rows(const functors::SgdStep& step) { return step.momentum == 0 && step.decay == 0; }
bool only_listed_rows(const auto& /*step*/) { return false; }

template <class Step>
class Updater {
 public:
  Updater(Preparation& node, const std::vector<UpdateOperands>& operands, const std::vector<Step>& steps)
      : isa_(node.device.isa), now_(node.reserve<Step>(std::ssize(steps))), shares_({}, 0, node.device) {
    std::vector<Index> counts;
    Index work = 0;
    for (const UpdateOperands& own : operands) {
      const Type& weights = node.outputs[own.weights];
      const Index row = own.rows ? weights.size() / weights.shape[0] : 1;
      const Index listed = own.rows ? node.inputs[*own.rows].size() : 0;
      const Step& step = steps[parameters_.size()];
      parameters_.push_back({own, step, weights.dtype, weights.size() / row, row, listed});
      counts.push_back(own.rows && only_listed_rows(step) ? listed : weights.size() / row);
      work += counts.back() * row * (1 + own.state_tensors);
    }
    shares_ = {counts, work, node.device};
  }

  void operator()(const Call& call) const {
    Step* now = call.scratch<Step>(now_);
    std::tuple<double, Index, double> before{-1, 0, 0};
    for (const Entry& entry : parameters_) {
      const UpdateOperands& own = entry.operands;
      const std::tuple moment{*call.in<double>(own.rate), own.step_count ? ++*call.out<Index>(*own.step_count) : 0,
                              own.decay};
      *now =
          moment == before ? now[-1] : entry.step.at(std::get<0>(moment), std::get<1>(moment));  // which takes powers
      ++now;
      before = moment;
    }
    shares_.run([&](Index number, Index first, Index last) {
      const Entry& entry = parameters_[number];
      on_float(entry.dtype, [&]<class T>(T) { run<T>(entry, call.scratch<Step>(now_)[number], call, first, last); });
    });
  }

 private:
  /// A parameter has `rows` of `row` elements, and a sparse gradient lists some of those.
  struct Entry {
    UpdateOperands operands;
    Step step;
    DType dtype;
    Index rows, row, listed;
  };

  template <class T>
  void run(const Entry& entry, const Step& step, const Call& call, Index first, Index last) const {
    const auto sweep = on_isa(isa_, [](auto isa) { return &take_step<isa, T, Step>; });
    functors::Trained<T> tensors = entry.operands.template tensors<T>(call);
    const T* gradient = tensors.g;
    const auto move_rows = [&](Index from, Index to, const T* g) {
      tensors.g = g;
      if (from < to) sweep(step, tensors, from * entry.row, (to - from) * entry.row);
    };
    if (!entry.operands.rows) return move_rows(first, last, gradient + first);

    const auto* list = call.in<Index>(*entry.operands.rows);
    if constexpr (std::is_same_v<Step, functors::SgdStep>) {
      if (only_listed_rows(step)) {
        tensors.g += first * entry.row;
        const Index count = std::lower_bound(list + first, list + last, entry.rows) - (list + first);
        return on_isa(isa_, [&](auto isa) { take_step_on_rows<isa>(step, tensors, list + first, count, entry.row); });
      }
    }
    for (Index i = std::lower_bound(list, list + entry.listed, first) - list; i < entry.listed && list[i] < last; ++i) {
      move_rows(first, list[i], nullptr);
      move_rows(list[i], list[i] + 1, gradient + i * entry.row);
      first = list[i] + 1;
    }
    move_rows(first, last, nullptr);
  }

  Isa isa_;
  Index now_;  // in scratch memory
  std::vector<Entry> parameters_;
  TensorShares shares_;
};

}  // namespace

Kernel prepare_require_finite(Preparation& node, const functors::ExplainCheck& explain) {
  std::vector<Index> counts;
  std::vector<DType> dtypes;
  Index work = 0;
  for (std::size_t i = 0; i < node.inputs.size(); i += 2) {
    work += counts.emplace_back(node.inputs[i].size());
    dtypes.push_back(node.inputs[i].dtype);
  }
  const auto is_finite = [dtypes, isa = node.device.isa](const Call& call, Index value, Index first, Index last,
                                                         bool scaled) {
    return on_float(dtypes[value], [&]<class T>(T) {
      const auto check = on_isa(isa, [](auto known) { return &all_finite<known, T>; });
      return check(call.in<T>(2 * value) + first, scaled ? *call.in<T>(2 * value + 1) : 1, last - first);
    });
  };
  return [=, shares = TensorShares(counts, work, node.device)](const Call& call) {
    std::atomic<bool> failed = false;
    shares.run([&](Index value, Index first, Index last) {
      if (!is_finite(call, value, first, last, true)) failed = true;
    });
    for (Index value = 0; failed && value < std::ssize(counts); ++value) {
      if (!is_finite(call, value, 0, counts[value], true))
        fail(explain(value, is_finite(call, value, 0, counts[value], false)));
    }
  };
}

Kernel prepare_copies(const Preparation& node) {
  std::vector<Index> counts;
  std::vector<Index> widths;
  Index work = 0;
  for (const Type& type : node.outputs) {
    work += counts.emplace_back(type.size());
    widths.push_back(size_of(type.dtype));
  }
  return [widths, shares = TensorShares(counts, work, node.device)](const Call& call) {
    shares.run([&](Index i, Index first, Index last) {
      std::copy_n(call.in<std::byte>(i) + first * widths[i], (last - first) * widths[i],
                  call.out<std::byte>(i) + first * widths[i]);
    });
  };
}

template <class Step>
Kernel prepare_update(Preparation& node, const std::vector<UpdateOperands>& operands, const std::vector<Step>& steps) {
  return Updater<Step>(node, operands, steps);
}

template Kernel prepare_update(Preparation&, const std::vector<UpdateOperands>&, const std::vector<functors::SgdStep>&);
template Kernel prepare_update(Preparation&, const std::vector<UpdateOperands>&,
                               const std::vector<functors::RmsPropStep>&);
template Kernel prepare_update(Preparation&, const std::vector<UpdateOperands>&,
                               const std::vector<functors::AdamStep>&);

}  // namespace cotan::cpu
