#include <cotan/check/axes.hpp>
#include <cotan/compiler/tiling/tiled_graph.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::detail_ {
namespace {

/// Without Winograd's method, whose rounding errors would carry a change in one pixel to the pixels round it.
CompileOptions on_one_thread() { return {.device = {.threads = 1, .winograd = false}}; }

Index position_along(AxisPlace place, const Type& type, Index element) {
  return element / strides_of(type.shape)[place.axis] % place.length(type);
}

class AxesCheck {
 public:
  explicit AxesCheck(const Site& site)
      : subject_(site.whole()),
        node_(subject_.outputs[0].node()),
        program_(subject_, on_one_thread()),
        outputs_(program_.run()) {}

  std::optional<std::string> along(std::size_t input, AxisPlace place, Index& checked) {
    const std::optional<Passage> passage = passage_through(subject_.graph(), node_, input, place);
    if (!passage) return std::nullopt;
    ++checked;
    const Index length = place.length(subject_.sources[input].value.type());
    for (const Index position : {Index{0}, length / 2, length - 1}) {
      if (std::optional<std::string> fault = find_stray_effect(*passage, input, position)) return fault;
    }
    const std::optional<Link> link = Link::along(subject_.graph(), node_, input, place, cpu::target());
    return link && op_cast<Reshaping>(node_.op) == nullptr ? find_wrong_tiles(*link) : std::nullopt;
  }

 private:
  /// The first element of an output that is not `excused`, and differs by more than the order of a sum explains.
  std::optional<Index> first_difference(const Tensor& found, std::size_t output,
                                        const std::function<bool(Index)>& excused) const {
    const Tensor& expected = outputs_[output];
    double scale = largest_size(expected);
    for (const Subject::Source& source : subject_.sources) {  // a sum can be far smaller than its terms
      if (is_floating(source.value.dtype())) scale = std::max(scale, largest_size(source.value));
    }
    const double tolerance =
        is_floating(expected.dtype()) ? std::ldexp(scale, -2 * significant_bits(least_precise(subject_)) / 3) : 0;
    for (Index i = 0; i < expected.size(); ++i) {
      const bool same = std::abs(found.at(i) - expected.at(i)) <= tolerance || !std::isfinite(expected.at(i));
      if (!same && !excused(i)) return i;
    }
    return std::nullopt;
  }

  /// The position takes the values of its neighbour, which are as valid as its own, even if they are indices.
  std::optional<std::string> find_stray_effect(const Passage& passage, std::size_t input, Index position) {
    const Tensor& given = subject_.sources[input].value;
    Tensor changed = given;
    const AxisPlace place = passage.inputs[input];
    const Index neighbour = strides_of(given.shape())[place.axis] * (position > 0 ? -1 : 1);
    const Index width = size_of(given.dtype());
    for (Index i = 0; i < given.size(); ++i) {
      if (position_along(place, given.type(), i) == position)
        std::copy_n(given.data() + (i + neighbour) * width, width, changed.data() + i * width);
    }
    const std::vector<Tensor> moved = program_.run({{subject_.sources[input].var, changed}});
    for (std::size_t k = 0; k < moved.size(); ++k) {
      const auto may_move = [&](Index element) {
        if (!passage.outputs[k].has_axis()) return passage.kind != AxisRule::keeps;
        const auto [first, last, stride, scale] =
            passage.kind == AxisRule::keeps
                ? in_proportion(place.length(given.type()), passage.outputs[k].length(moved[k].type()))
                : passage.windows[input];
        const Index start = position_along(passage.outputs[k], moved[k].type(), element) * stride;
        return floor_divide(start + first, scale) <= position && position <= floor_divide(start + last, scale);
      };
      if (const std::optional<Index> stray = first_difference(moved[k], k, may_move))
        return message("output ", k, " at ", unravel(*stray, moved[k].shape()), " depends on position ", position,
                       " of it");
    }
    return std::nullopt;
  }

  std::optional<std::string> find_wrong_tiles(const Link& link) const {
    Chain chain;
    chain.add(link);
    chain.tiles = std::min<Index>(chain.rows(), 3);
    Vars roots = subject_.roots();
    TiledGraph tiled(roots, compilation_for(on_one_thread()));
    for (const Subject::Source& source : subject_.sources) tiled.add_node(source.var.node());
    tiled.add_chain(chain);
    for (Var& root : roots) root = tiled[root.id()];
    const std::vector<Tensor> in_tiles = subject_.with_roots(roots).evaluate(on_one_thread());
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      const Tensor& found = in_tiles[k];
      if (const std::optional<Index> wrong = first_difference(found, k, [](Index) { return false; })) {
        return message("in ", chain.tiles, " parts of it, output ", k, " is ", found.at(*wrong), " at ",
                       unravel(*wrong, found.shape()), ", and not ", outputs_[k].at(*wrong));
      }
    }
    return std::nullopt;
  }

  Subject subject_;
  const Node& node_;
  CompiledSubject program_;
  std::vector<Tensor> outputs_;
};

}  // namespace

std::optional<std::string> find_wrong_axes(const Site& site, Index& checked) {
  AxesCheck check(site);
  for (std::size_t input = 0; input < site.values.size(); ++input) {
    for (int axis = 0; axis < site.values[input].rank(); ++axis) {
      if (site.values[input].shape()[axis] < 2) continue;
      if (const std::optional<std::string> fault = check.along(input, {axis}, checked))
        return message("its axes are wrong about axis ", axis, " of input ", input, ": ", *fault);
    }
  }
  return std::nullopt;
}

}  // namespace cotan::detail_
