#include <cmath>
#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/cpu/norm.hpp>

namespace cotan::cpu {
namespace {

/// The passes over one shape, on all threads. Every pass gives a thread the same part of the data, so that it finds
/// it in its own cache.
template <class T>
class NormPasses {
 public:
  /// `channels` has the rank of `shape`, and size 1 on the reduced axes.
  NormPasses(detail_::StepPreparation& node, const Shape& shape, const Shape& channels);

  Index channels() const { return channels_; }

  /// How many elements each channel has.
  double count() const { return count_; }

  /// The mean and the biased variance. Channels without elements get 0 for both.
  void moments(const Call& call, const T* x, double* mean, double* variance) const;

  void sums(const Call& call, const T* g, const T* x, const double* centre, double* g_sum, double* gx_sum) const;

  /// The centre and the shift may both be null, for zero.
  void affine(const Call& call, const T* x, const Coefficients& coefficients, T* y) const;
  void combine(const Call& call, const T* g, const T* x, const Coefficients& coefficients, T* dx) const;

 private:
  Totals totals(const Call& call, Index copy) const;

  /// Runs `work(rectangle, walk, totals)` with totals that start from zero, and then `merge(first, last)` on ranges of
  /// channels.
  template <class Work, class Merge>
  void reduce(const Call& call, const Work& work, const Merge& merge) const;

  /// Runs `work(rectangle, walk)`, which writes the first output, and the epilogue.
  template <class Work>
  void write(const Call& call, const Work& work) const;

  Rounded<T> rounded(const Call& call, const Coefficients& exact) const;

