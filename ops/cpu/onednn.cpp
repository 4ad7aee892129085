#include <omp.h>

#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/cpu/onednn.hpp>
#include <dnnl.hpp>

namespace cotan::cpu::onednn {
namespace {

using Description = dnnl::memory::desc;
using DnnlDims = dnnl::memory::dims;
constexpr auto f32 = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu = [] {
    // Programs own their primitives. The cache would keep the code of a thousand more, at 300 KB each. A capacity
    // that someone has chosen stays.
    if (dnnl::get_primitive_cache_capacity() == 1024) dnnl::set_primitive_cache_capacity(32);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

/// oneDNN takes its thread count from OpenMP, both when it plans and when it runs. With one, it opens no region.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(outer_); }

 private:
  int outer_ = omp_get_max_threads();
};

dnnl::primitive_attr with_our_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

/// Plans a primitive. oneDNN 2 takes the arguments through a descriptor, and oneDNN 3 takes them directly. `hint` is
/// the forward plan that a gradient's plan needs.
template <class Primitive, class... Hint>
auto planner(const Hint&... hint) {
  return [&](const auto&... arguments) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
    return {engine(), arguments..., hint..., with_our_scratchpad(), /*allow_empty=*/true};
#else
    return {typename Primitive::desc(arguments...), with_our_scratchpad(), engine(), hint..., /*allow_empty=*/true};
#endif
  };
}

bool usable(const dnnl::primitive_desc_base& plan) {
  return plan && std::string_view(plan.impl_info_str()).find("ref") == std::string_view::npos;
}

/// Where an argument is: in one of the node's inputs, in its output, or in scratch memory.
struct Place {
  enum Kind : std::uint8_t { input, output, scratch } kind;
  Index index = 0;

  void* address(const Call& call) const {
    if (kind == input) return const_cast<void*>(call.inputs[index]);
    return kind == output ? call.outputs[0] : call.scratch<std::byte>(index);
  }
};

struct Argument {
  int name;
  Description description;
  Place place;
};

/// A kernel that runs some primitives in order.
class Sequence {
 public:
  void add(Preparation& node, const dnnl::primitive_desc_base& plan, std::vector<Argument> arguments) {
    arguments.push_back({DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc(), reserve(node, plan.scratchpad_desc())});
    Step& step = steps_.emplace_back(Step{dnnl::primitive(plan.get()), {}, {}});
    for (const auto& [name, description, place] : arguments) {
      step.memories.emplace(name, dnnl::memory(description, engine(), nullptr));
      step.places.emplace_back(step.memories.at(name), place);
    }
  }

  void add_reorder(Preparation& node, const Argument& from, const Argument& to) {
    add(node,
        dnnl::reorder::primitive_desc(engine(), from.description, engine(), to.description, with_our_scratchpad()),
        {{DNNL_ARG_FROM, from.description, from.place}, {DNNL_ARG_TO, to.description, to.place}});
  }

  static Place reserve(Preparation& node, const Description& description) {
    return {Place::scratch, node.reserve<std::byte>(static_cast<Index>(description.get_size()))};
  }

  void operator()(const Call& call) {
    const OneThread alone;
    for (const Step& step : steps_) {
      for (const auto& [memory, place] : step.places) memory.set_data_handle(place.address(call));
      step.primitive.execute(stream_, step.memories);
    }
    stream_.wait();
  }

 private:
  struct Step {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> memories;
    std::vector<std::pair<dnnl::memory, Place>> places;
  };

  dnnl::stream stream_{engine()};
  std::vector<Step> steps_;
};

DnnlDims dims(const Dims& values) { return {values.begin(), values.end()}; }

/// oneDNN lists sizes channels-first, as `leading`, channels, pixels. The strides say that channels come last.
Description channels_last(DnnlDims leading, Index channels, const Shape& pixels) {
  Shape stored{std::span<const Index>(leading)};
  for (const Index size : pixels) stored.push_back(size);
  stored.push_back(channels);
  DnnlDims sizes = dims(stored);
  DnnlDims strides = dims(strides_of(stored));
  for (DnnlDims* list : {&sizes, &strides})
    std::rotate(list->begin() + std::ssize(leading), list->end() - 1, list->end());
  return {sizes, f32, strides};
}

void multiply(const Product<float>& p, float* /*panel*/) {
  const auto order = [](const Strided<float>& matrix) { return matrix.column_step == 1 ? 'N' : 'T'; };
  const auto pitch = [](const Strided<float>& matrix) { return std::max(matrix.row_step, matrix.column_step); };
  const OneThread alone;
  const dnnl::status status = dnnl::sgemm(order(p.a), order(p.b), p.rows, p.columns, p.depth, 1, p.a.data, pitch(p.a),
                                          p.b.data, pitch(p.b), p.accumulate ? 1 : 0, p.c, p.c_row_step);
  require(status == dnnl::status::success, "oneDNN's product failed with the status ", static_cast<int>(status));
}

/// The weight gradient of a strided 1x1 convolution overruns its scratchpad unless it has a whole block of channels:
/// uxlfoundation/oneDNN issue 6035.
bool is_faulty(const ConvolutionSizes& sizes) {
  const bool pointwise = element_count(sizes.window.kernel) == 1;
  return sizes.unknown == Unknown::w && pointwise && element_count(sizes.window.stride) > 1 &&
         sizes.inputs / sizes.groups < 16;
}

}  // namespace

