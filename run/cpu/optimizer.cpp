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

template <class Rule>
class Updater {
 public:
  using Factors = functors::Factors<double>;

  Updater(Preparation& node, const std::vector<UpdateOperands>& operands, const Rule& rule)
      : rule_(rule),
        isa_(node.device.isa),
        now_(node.reserve<Factors>(std::ssize(operands))),
        shares_({}, 0, node.device) {
    std::vector<Index> counts;
    Index work = 0;
    for (const UpdateOperands& own : operands) {
      const Type& weights = node.outputs[own.weights];
      const Index row = own.rows ? weights.size() / weights.shape[0] : 1;
      const Index listed = own.rows ? node.inputs[*own.rows].size() : 0;
      const bool only_listed = own.rows && is_plain_sgd(rule, own.decay);
      parameters_.push_back({own, weights.dtype, weights.size() / row, row, listed, only_listed});
      counts.push_back(only_listed ? listed : weights.size() / row);
      work += counts.back() * row * (1 + own.state_tensors);
    }
    shares_ = {counts, work, node.device};
  }

  void operator()(const Call& call) const {
    auto* now = call.scratch<Factors>(now_);
    std::array<double, 3> before{-1, 0, 0};
    for (const Entry& entry : parameters_) {
      const UpdateOperands& own = entry.operands;
      const Index count = own.step_count ? ++*call.out<Index>(*own.step_count) : 0;
      const std::array moment{*call.in<double>(own.rate), static_cast<double>(count), own.decay};
      *now = moment == before ? now[-1] : rule_.at(moment[0], moment[1], moment[2]);  // Adam's powers are slow
      ++now;
      before = moment;
    }
    shares_.run([&](Index number, Index first, Index last) {
      const Entry& entry = parameters_[number];
      on_float(entry.dtype, [&]<class T>(T) { run<T>(entry, call.scratch<Factors>(now_)[number], call, first, last); });
    });
  }

 private:
  /// A parameter has `rows` of `row` elements, and a sparse gradient lists some of those.
  struct Entry {
    UpdateOperands operands;
    DType dtype;
    Index rows, row, listed;
    bool only_listed;  // whether the other rows stay as they are
  };

  template <class T>
  void run(const Entry& entry, const Factors& now, const Call& call, Index first, Index last) const {
    const auto sweep = on_isa(isa_, [](auto isa) { return &take_step<isa, T, Rule>; });
    functors::Trained<T> tensors = entry.operands.template tensors<T>(call);
    const T* gradient = tensors.g;
    const auto move_rows = [&](Index from, Index to, const T* g) {
      tensors.g = g;
      if (from < to) sweep(rule_, now, tensors, from * entry.row, (to - from) * entry.row);
    };
    if (!entry.operands.rows) return move_rows(first, last, gradient + first);

    const auto* list = call.in<Index>(*entry.operands.rows);
    if (entry.only_listed) {
      tensors.g += first * entry.row;
      const Index count = std::lower_bound(list + first, list + last, entry.rows) - (list + first);
      return on_isa(isa_, [&](auto isa) { take_step_on_rows<isa>(now.rate, tensors, list + first, count, entry.row); });
    }
    for (Index i = std::lower_bound(list, list + entry.listed, first) - list; i < entry.listed && list[i] < last; ++i) {
      move_rows(first, list[i], nullptr);
      move_rows(list[i], list[i] + 1, gradient + i * entry.row);
      first = list[i] + 1;
    }
    move_rows(first, last, nullptr);
  }

  Rule rule_;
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

Kernel prepare_update(Preparation& node, const std::vector<UpdateOperands>& operands,
                      const functors::BuiltInRule& rule) {
  return std::visit([&](const auto& known) -> Kernel { return Updater(node, operands, known); }, rule);
}

}  // namespace cotan::cpu