  LoopNest nest_;
  PassFunctions<T> functions_;
  Index channels_;
  Index pitch_;  // the channels, padded so that threads share no cache line
  double count_;
  Index copies_;  // of the totals: one for each part, unless each channel lies in one part
  Split each_channel_;
  Index scratch_;
  Epilogue epilogue_;
};

template <class T>
NormPasses<T>::NormPasses(detail_::StepPreparation& node, const Shape& shape, const Shape& channels)
    : nest_(detail_::Access::broadcast(channels, shape), node.device),
      functions_(on_isa(node.device.isa, [](auto isa) { return pass_functions<isa, T>(); })),
      channels_(element_count(channels)),
      pitch_(detail_::round_up(channels_, detail_::cache_line / Index{sizeof(float)})),
      count_(static_cast<double>(element_count(shape)) / static_cast<double>(std::max<Index>(channels_, 1))),
      copies_(detail_::Access::broadcast(channels, shape).strides == Dims{1, 0} ? 1 : nest_.parts()),
      each_channel_(channels_, 3 * channels_ * copies_ / elements_per_thread, node.device),
      scratch_(node.reserve<double>(pitch_ * std::max<Index>(5, 3 * copies_))),  // coefficients, or totals
      epilogue_(node, nest_.parts()) {}

template <class T>
Totals NormPasses<T>::totals(const Call& call, Index copy) const {
  double* start = call.scratch<double>(scratch_) + 3 * copy * pitch_;
  return {start, start + pitch_, start + 2 * pitch_};
}

template <class T>
template <class Work, class Merge>
void NormPasses<T>::reduce(const Call& call, const Work& work, const Merge& merge) const {
  each_channel_.run([&](Index first, Index last, Index) {
    for (Index row = 0; row < 3 * copies_; ++row)
      std::fill_n(call.scratch<double>(scratch_) + row * pitch_ + first, last - first, 0.0);
  });
  nest_.run([&](const Rectangle& some, Index part) {
    work(some, nest_.walk(0, some), totals(call, copies_ > 1 ? part : 0));
  });
  each_channel_.run([&](Index first, Index last, Index) { merge(first, last); });
}

template <class T>
void NormPasses<T>::moments(const Call& call, const T* x, double* mean, double* variance) const {
  const auto merge = [&](Index first, Index last) {
    const Totals all = totals(call, 0);
    for (Index copy = 1; copy < copies_; ++copy) {
      const Totals other = totals(call, copy);
      for (Index c = first; c < last; ++c) {  // Chan's rule for merging two sets
        const double gap = other.first[c] - all.first[c];
        const double share = other.count[c] / std::max(all.count[c] + other.count[c], 1.0);
        all.first[c] += gap * share;
        all.second[c] += other.second[c] + (gap * share) * (gap * all.count[c]);
        all.count[c] += other.count[c];
      }
    }
    const double per_element = 1 / std::max(count_, 1.0);
    std::copy(all.first + first, all.first + last, mean + first);
    for (Index c = first; c < last; ++c) variance[c] = std::max(all.second[c] * per_element, 0.0);  // keeps NaN
  };
  reduce(
      call, [&](const Rectangle& some, Walk walk, Totals own) { functions_.moments(some, walk, x, own); }, merge);
}

template <class T>
void NormPasses<T>::sums(const Call& call, const T* g, const T* x, const double* centre, double* g_sum,
                         double* gx_sum) const {
  const auto merge = [&](Index first, Index last) {
    for (const auto& [member, sum] : {std::pair(&Totals::first, g_sum), std::pair(&Totals::second, gx_sum)}) {
      std::copy(totals(call, 0).*member + first, totals(call, 0).*member + last, sum + first);
      for (Index copy = 1; copy < copies_; ++copy)
        std::transform(sum + first, sum + last, totals(call, copy).*member + first, sum + first, std::plus());
    }
  };
  reduce(
      call, [&](const Rectangle& some, Walk walk, Totals own) { functions_.sums(some, walk, g, x, centre, own); },
      merge);
}

template <class T>
Rounded<T> NormPasses<T>::rounded(const Call& call, const Coefficients& exact) const {
  T* scale = call.scratch<T>(scratch_);
  T* centre = scale + pitch_;
  T* shift = centre + pitch_;
  T* g_scale = shift + pitch_;
  T* g_centre = g_scale + pitch_;
  std::copy_n(exact.scale, channels_, scale);
  // Rounding moves a centre, by much more than the data's spread if they are far from zero. The shift makes up for it.
  const auto round_centre = [&](Index c, double exact_shift) {
    centre[c] = static_cast<T>(exact.centre[c]);
    shift[c] = static_cast<T>(exact_shift + exact.scale[c] * (centre[c] - exact.centre[c]));
  };
  if (exact.centre == nullptr) {
    std::fill(centre, shift + channels_, T{0});
  } else if (exact.g_scale == nullptr) {
    for (Index c = 0; c < channels_; ++c) round_centre(c, exact.shift[c]);
  } else {
    std::copy_n(exact.g_scale, channels_, g_scale);
    for (Index c = 0; c < channels_; ++c) {
      const auto balance = static_cast<T>(-exact.shift[c] / exact.g_scale[c]);
      g_centre[c] = std::abs(balance) < std::numeric_limits<T>::max() / 2 ? balance : 0;
    }
    for (Index c = 0; c < channels_; ++c) round_centre(c, exact.shift[c] + exact.g_scale[c] * g_centre[c]);
  }
  constexpr double cache_bytes = 32 << 20;
  const bool past_cache = !epilogue_.exists() && count_ * static_cast<double>(channels_ * sizeof(T)) >= cache_bytes;
  return {g_scale, g_centre, scale, centre, shift, past_cache};
}

template <class T>
template <class Work>
void NormPasses<T>::write(const Call& call, const Work& work) const {
  constexpr Index in_cache = 4096;
  LoopNest::Limits limits = LoopNest::unlimited;
  if (epilogue_.exists()) limits.rows = in_cache / std::clamp<Index>(nest_.columns(), 1, in_cache);
  const auto write_some = [&](const Rectangle& some, Index part) {
    work(some, nest_.walk(0, some));
    epilogue_.run(call, some.start, some.start + some.rows * some.columns, part);
  };
  epilogue_.around(call, [&] { nest_.run(write_some, limits); });
}

template <class T>
void NormPasses<T>::affine(const Call& call, const T* x, const Coefficients& coefficients, T* y) const {
  const Rounded<T> constants = rounded(call, coefficients);
  write(call, [&](const Rectangle& some, Walk walk) { functions_.affine(some, walk, x, constants, y); });
}

template <class T>
void NormPasses<T>::combine(const Call& call, const T* g, const T* x, const Coefficients& coefficients, T* dx) const {
  const Rounded<T> constants = rounded(call, coefficients);
  write(call, [&](const Rectangle& some, Walk walk) { functions_.combine(some, walk, g, x, constants, dx); });
}

/// A kernel that calls `run(passes, call)`.
template <class Run>
Kernel with_passes(detail_::StepPreparation& node, const Shape& channels, Run run) {
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [run, passes = NormPasses<T>(node, node.inputs[0].shape, channels)](const Call& call) { run(passes, call); };
  });
}

}  // namespace