Gemm<float> gemm(const Device& device, const Product<float>& sizes) {
  // A side of 1 leaves it open which way a matrix is stored.
  return device.onednn && std::min({sizes.rows, sizes.columns, sizes.depth}) > 1 ? multiply : nullptr;
}

std::optional<Kernel> prepare_convolution(Preparation& node, const ConvolutionSizes& sizes) {
  const detail::Window& window = sizes.window;
  if (!node.device.onednn || is_faulty(sizes)) return {};
  const OneThread alone;
  const Description x = channels_last({sizes.batch}, sizes.inputs, window.input);
  const Description y = channels_last({sizes.batch}, sizes.outputs, window.output);
  DnnlDims filters = sizes.groups > 1 ? DnnlDims{sizes.groups, sizes.outputs / sizes.groups} : DnnlDims{sizes.outputs};
  const Description w = channels_last(filters, sizes.inputs / sizes.groups, window.kernel);

  // Plain weights would select the reference code, so oneDNN picks their layout, and they are reordered on each call.
  filters.push_back(sizes.inputs / sizes.groups);
  filters.insert(filters.end(), window.kernel.begin(), window.kernel.end());
  const Description any_w(filters, f32, dnnl::memory::format_tag::any);
  DnnlDims gaps = dims(window.dilation);  // oneDNN counts the pixels that are skipped
  for (auto& gap : gaps) --gap;
  const auto with_geometry = [&](const auto& plan, const auto&... first) {
    return plan(first..., dnnl::algorithm::convolution_direct, x, any_w, y, dims(window.stride), gaps,
                dims(window.before), dims(window.after));
  };
  const auto forward = with_geometry(planner<dnnl::convolution_forward>(), dnnl::prop_kind::forward_training);
  if (!forward) return {};

  const Place first{Place::input, 0};
  const Place second{Place::input, 1};
  const Place output{Place::output};
  const auto sequence_for = [&](const auto& plan, const Description& packed, Argument plain,
                                std::vector<Argument> images) {
    Sequence sequence;
    images.push_back({plain.name, packed, Sequence::reserve(node, packed)});
    if (sizes.unknown != Unknown::w) sequence.add_reorder(node, plain, images.back());
    sequence.add(node, plan, images);
    if (sizes.unknown == Unknown::w) sequence.add_reorder(node, images.back(), plain);
    return sequence;
  };
  if (sizes.unknown == Unknown::y) {
    if (!usable(forward)) return {};
    return sequence_for(forward, forward.weights_desc(), {DNNL_ARG_WEIGHTS, w, second},
                        {{DNNL_ARG_SRC, x, first}, {DNNL_ARG_DST, y, output}});
  }
  if (sizes.unknown == Unknown::x) {
    const auto plan = with_geometry(planner<dnnl::convolution_backward_data>(forward));
    if (!usable(plan)) return {};
    return sequence_for(plan, plan.weights_desc(), {DNNL_ARG_WEIGHTS, w, first},
                        {{DNNL_ARG_DIFF_DST, y, second}, {DNNL_ARG_DIFF_SRC, x, output}});
  }
  const auto plan = with_geometry(planner<dnnl::convolution_backward_weights>(forward));
  if (!usable(plan)) return {};
  return sequence_for(plan, plan.diff_weights_desc(), {DNNL_ARG_DIFF_WEIGHTS, w, output},
                      {{DNNL_ARG_SRC, x, first}, {DNNL_ARG_DIFF_DST, y, second}});
}

}  // namespace cotan::cpu::onednn
