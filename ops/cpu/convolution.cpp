// A convolution is cut into pieces, each a smaller convolution that one thread computes: some of the images or, where
// those are too few, a band of one image's rows.
#include <cotan/ops/cpu/convolution.hpp>
#include <cotan/ops/cpu/loop.hpp>
#include <cotan/ops/cpu/matmul.hpp>
#include <cotan/ops/cpu/onednn.hpp>

namespace cotan::cpu {
namespace {

/// Consecutive elements of an operand.
struct Extent {
  Index first;
  Index last;
};

struct Piece {
  ConvolutionSizes sizes;
  std::array<Extent, 3> extents;  // in x, w and y
  Kernel kernel{};
  Index term = 0;  // where its result goes in scratch memory, if the pieces' results are added up

  const Extent& result() const { return extents.at(static_cast<std::size_t>(sizes.unknown)); }
};

Index weight_count(const ConvolutionSizes& sizes) {
  return sizes.outputs * element_count(sizes.window.kernel) * (sizes.inputs / sizes.groups);
}

/// How many rows of x a window spans.
Index span_of(const detail::Window& window) { return (window.kernel[0] - 1) * window.dilation[0] + 1; }

Piece some_images(ConvolutionSizes sizes, Index first, Index last) {
  const Index x = element_count(sizes.window.input) * sizes.inputs;
  const Index y = element_count(sizes.window.output) * sizes.outputs;
  sizes.batch = last - first;
  return {sizes, {{{first * x, last * x}, {0, weight_count(sizes)}, {first * y, last * y}}}};
}

/// Of a single image, the rows of y from `first` to `last`, and the rows of x under them.
Piece some_rows(Piece piece, Index first, Index last) {
  detail::Window& window = piece.sizes.window;
  const Index top = first * window.stride[0] - window.before[0];
  const Index bottom = (last - 1) * window.stride[0] - window.before[0] + span_of(window);
  const auto narrow = [](Extent& extent, Index& rows, Index from, Index to) {
    const Index row = (extent.last - extent.first) / rows;
    extent = {extent.first + from * row, extent.first + to * row};
    rows = to - from;
  };
  window.before[0] = std::max<Index>(-top, 0);
  window.after[0] = std::max<Index>(bottom - window.input[0], 0);
  narrow(piece.extents[0], window.input[0], top + window.before[0], bottom - window.after[0]);
  narrow(piece.extents[2], window.output[0], first, last);
  return piece;
}

std::vector<Piece> cut(const ConvolutionSizes& sizes, const Device& device) {
  constexpr Index least_pixels = 16;  // of a piece, or handling all the weights would be most of its work
  const detail::Window& window = sizes.window;
  const Index worth =
      sizes.batch * element_count(window.output) / std::max(least_pixels, products_per_thread / weight_count(sizes));
  const Split images(sizes.batch, worth, device);
  const bool only_padding = std::max(window.before[0], window.after[0]) >= span_of(window);  // under some row of y
  const Split bands(window.output[0], only_padding ? 1 : std::min<Index>(worth, device.threads) / sizes.batch, device);

  std::vector<Piece> pieces;
  for (Index i = 0; i < images.parts(); ++i) {
    const Piece whole = some_images(sizes, images.start(i), images.start(i + 1));
    for (Index k = 0; k < bands.parts(); ++k)
      pieces.push_back(bands.parts() == 1 ? whole : some_rows(whole, bands.start(k), bands.start(k + 1)));
  }
  return pieces;
}

template <class T>
class PiecewiseConvolution {
 public:
  PiecewiseConvolution(Preparation& node, const ConvolutionSizes& sizes)
      : pieces_(cut(sizes, node.device)),
        // All pieces share the weights, and bands share rows of x.
        sums_(std::ssize(pieces_) > (sizes.unknown == Unknown::w ? 1 : sizes.batch) && sizes.unknown != Unknown::y),
        each_piece_(std::ssize(pieces_), std::ssize(pieces_), node.device),
        each_sum_(node.outputs[0].size(), node.outputs[0].size() * std::ssize(pieces_) / elements_per_thread,
                  node.device) {
    node.epilogue_parts = (sums_ ? each_sum_ : each_piece_).parts();
    for (Piece& piece : pieces_) {
      if (sums_) piece.term = node.reserve<T>(piece.result().last - piece.result().first);
      const auto theirs = std::is_same_v<T, float> ? onednn::prepare_convolution(node, piece.sizes) : std::nullopt;
      piece.kernel = theirs ? *theirs : prepare_patch_convolution(node, piece.sizes);
    }
  }

  void operator()(const Call& call) const {
    each_piece_.run([&](Index, Index, Index part) {
      run(pieces_[part], call);
      if (!sums_) run_epilogue(call, pieces_[part].result().first, pieces_[part].result().last, part);
    });
    if (!sums_) return;
    each_sum_.run([&](Index first, Index last, Index part) {
      add_up(call, first, last);
      run_epilogue(call, first, last, part);
    });
  }

 private:
  void run(const Piece& piece, const Call& call) const {
    const Unknown unknown = piece.sizes.unknown;
    const std::array<const void*, 2> inputs{call.in<T>(0) + piece.extents[unknown == Unknown::x ? 1 : 0].first,
                                            call.in<T>(1) + piece.extents[unknown == Unknown::y ? 1 : 2].first};
    void* output = sums_ ? call.scratch<T>(piece.term) : call.out<T>() + piece.result().first;
    piece.kernel({inputs.data(), &output, call.scratch_memory});
  }

  void add_up(const Call& call, Index first, Index last) const {
    T* total = call.out<T>();
    std::fill(total + first, total + last, T{0});
    for (const Piece& piece : pieces_) {
      const auto [start, end] = piece.result();
      const T* term = call.scratch<T>(piece.term);
      for (Index i = std::max(first, start); i < std::min(last, end); ++i) total[i] += term[i - start];
    }
  }

  std::vector<Piece> pieces_;
  bool sums_;
  Split each_piece_, each_sum_;
};

}  // namespace

Kernel prepare_convolution(Preparation& node, const ConvolutionSizes& sizes) {
  if (std::optional<Kernel> kernel = prepare_empty_product(node)) return *std::move(kernel);
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel { return PiecewiseConvolution<T>(node, sizes); });
}

}  // namespace cotan::cpu
