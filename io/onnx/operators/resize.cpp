// Resize, one axis after another. Each new element is a weighted sum of a few old ones, and both are listed at import.
#include <cmath>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/upsample.hpp>

namespace cotan::detail_::operators {
namespace {

struct Stretch {
  Index axis;
  Index from, to;
  double scale;
  /// The part of the axis that is cropped out, as shares of it.
  double start = 0, end = 1;
};

/// None for an input that is left out or empty.
std::vector<double> numbers_in(N n, int input) {
  const std::optional<Tensor> value = n.known(input);
  return value ? value->to_vector() : std::vector<double>();
}

std::vector<double> scales_of(N n) {
  const onnx::AttributeProto* listed = n.attribute("scales");
  if (listed != nullptr) return {listed->floats().begin(), listed->floats().end()};
  return numbers_in(n, n.opset < 11 ? 1 : 2);
}

/// The scales that give these sizes, or that come closest while they keep the aspect ratio.
std::vector<double> scales_for(N n, const Axes& axes, std::vector<double> sizes) {
  for (int i = 0; i < axes.size(); ++i) sizes[i] /= static_cast<double>(n.x().size(axes[i]));
  const std::string policy = n.text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return sizes;
  const double common = policy == "not_larger" ? std::ranges::min(sizes) : std::ranges::max(sizes);
  std::ranges::fill(sizes, common);
  return sizes;
}

std::vector<Stretch> stretches_of(N n) {
  const Axes axes = resolve_axes(n.dims("axes", -1, all_axes(n.x().rank())), n.x().rank());
  std::vector<double> scales = scales_of(n);
  const std::vector<double> sizes = numbers_in(n, 3);
  require(std::ssize(sizes.empty() ? scales : sizes) == axes.size(), "it needs a scale or a size for each of its ",
          axes.size(), " axes");
  if (!sizes.empty()) scales = scales_for(n, axes, sizes);
  const bool crops = n.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  const std::vector<double> region = crops ? numbers_in(n, 1) : std::vector<double>();
  require(!crops || std::ssize(region) == Index{2} * axes.size(), "its roi needs a start and an end for each axis");

  std::vector<Stretch> all;
  for (int i = 0; i < axes.size(); ++i) {
    const Index from = n.x().size(axes[i]);
    const double scale = scales[i];
    const double start = crops ? region[i] : 0;
    const double end = crops ? region[i + axes.size()] : 1;
    const double exact = static_cast<double>(from) * (sizes.empty() ? end - start : 1) * scale;
    // A scale is an f32, so 0.7 times 10 is 7 only in f32.
    const double to =
        sizes.empty() ? std::floor(static_cast<float>(exact)) : (from == 0 ? sizes[i] : std::round(exact));
    require(0 <= to && to <= 0x1p24 && (to == 0 || from > 0), "axis ", axes[i], " cannot go from ", from, " to ", to,
            " elements");
    if (!crops && scale == 1) continue;
    all.push_back({axes[i], from, static_cast<Index>(to), scale, start, end});
  }
  return all;
}

/// Where each new element lies among the old ones.
std::vector<double> places_of(N n, const Stretch& stretch) {
  const std::string mode = n.text("coordinate_transformation_mode", n.opset < 11 ? "asymmetric" : "half_pixel");
  const auto from = static_cast<double>(stretch.from);
  const auto to = static_cast<double>(stretch.to);
  // ONNX aligns the corners over a length that need not be whole. PyTorch means the whole one.
  const double length = mode == "align_corners" && !n.settings.from_pytorch ? from * stretch.scale : to;
  double step = 1 / stretch.scale;
  double first = mode == "asymmetric" ? 0 : step / 2 - (mode == "tf_half_pixel_for_nn" ? 0 : 0.5);
  if (mode == "half_pixel_symmetric") first += (from - to * step) / 2;
  if (mode == "pytorch_half_pixel" && to == 1) first = 0;
  if (mode == "align_corners" || mode == "tf_crop_and_resize") {
    step = to > 1 ? (stretch.end - stretch.start) * (from - 1) / (length - 1) : 0;
    first = (to > 1 || mode == "align_corners" ? stretch.start : (stretch.start + stretch.end) / 2) * (from - 1);
  }
  require(std::abs(first) + to * std::abs(step) < 0x1p40, "its scale or its roi is out of range");
  std::vector<double> places(stretch.to);
  for (Index i = 0; i < stretch.to; ++i) places[i] = first + static_cast<double>(i) * step;
  return places;
}

/// Without the errors of f64, which must not decide between two neighbours.
double snapped(double place) { return std::round(place * 0x1p28) * 0x1p-28; }

Var nearest(N n, V x, const Stretch& stretch, const std::vector<double>& places) {
  const char* oldest = stretch.scale < 1 ? "ceil" : "floor";
  const std::string mode = n.text("nearest_mode", n.opset < 11 ? oldest : "round_prefer_floor");
  const double shift = mode == "round_prefer_floor" ? -0.5 : (mode == "round_prefer_ceil" ? 0.5 : 0);
  const bool up = mode == "ceil" || mode == "round_prefer_floor";
  const auto source = [&](Index i) {
    const double place = static_cast<float>(snapped(places[i])) + shift;  // as for the size
    return std::clamp<Index>(std::llround(up ? std::ceil(place) : std::floor(place)), 0, stretch.from - 1);
  };
  const Tensor sources = generate({DType::i64, {stretch.to}}, source);
  const Index times = stretch.to / std::max<Index>(stretch.from, 1);
  const bool repeats = times > 0 && sources == generate(sources.type(), [&](Index i) { return i / times; });
  return repeats && times * stretch.from == stretch.to ? repeat_each(x, stretch.axis, times)
                                                       : gather(x, stretch.axis, n.graph.constant(sources));
}

/// Keys' cubic, at a distance of d.
double cubic_weight(double d, double a) {
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : (d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0);
}

Var interpolated(N n, V x, const Stretch& stretch, const std::vector<double>& places) {
  const bool cubic = n.text("mode", "") == "cubic";
  const double a = n.number("cubic_coeff_a", -0.75);
  const bool inside_only = n.flag("exclude_outside");
  const double narrowing = n.flag("antialias") && stretch.to > 0 ? std::min(stretch.scale, 1.0) : 1;
  const Index reach = std::llround(std::ceil((cubic ? 2 : 1) / narrowing));
  const Index taps = 2 * listable(reach);
  std::vector<Index> sources(listable(taps * stretch.to));
  std::vector<double> weights(sources.size());
  for (Index i = 0; i < stretch.to; ++i) {
    double total = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index source = std::llround(std::floor(places[i])) - reach + 1 + tap;
      const double distance = std::abs(static_cast<double>(source) - places[i]) * narrowing;
      const Index k = tap * stretch.to + i;
      sources[k] = std::clamp<Index>(source, 0, stretch.from - 1);
      const double weight = cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
      total += weights[k] = inside_only && sources[k] != source ? 0 : weight;
    }
    for (Index tap = 0; tap < taps && total != 0; ++tap) weights[tap * stretch.to + i] /= total;
  }
  return apply(Interpolate{{.axis = stretch.axis, .allow_negative = false, .label = "resize"}}, x,
               n.graph.constant(Tensor({taps, stretch.to}, sources)),
               n.graph.constant(Tensor({taps, stretch.to}, weights).to(x.dtype())));
}

Var stretched(N n, V x, const Stretch& stretch) {
  const std::vector<double> places = places_of(n, stretch);
  Var y = (n.text("mode", "nearest") == "nearest" ? nearest : interpolated)(n, x, stretch, places);
  if (stretch.start == 0 && stretch.end == 1) return y;
  const auto is_outside = [&](Index i) {
    return snapped(places[i]) < 0 || snapped(places[i]) > static_cast<double>(stretch.from - 1);
  };
  const Shape along = prepended(stretch.to, Shape::filled(static_cast<int>(y.rank() - stretch.axis - 1), 1));
  return where(n.graph.constant(generate({DType::boolean, along}, is_outside)), n.number("extrapolation_value", 0), y);
}

Vars resized(N n) {
  std::vector<Stretch> stretches = stretches_of(n);
  // The innermost axis goes first, while there is least to copy one by one.
  std::ranges::sort(stretches, std::greater(), &Stretch::axis);
  const bool keeps_channels = !stretches.empty() && stretches.back().axis >= 2;
  const auto resize = [&](V x) {
    Var y = n.text("mode", "nearest") == "nearest" ? x : widened(as_float(x));
    for (Stretch stretch : stretches) {
      stretch.axis -= keeps_channels ? 1 : 0;
      y = stretched(n, y, stretch);
    }
    return cast(y, x.dtype());
  };
  return {keeps_channels ? by_pixels(n.x(), resize) : resize(n.x())};
}

}  // namespace

OnnxOperators resize() {
  const OnnxAttribute mode{"mode", {"nearest", "linear", "cubic"}};
  return {
      {"Upsample", {resized, {mode, "scales"}, {1}}},
      {"Resize",
       {resized,
        {mode,
         {"coordinate_transformation_mode",
          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
           "tf_half_pixel_for_nn", "tf_crop_and_resize"}},
         {"nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}},
         {"keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}},
         "antialias",
         "axes",
         "cubic_coeff_a",
         "exclude_outside",
         "extrapolation_value"},
        {1, 2, 3}}},
  };
}

}  // namespace cotan::detail_::operators
