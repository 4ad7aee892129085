#include <cotan/run/cpu/history.hpp>
#include <cstring>

namespace cotan::cpu {
namespace {

/// `Bytes` is the size of a row, so that copying one takes a few instructions and no call. With 0 it can be any.
template <Index Bytes>
class RecallKernel {
 public:
  RecallKernel(const detail_::Recall& op, Preparation& node)
      : repeats_(node.inputs[0].shape[0]),
        steps_(node.inputs[0].shape[1]),
        capacity_(node.inputs[1].shape[1]),
        element_bytes_(size_of(node.inputs[0].dtype)),
        row_bytes_(node.inputs[0].shape[2] * element_bytes_),
        is_filled_(node.inputs[3].rank() == 0),
        axes_(op.axes_of_rows()) {
    if (is_filled_) node.reserve<std::byte>(row_bytes_);
  }

  void operator()(const Call& call) const {
    const Index now = *call.in<Index>(2);
    const auto [older, newer, block] = step_runs(now, capacity_);
    const auto [outer, inner] = axes_;
    const Index row = row_bytes();
    // Until the ring is full, its older run lies before step 0.
    const auto* first = call.in<std::byte>(now < capacity_ ? 3 : 1);
    Index first_pitch = row;
    if (now < capacity_ && is_filled_) {
      for (Index i = 0; i < row; i += element_bytes_) std::memcpy(call.scratch_memory + i, first, element_bytes_);
      first = call.scratch_memory;
      first_pitch = 0;
    }
    for (Index repeat = 0; repeat < repeats_; ++repeat) {
      for (Index i = 0; i < outer.size; ++i) {
        Cursor at{i * outer.step, call.out<std::byte>() + (repeat * outer.size * inner.size + i * outer.pitch) * row};
        const Index end = at.step + inner.size * inner.step;
        copy(first, repeat * capacity_ + older.shift, first_pitch, std::min(end, older.end), inner, at);
        copy(call.in<std::byte>(1), repeat * capacity_ + newer.shift, row, std::min(end, newer.end), inner, at);
        copy(call.in<std::byte>(0), repeat * steps_ + block.shift, row, end, inner, at);
      }
    }
  }

 private:
  using Axis = detail_::Recall::Axis;

  /// The next step to copy, and where it goes.
  struct Cursor {
    Index step;
    std::byte* to;
  };

  Index row_bytes() const { return Bytes > 0 ? Bytes : row_bytes_; }

  void copy(const std::byte* from, Index shift, Index pitch, Index end, const Axis& along, Cursor& at) const {
    const Index row = row_bytes();
    if (along.step == 1 && along.pitch == 1 && pitch > 0 && end - at.step > 4) {
      at.to = std::copy(from + (at.step + shift) * row, from + (end + shift) * row, at.to);
      at.step = end;
    }
    Index step = at.step;  // copies, which no store of bytes can change
    std::byte* to = at.to;
    for (const Axis own = along; step < end; step += own.step, to += own.pitch * row)
      std::memcpy(to, from + (step + shift) * pitch, row);
    at = {step, to};
  }

  Index repeats_, steps_, capacity_;
  Index element_bytes_, row_bytes_;
  bool is_filled_;  // whether what came before step 0 is a scalar
  std::array<Axis, 2> axes_;
};

}  // namespace

Kernel prepare_recall(const detail_::Recall& op, Preparation& node) {
  if (node.outputs[0].size() == 0) return [](const Call&) {};
  switch (node.inputs[0].shape[2] * size_of(node.inputs[0].dtype)) {
    case 4: return RecallKernel<4>(op, node);
    case 8: return RecallKernel<8>(op, node);
    case 16: return RecallKernel<16>(op, node);
    case 32: return RecallKernel<32>(op, node);
    case 64: return RecallKernel<64>(op, node);
    case 128: return RecallKernel<128>(op, node);
    default: return RecallKernel<0>(op, node);
  }
}

Kernel prepare_record(Preparation& node) {
  const Type& history = node.outputs[0];
  if (history.size() == 0) return [](const Call&) {};
  const Index block = std::ssize(node.inputs) - 3;
  return [block, repeats = history.shape[0], capacity = history.shape[1], steps = node.inputs[block].shape[1],
          row = history.shape[2] * size_of(history.dtype)](const Call& call) {
    if (block > 0) std::copy_n(call.in<std::byte>(0), repeats * capacity * row, call.out<std::byte>());
    const Index count = std::clamp<Index>(*call.in<Index>(block + 2), 0, steps);
    const Index kept = std::min(count, capacity);
    const auto [room, head] = step_runs(*call.in<Index>(block + 1) + count - kept, capacity)[0];
    for (Index repeat = 0; repeat < repeats; ++repeat) {
      const std::byte* from = call.in<std::byte>(block) + (repeat * steps + count - kept) * row;
      std::byte* ring = call.out<std::byte>() + repeat * capacity * row;
      std::copy_n(from, std::min(kept, room) * row, ring + head * row);
      if (kept > room) std::copy_n(from + room * row, (kept - room) * row, ring);
    }
  };
}

}  // namespace cotan::cpu