Kernel prepare_moments(detail_::StepPreparation& node) {
  return with_passes(node, node.outputs[0].shape, []<class T>(const NormPasses<T>& passes, const Call& call) {
    passes.moments(call, call.in<T>(0), call.out<double>(0), call.out<double>(1));
  });
}

Kernel prepare_sums(detail_::StepPreparation& node) {
  return with_passes(node, node.inputs[2].shape, []<class T>(const NormPasses<T>& passes, const Call& call) {
    passes.sums(call, call.in<T>(0), call.in<T>(1), call.in<double>(2), call.out<double>(0), call.out<double>(1));
  });
}

Kernel prepare_affine(detail_::StepPreparation& node) {
  node.in_place = 1;
  const bool full = node.inputs.size() == 4;
  return with_passes(node, node.inputs[1].shape, [full]<class T>(const NormPasses<T>& passes, const Call& call) {
    passes.affine(
        call, call.in<T>(0),
        {nullptr, call.in<double>(1), full ? call.in<double>(2) : nullptr, full ? call.in<double>(3) : nullptr},
        call.out<T>());
  });
}

Kernel prepare_combine(detail_::StepPreparation& node) {
  node.in_place = 2;
  return with_passes(node, node.inputs[2].shape, []<class T>(const NormPasses<T>& passes, const Call& call) {
    passes.combine(call, call.in<T>(0), call.in<T>(1),
                   {call.in<double>(2), call.in<double>(3), call.in<double>(4), call.in<double>(5)}, call.out<T>());
  });
}

Kernel prepare_batch_norm(detail_::StepPreparation& node) {
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    const NormPasses<T> passes(node, node.inputs[0].shape, node.outputs[1].shape);
    return [passes, scratch = node.reserve<double>(passes.channels())](const Call& call) {
      auto* mean = call.out<double>(1);
      auto* variance = call.out<double>(2);
      auto* inverse_std = call.out<double>(3);
      auto* slope = call.scratch<double>(scratch);
      const auto* scale = call.in<double>(1);
      const double epsilon = *call.in<double>(3);
      passes.moments(call, call.in<T>(0), mean, variance);
      for (Index c = 0, channels = passes.channels(); c < channels; ++c) {
        inverse_std[c] = 1 / std::sqrt(variance[c] + epsilon);
        slope[c] = scale[c] * inverse_std[c];
      }
      passes.affine(call, call.in<T>(0), {nullptr, slope, mean, call.in<double>(2)}, call.out<T>());
    };
  });
}

Kernel prepare_batch_norm_gradient(detail_::StepPreparation& node) {
  node.in_place = 2;
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    const NormPasses<T> passes(node, node.inputs[0].shape, node.inputs[2].shape);
    return [passes, scratch = node.reserve<double>(3 * passes.channels())](const Call& call) {
      const Index channels = passes.channels();
      const auto* scale = call.in<double>(2);
      const auto* mean = call.in<double>(3);
      const auto* s = call.in<double>(4);
      auto* h_sum = call.out<double>(1);
      auto* g_sum = call.out<double>(2);
      auto* a = call.scratch<double>(scratch);
      double* b = a + channels;
      double* offset = b + channels;
      const double per_element = 1 / std::max(passes.count(), 1.0);
      passes.sums(call, call.in<T>(0), call.in<T>(1), mean, g_sum, h_sum);
      for (Index c = 0; c < channels; ++c) h_sum[c] *= s[c];
      for (Index c = 0; c < channels; ++c) a[c] = scale[c] * s[c];
      for (Index c = 0; c < channels; ++c) b[c] = -a[c] * s[c] * h_sum[c] * per_element;
      for (Index c = 0; c < channels; ++c) offset[c] = -a[c] * g_sum[c] * per_element;
      passes.combine(call, call.in<T>(0), call.in<T>(1), {a, b, mean, offset}, call.out<T>());
    };
  });
}

}  // namespace cotan::cpu
