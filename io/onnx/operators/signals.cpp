// Fourier transforms and their windows. A last axis of size 1 holds a real number, and one of size 2 a complex one.
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/nodes/fourier.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/spectrum.hpp>

namespace cotan::detail_::operators {
namespace {

void require_signal(V x) {
  require_floating({x.type()});
  require(x.rank() >= 2 && (x.size(-1) == 1 || x.size(-1) == 2), "the last axis of ", x.type(),
          " must have size 1 or 2");
}

Index positive_length(const char* what, Index length) {
  require(length > 0, "its ", what, " is ", length);
  return listable(length);
}

/// Along the last axis but one.
Var transformed(V x, bool is_inverse, bool is_one_sided) {
  const Index length = x.size(-2);
  require(!is_one_sided || x.size(-1) == 1, "a complex signal has no one-sided transform");
  if (is_one_sided && !is_inverse) return rfft(select(x, -1, 0));
  const Var all = apply(Fourier{length, /*is_real=*/false, is_inverse}, resized_along(x, -1, 2));
  const Var bins = is_one_sided ? resized_along(all, -2, length / 2 + 1) : all;
  return is_inverse ? bins / static_cast<double>(length) : bins;
}

Vars discrete_transform(N n) {
  require_signal(n.x());
  const Index last = n.x().rank() - 2;
  const Index given = n.optional(2).has_value() ? n.whole_number(2) : n.integer("axis", n.opset < 20 ? 1 : -2);
  const Index axis = resolve_axes({given}, n.x().rank())[0];
  require(axis <= last, "its axis ", given, " holds the parts of a number");
  const Var x = with_axis_moved(widened(n.x()), axis, last);
  const bool is_to_real = n.flag("inverse") && n.flag("onesided") && x.size(-1) == 2;
  const Index own = is_to_real ? 2 * (x.size(-2) - 1) : x.size(-2);
  const Index length = positive_length("length", n.optional(1).has_value() ? n.whole_number(1) : own);
  const Var y = is_to_real ? stack({irfft(x, length)}, -1)
                           : transformed(resized_along(x, -2, length), n.flag("inverse"), n.flag("onesided"));
  return {cast(with_axis_moved(y, last, axis), n.x().dtype())};
}

Vars short_time_transform(N n) {
  const Var signal = widened(n.x().rank() == 2 ? stack({n.x()}, -1) : n.x());  // PyTorch leaves the last axis out
  require_signal(signal);
  require(signal.rank() == 3, "the signal must be [batch, samples, 1 or 2]");
  const Var window = n.optional(2);
  const Index hop = positive_length("frame_step", n.whole_number(1));
  const Index own = window.has_value() ? window.size() : signal.size(1);
  const Index size = positive_length("frame_length", n.optional(3).has_value() ? n.whole_number(3) : own);
  require(size <= signal.size(1), "frames of ", size, " do not fit in ", signal.size(1), " samples");
  require(!window.has_value() || window.shape() == Shape{size}, "the window must have the frames' length of ", size);
  const Var frames = frames_of(transpose(signal), (signal.size(1) - size) / hop + 1, size, hop);
  const Var numbers = with_axis_moved(window.has_value() ? frames * widened(window) : frames, 1, 3);
  return {cast(transformed(numbers, /*is_inverse=*/false, n.flag("onesided", true)), n.x().dtype())};
}

/// The sum of terms[k] cos(2 pi k i / period).
OnnxOperator cosine_window(const std::array<double, 3>& terms) {
  const auto build = [=](N n) -> Vars {
    const Index size = listable(n.whole_number(0));
    const Index period = n.flag("periodic", true) ? size : size - 1;
    const std::optional<DType> dtype = dtype_from_onnx(n.integer("output_datatype", dtype_to_onnx(DType::f32)));
    require(dtype.has_value(), "its output_datatype is not supported");
    return {n.graph.constant(generate({*dtype, {size}}, [&](Index i) {
      if (period == 0) return 1.0;
      return terms[0] + terms[1] * root_of_unity(i, period)[0] + terms[2] * root_of_unity(2 * i, period)[0];
    }))};
  };
  return {build, {"output_datatype", "periodic"}, {0}};
}

}  // namespace

OnnxOperators signals() {
  return {
      {"DFT", {discrete_transform, {"axis", "inverse", "onesided"}, {1, 2}}},
      {"STFT", {short_time_transform, {"onesided"}, {1, 3}}},
      {"HannWindow", cosine_window({0.5, -0.5, 0})},
      {"HammingWindow", cosine_window({25.0 / 46, -21.0 / 46, 0})},
      {"BlackmanWindow", cosine_window({0.42, -0.5, 0.08})},
  };
}

}  // namespace cotan::detail_::operators
