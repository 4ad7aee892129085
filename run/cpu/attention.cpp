#include <cotan/ops/math/strides.hpp>
#include <cotan/run/cpu/activation.hpp>
#include <cotan/run/cpu/attention.hpp>
#include <cotan/run/cpu/matmul.hpp>

namespace cotan::cpu {
namespace {

template <class T>
class AttentionKernel {
 public:
  AttentionKernel(Preparation& node, const AttentionSettings& settings, bool gradient)
      : settings_(settings),
        gradient_(gradient),
        queries_(node.inputs[0].shape[1]),
        keys_(node.inputs[1].shape[1]),
        depth_(node.inputs[0].shape[2] / settings.heads),
        outputs_(node.inputs[2].shape[2] / settings.heads),
        block_(std::min(queries_, keys_ > 128 ? most_rows : most_rows / 2)),
        blocks_((queries_ + block_ - 1) / block_),
        last_input_(std::ssize(node.inputs) - 1),
        gemm_(gemm_for<T>(node.device)),
        softmax_(on_isa(node.device.isa, [](auto isa) { return &softmax_rows<isa, T>; })),
        softmax_gradient_(on_isa(node.device.isa, [](auto isa) { return &softmax_gradient_rows<isa, T>; })) {
    const Index samples = node.inputs[0].shape[0];
    if (settings.masked) {
      is_boolean_ = node.inputs[3].dtype == DType::boolean;
      mask_steps_ = detail::broadcast_strides(node.inputs[3].shape, {samples, settings.heads, queries_, keys_});
    }
    const double products = static_cast<double>(node.inputs[0].size()) * static_cast<double>(2 * keys_);
    // All queries of a head add to the same gradients of its keys and values.
    split_ = Split(samples * settings.heads * (gradient ? 1 : blocks_), convert<Index>(products / products_per_thread),
                   node.device);
    Preparation part;
    part.reserve<T>(std::min(std::max({keys_, depth_, outputs_, block_}), panel_depth) * panel_row_bytes / sizeof(T));
    scaled_ = part.reserve<T>(block_ * depth_);
    weights_ = part.reserve<T>(block_ * keys_);
    kept_ = part.reserve<T>(settings.dropout > 0 ? block_ * keys_ : 0);
    other_ = part.reserve<T>(gradient ? block_ * keys_ : 0);
    pitch_ = part.scratch_bytes;
    node.reserve<std::byte>(split_.parts() * pitch_);
  }

  void operator()(const Call& whole) const {
    split_.run([&](Index first, Index last, Index part) {
      Call call = whole;
      call.scratch_memory += part * pitch_;
      for (Index item = first; item < last; ++item)
        gradient_ ? backward(call, item) : forward(call, block_of(item / blocks_, item % blocks_));
    });
  }

 private:
  static constexpr Index most_rows = 64;
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

  /// Some queries of one head, and the keys that any of them may see.
  struct Block {
    Index sample, head;
    Index query, rows;
    Index key, columns;
  };

  /// The rows of one head in an operand.
  struct Rows {
    T* data;
    Index pitch;

    Strided<T> plain() const { return {data, pitch, 1}; }
    Strided<T> transposed() const { return {data, 1, pitch}; }
  };

  std::pair<Index, Index> keys_of(Index query) const {
    if (!settings_.causal) return {0, keys_};
    return {std::clamp<Index>(query + 1 - settings_.window, 0, keys_), std::min(query + 1, keys_)};
  }

  Block block_of(Index head, Index number) const {
    const Index query = number * block_;
    const Index rows = std::min(block_, queries_ - query);
    const Index key = std::min(keys_of(query).first, keys_ - 1);
    return {head / settings_.heads, head % settings_.heads, query, rows, key, keys_of(query + rows - 1).second - key};
  }

  Rows rows_at(const void* operand, const Block& block, Index steps, Index step, Index features) const {
    const Index pitch = settings_.heads * features;
    return {static_cast<T*>(const_cast<void*>(operand)) + (block.sample * steps + step) * pitch + block.head * features,
            pitch};
  }
  Rows of_queries(const void* operand, const Block& block, Index features) const {
    return rows_at(operand, block, queries_, block.query, features);
  }
  Rows of_keys(const void* operand, const Block& block, Index features) const {
    return rows_at(operand, block, keys_, block.key, features);
  }

  void multiply(const Call& call, std::array<Index, 3> sizes, Strided<T> a, Strided<T> b, Rows c,
                bool accumulate = false) const {
    gemm_({sizes[0], sizes[1], sizes[2], a, b, c.data, c.pitch, accumulate}, call.scratch<T>(0));
  }

  void apply_masks(const Call& call, const Block& block, Index query, T* scores) const {
    if (settings_.masked) {
      const Index step = mask_steps_[3];
      const Index first =
          block.sample * mask_steps_[0] + block.head * mask_steps_[1] + query * mask_steps_[2] + block.key * step;
      if (is_boolean_) {
        const auto* mask = call.in<std::uint8_t>(3) + first;
        for (Index i = 0; i < block.columns; ++i) scores[i] = mask[i * step] != 0 ? scores[i] : hidden;
      } else {
        const T* mask = call.in<T>(3) + first;
        for (Index i = 0; i < block.columns; ++i) scores[i] += mask[i * step];
      }
    }
    const auto [first, last] = keys_of(query);
    std::fill(scores, scores + (first - block.key), hidden);
    std::fill(scores + (last - block.key), scores + block.columns, hidden);
  }

