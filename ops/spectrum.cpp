#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/fourier.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/spectrum.hpp>

namespace cotan {
namespace {

using detail_::Fourier;
using detail_::resized_along;

Var in_compute_dtype(const Var& x) { return cast(x, compute_dtype(x.dtype())); }

/// The counts for a `pad` of the last axis alone.
Dims at_last_axis(const Var& x, Index count) { return joined(Dims::filled(x.rank() - 1, 0), {count}); }

void require_signals(const Type& x) {
  require_floating({x});
  require(x.rank() > 0 && x.shape.back() > 0, "the last axis must have at least one sample");
}

void check_frames(const Var& x, Index size, const StftOptions& options) {
  require_signals(x.type());
  require(size > 0 && options.hop.value_or(1) > 0, "the size of a frame and the hop must be positive");
  require(x.size(-1) > (options.center ? size / 2 : size - 1), "frames of ", size, " need more than the ", x.size(-1),
          " samples of the last axis");
  const Var& window = options.window;
  if (!window.has_value()) return;
  require(window.dtype() == x.dtype() && window.rank() == 1 && 0 < window.size() && window.size() <= size,
          "the window is ", window.type(), ", and must be a vector of ", x.dtype(), " with up to ", size, " elements");
}

/// [..., frames, size / 2 + 1, 2], in the dtype that it is computed in.
Var spectra_of_frames(const Var& x, Index size, const StftOptions& options) {
  const Index hop = options.hop.value_or(std::max<Index>(size / 4, 1));
  const Dims margin = at_last_axis(x, options.center ? size / 2 : 0);
  const Var signal = pad(in_compute_dtype(x), margin, margin, PadMode::reflect);
  const Index count = (signal.size(-1) - size) / hop + 1;
  const Index width = options.window.has_value() ? options.window.size() : size;
  const Index before = (size - width) / 2;
  Var frames = detail_::frames_of(slice(signal, -1, {before}), count, width, hop);
  if (options.window.has_value()) frames *= in_compute_dtype(options.window);
  if (options.normalized) frames /= std::sqrt(size);
  return rfft(pad(frames, at_last_axis(frames, before), at_last_axis(frames, size - width - before)));
}

}  // namespace

// With a row for each hop, a frame is a few neighbouring rows side by side. It ends where a row does, so that in a
// stream it waits for no later sample.
Var detail_::frames_of(const Var& x, Index count, Index width, Index hop) {
  const Index rows_in_a_frame = (width + hop - 1) / hop;
  const Index rows = count + rows_in_a_frame - 1;
  const Index lead = rows_in_a_frame * hop - width;
  const Var whole_rows = pad(x, at_last_axis(x, lead), at_last_axis(x, rows * hop - lead - x.size(-1)));
  const Var hops = reshape(whole_rows, joined(x.shape().slice(0, x.rank() - 1), {rows, hop}));
  Vars pieces;
  for (Index i = 0; i < rows_in_a_frame; ++i)
    pieces.push_back(slice(slice(hops, -2, {i, i + count}), -1, {i == 0 ? lead : 0}));
  return concatenate(pieces, -1);
}

Var rfft(const Operand& x) {
  detail_::checked("rfft", {x}, [&] { require_signals(x.type()); });
  return cast(apply(Fourier{x.size(-1), /*is_real=*/true}, in_compute_dtype(x)), x.dtype());
}

Var irfft(const Operand& spectrum, Index n) {
  detail_::checked("irfft", {spectrum}, [&] {
    require_floating({spectrum.type()});
    require(spectrum.rank() >= 2 && spectrum.size(-1) == 2, "a spectrum is [..., bins, 2]");
    require(n > 0, "the signal must have at least one sample, not ", n);
  });
  const Var bins = resized_along(in_compute_dtype(spectrum), -2, n / 2 + 1);
  const Tensor weights = generate({bins.dtype(), {n / 2 + 1, 2}}, [=](Index i) {
    const bool is_own_mirror = i / 2 * 2 % n == 0;  // any other bin stands for its mirror image too
    return (is_own_mirror ? 1.0 : 2.0) / static_cast<double>(n);
  });
  return cast(apply(Fourier{n, /*is_real=*/true, /*transposed=*/true}, bins * weights), spectrum.dtype());
}

Var hann_window(const Graph& graph, Index size, DType dtype, Line line) {
  graph.visit(line);
  graph.require(size >= 0 && is_floating(dtype), "hann_window: there is none of ", size, " elements of ", dtype);
  return graph.constant(generate(
      {dtype, {size}}, [=](Index i) { return size == 1 ? 1 : 0.5 - 0.5 * detail_::root_of_unity(i, size)[0]; }));
}

Var stft(const Operand& x, Index size, const StftOptions& options) {
  detail_::checked("stft", {x}, [&] { check_frames(x, size, options); });
  return cast(detail_::with_axis_moved(spectra_of_frames(x, size, options), x.rank() - 1, x.rank()), x.dtype());
}

Var stft_loss(const Operand& prediction, const Operand& target, const StftLossOptions& options) {
  const Index axis = detail_::checked("stft_loss", {prediction, target}, [&] {
    require_floating({prediction.type(), target.type()});
    require(prediction.shape() == target.shape(), "the shapes differ, and a loss never broadcasts");
    require(!options.resolutions.empty() && options.floor > 0, "needs a resolution, and a positive floor");
    const Index of_samples = resolve_axes({options.axis}, target.rank())[0];
    for (const auto& [size, hop, window] : options.resolutions) {
      require(hop > 0 && 0 < window && window <= size, "frames of ", size, " cannot have a hop of ", hop,
              " and a window of ", window);
      require(target.size(of_samples) > size / 2, "frames of ", size, " need more than the ", target.size(of_samples),
              " samples of axis ", options.axis, ". The option .axis says where the samples are");
    }
    return of_samples;
  });
  const auto length_of = [](const Var& x) { return detail_::root_flat_at_zero(sum(square(x))); };
  Var total;
  for (const StftResolution& resolution : options.resolutions) {
    const Var window = hann_window(target.graph(), resolution.window, compute_dtype(target.dtype()));
    const auto magnitudes = [&](const Var& x) {
      const Var signal = detail_::with_axis_moved(x, axis, x.rank() - 1);
      const Var spectra = spectra_of_frames(signal, resolution.size, {resolution.hop, window});
      const Var power = square(select(spectra, -1, 0)) + square(select(spectra, -1, 1));
      return sqrt(where(power < options.floor, options.floor, power));
    };
    const Var p = magnitudes(prediction);
    const Var t = magnitudes(target);
    const Var loss = length_of(p - t) / length_of(t) + mean(abs(log(p / t)));
    total = total.has_value() ? total + loss : loss;
  }
  return cast(total / static_cast<double>(options.resolutions.size()), target.dtype());
}

}  // namespace cotan
