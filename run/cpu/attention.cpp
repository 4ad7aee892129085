#include <cotan/ops/math/strides.hpp>
#include <cotan/run/cpu/activation.hpp>
#include <cotan/run/cpu/attention.hpp>
#include <cotan/run/cpu/history.hpp>
#include <cotan/run/cpu/matmul.hpp>
#include <cotan/run/cpu/random.hpp>

namespace cotan::cpu {
namespace {

template <class T>
class AttentionKernel {
 public:
  /// With a `capacity`, the inputs are those of CachedAttention, and so many keys come before the first query's own.
  AttentionKernel(Preparation& node, const AttentionSettings& settings, bool gradient, Index capacity = 0)
      : settings_(settings),
        device_(node.device),
        gradient_(gradient),
        samples_(node.inputs[0].shape[0]),
        capacity_(capacity),
        queries_(node.inputs[0].shape[1]),
        keys_(capacity + node.inputs[1].shape[1]),
        depth_(node.inputs[0].shape[2] / settings.heads),
        outputs_(node.inputs[2].shape[2] / settings.heads),
        block_(std::min(queries_, keys_ > 128 ? most_rows : most_rows / 2)),
        blocks_((queries_ + block_ - 1) / block_),
        last_input_(std::ssize(node.inputs) - 1),
        gemm_(gemm_for<T>(node.device)),
        softmax_(on_isa(node.device.isa, [](auto isa) { return &softmax_rows<isa, T>; })),
        softmax_gradient_(on_isa(node.device.isa, [](auto isa) { return &softmax_gradient_rows<isa, T>; })) {
    if (settings.masked) {
      is_boolean_ = node.inputs[3].dtype == DType::boolean;
      mask_steps_ = detail_::broadcast_strides(node.inputs[3].shape, {samples_, settings.heads, queries_, keys_});
    }
    Preparation part;
    part.reserve<T>(std::min(std::max({keys_, depth_, outputs_, block_}), panel_depth) * panel_row_bytes / sizeof(T));
    scaled_ = part.reserve<T>(block_ * depth_);
    weights_ = part.reserve<T>(block_ * keys_);
    kept_ = part.reserve<T>(settings.dropout > 0 ? block_ * keys_ : 0);
    other_ = part.reserve<T>(gradient ? block_ * keys_ : 0);
    pitch_ = part.scratch_bytes;
    node.reserve<std::byte>(split_for(keys_).parts() * pitch_);
  }

  void operator()(const Call& whole) const {
    const Index oldest = capacity_ > 0 ? capacity_ - std::clamp<Index>(*whole.in<Index>(5), 0, capacity_) : 0;
    split_for(keys_ - oldest).run([&](Index first, Index last, Index part) {
      Call call = whole;
      call.scratch_memory += part * pitch_;
      for (Index item = first; item < last; ++item)
        gradient_ ? backward(call, item) : forward(call, block_of(item / blocks_, item % blocks_, oldest));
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

    Rows from(Index column) const { return {data + column, pitch}; }
    Strided<T> plain() const { return {data, pitch, 1}; }
    Strided<T> transposed() const { return {data, 1, pitch}; }
  };

  // All queries of a head add to the same gradients of its keys and values.
  Split split_for(Index keys) const {
    const Index heads = samples_ * settings_.heads;
    const double products = static_cast<double>(heads * queries_ * depth_) * static_cast<double>(2 * keys);
    return {heads * (gradient_ ? 1 : blocks_), convert<Index>(products / products_per_thread), device_};
  }

  std::pair<Index, Index> keys_of(Index query) const {
    if (!settings_.causal) return {0, keys_};
    const Index end = capacity_ + query + 1;
    return {std::clamp<Index>(end - settings_.window, 0, keys_), std::min(end, keys_)};
  }

  /// The keys before `oldest` are from before a stream's start.
  Block block_of(Index head, Index number, Index oldest = 0) const {
    const Index query = number * block_;
    const Index rows = std::min(block_, queries_ - query);
    const Index key = std::clamp(keys_of(query).first, oldest, keys_ - 1);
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

  /// Calls `use(rows, column, count)` for each run in memory of the block's keys, or of its values.
  void for_each_run(const Call& call, const Block& block, Index input, Index features, const auto& use) const {
    if (capacity_ == 0) return use(of_keys(call.inputs[input], block, features), 0, block.columns);
    Index key = block.key;
    for (const StepRun& run : step_runs(*call.in<Index>(5), capacity_)) {
      const Index end = std::min(run.end, block.key + block.columns);
      if (key >= end) continue;
      const bool is_held = key < capacity_;
      use(rows_at(call.inputs[is_held ? input + 2 : input], block, is_held ? capacity_ : queries_, key + run.shift,
                  features),
          key - block.key, end - key);
      key = end;
    }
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
    std::fill_n(scores, std::max<Index>(first - block.key, 0), hidden);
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
    for_each_run(call, block, 1, depth_, [&](const Rows& keys, Index column, Index count) {
      multiply(call, {block.rows, count, depth_}, scaled.plain(), keys.transposed(), weights.from(column));
    });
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
      draw_range(detail_::Keep{settings_.dropout}, stream, settings_.placement, device_.isa, dtype_of<T>(),
                 reinterpret_cast<std::byte*>(kept + row * block.columns), first + block.key,
                 first + block.key + block.columns);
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
    for_each_run(call, block, 2, outputs_, [&](const Rows& values, Index column, Index count) {
      multiply(call, {block.rows, outputs_, count}, weights.from(column).plain(), values.plain(),
               of_queries(call.outputs[0], block, outputs_), /*accumulate=*/column > 0);
    });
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
  Device device_;
  bool gradient_;
  Index samples_, capacity_;
  Index queries_, keys_, depth_, outputs_;  // of one head
  Index block_, blocks_;
  Index last_input_;
  bool is_boolean_ = false;
  Dims mask_steps_;
  Gemm<T> gemm_;
  decltype(&softmax_rows<Isa::baseline, T>) softmax_;
  decltype(&softmax_gradient_rows<Isa::baseline, T>) softmax_gradient_;
  Index scaled_ = 0, weights_ = 0, kept_ = 0, other_ = 0, pitch_ = 0;  // in a part's memory, after the product's panel
};

}  // namespace

Kernel prepare_attention(Preparation& node, const AttentionSettings& settings, bool gradient) {
  return on_float(node.inputs[0].dtype,
                  [&]<class T>(T) -> Kernel { return AttentionKernel<T>(node, settings, gradient); });
}

Kernel prepare_cached_attention(const detail_::CachedAttention& op, Preparation& node) {
  const Index capacity = node.inputs[3].shape[1];
  const AttentionSettings settings{op.heads, op.scale, /*causal=*/true, capacity + 1, /*masked=*/false, 0, {}};
  return on_float(node.inputs[0].dtype,
                  [&]<class T>(T) -> Kernel { return AttentionKernel<T>(node, settings, false, capacity); });
}

}  // namespace cotan::cpu