  /// Before dropout.
  Rows weights_of(const Call& call, const Block& block) const {
    const Rows weights{call.scratch<T>(weights_), block.columns};
    const Rows query = of_queries(call.inputs[0], block, depth_);
    const Rows scaled{call.scratch<T>(scaled_), depth_};
    for (Index row = 0; row < block.rows; ++row) {
      std::transform(query.data + row * query.pitch, query.data + row * query.pitch + depth_,
                     scaled.data + row * depth_, [scale = static_cast<T>(settings_.scale)](T x) { return x * scale; });
    }
    multiply(call, {block.rows, block.columns, depth_}, scaled.plain(),
             of_keys(call.inputs[1], block, depth_).transposed(), weights);
    std::array<bool, most_rows> is_blind{};
    for (Index row = 0; row < block.rows; ++row) {
      T* scores = weights.data + row * block.columns;
      apply_masks(call, block, block.query + row, scores);
      is_blind.at(row) = std::all_of(scores, scores + block.columns, [](T score) { return score == hidden; });
    }
    softmax_(weights.data, block.rows, block.columns, /*logarithm=*/false, weights.data);
    for (Index row = 0; row < block.rows; ++row) {
      if (is_blind.at(row)) std::fill_n(weights.data + row * block.columns, block.columns, T{0});
    }
    return weights;
  }

  void draw(const Call& call, const Block& block) const {
    const auto* state = call.in<Index>(settings_.masked ? 4 : 3);
    const Stream stream = Stream(state[0]).fork(state[1]);
    T* kept = call.scratch<T>(kept_);
    for (Index row = 0; row < block.rows; ++row) {
      const Index first = ((block.sample * settings_.heads + block.head) * queries_ + block.query + row) * keys_;
      for (Index key = block.key; key < block.key + block.columns; ++key)
        *kept++ = static_cast<T>(detail::Keep{settings_.dropout}(stream, settings_.placement(first + key)));
    }
  }

  void drop(const Call& call, const Block& block, const T* from, T* to) const {
    std::transform(from, from + block.rows * block.columns, call.scratch<T>(kept_), to, std::multiplies());
  }

  void forward(const Call& call, const Block& block) const {
    const Rows weights = weights_of(call, block);
    if (settings_.dropout > 0) {
      draw(call, block);
      drop(call, block, weights.data, weights.data);
    }
    multiply(call, {block.rows, outputs_, block.columns}, weights.plain(),
             of_keys(call.inputs[2], block, outputs_).plain(), of_queries(call.outputs[0], block, outputs_));
  }

  // With the weights w of the scores s: dv = w' dy, dw = dy v', dq = ds k and dk = ds' q.
  void backward(const Call& call, Index head) const {
    for (const auto& [output, features] : {std::pair(1, depth_), std::pair(2, outputs_)}) {
      const Rows all = rows_at(call.outputs[output], block_of(head, 0), keys_, 0, features);
      for (Index key = 0; key < keys_; ++key) std::fill_n(all.data + key * all.pitch, features, T{0});
    }
    const bool drops = settings_.dropout > 0;
    for (Index number = 0; number < blocks_; ++number) {
      const Block block = block_of(head, number);
      const Rows weights = weights_of(call, block);
      const Rows other{call.scratch<T>(other_), block.columns};
      const Rows dy = of_queries(call.inputs[last_input_], block, outputs_);
      if (drops) {
        draw(call, block);
        drop(call, block, weights.data, other.data);
      }
      multiply(call, {block.columns, outputs_, block.rows}, (drops ? other : weights).transposed(), dy.plain(),
               of_keys(call.outputs[2], block, outputs_), /*accumulate=*/true);
      multiply(call, {block.rows, block.columns, outputs_}, dy.plain(),
               of_keys(call.inputs[2], block, outputs_).transposed(), other);
      if (drops) drop(call, block, other.data, other.data);
      softmax_gradient_(weights.data, block.rows, block.columns, static_cast<T>(settings_.scale), other.data);
      multiply(call, {block.rows, depth_, block.columns}, other.plain(), of_keys(call.inputs[1], block, depth_).plain(),
               of_queries(call.outputs[0], block, depth_));
      multiply(call, {block.columns, depth_, block.rows}, other.transposed(),
               of_queries(call.inputs[0], block, depth_).plain(), of_keys(call.outputs[1], block, depth_),
               /*accumulate=*/true);
    }
  }

  AttentionSettings settings_;
  bool gradient_;
  Index queries_, keys_, depth_, outputs_;  // of one head
  Index block_, blocks_;
  Index last_input_;
  bool is_boolean_ = false;
  Dims mask_steps_;
  Gemm<T> gemm_;
  decltype(&softmax_rows<Isa::baseline, T>) softmax_;
  decltype(&softmax_gradient_rows<Isa::baseline, T>) softmax_gradient_;
  Split split_;
  Index scaled_ = 0, weights_ = 0, kept_ = 0, other_ = 0, pitch_ = 0;  // in a part's memory, after the product's panel
};

}  // namespace

Kernel prepare_attention(Preparation& node, const AttentionSettings& settings, bool gradient) {
  return on_float(node.inputs[0].dtype,
                  [&]<class T>(T) -> Kernel { return AttentionKernel<T>(node, settings, gradient); });
}

}  // namespace cotan::cpu
