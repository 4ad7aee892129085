// What an op sees when it is compiled and when it runs. Every buffer is dense and row-major. A kernel overwrites all
// of its outputs, leaves its inputs alone, gives the same result each time, and allocates nothing. It reports bad
// data by throwing. On a GPU the buffers are the device's, and the kernel only launches.
#pragma once

#include <cotan/engine/device.hpp>
#include <cotan/engine/tensor.hpp>
#include <functional>
#include <optional>

struct CUstream_st;

namespace cotan {

namespace cuda {

/// Bad data that a GPU's thread has met: the step that reports it, counted from 1, and two numbers to explain it with.
struct Fault {
  int reporter = 0;
  Index first = 0;
  Index second = 0;
};

/// How a kernel reaches its GPU. launch.cuh uses all of it; a launch of your own needs only the stream.
struct Queue {
  CUstream_st* stream = nullptr;
  /// The program's status word, which the first fault sets, and where the host looks for that fault.
  int* status = nullptr;
  Fault* fault = nullptr;
  int reporter = 0;
  /// Whether launches do nothing once the status word is set, and a flag without which they do nothing.
  bool needs_good_status = false;
  const bool* only_if = nullptr;
};

}  // namespace cuda

/// The buffers of one node.
struct Call {
  const void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  std::byte* scratch_memory = nullptr;
  const cuda::Queue* queue = nullptr;

  template <class T>
  const T* in(Index i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <class T>
  T* out(Index i = 0) const {
    return static_cast<T*>(outputs[i]);
  }
  /// The memory that `Preparation::reserve` returned `offset` for. It keeps nothing between calls.
  template <class T>
  T* scratch(Index offset) const {
    return reinterpret_cast<T*>(scratch_memory + offset);
  }
};

/// An empty kernel says that the only output is the first input's buffer under another type, as for a reshape.
using Kernel = std::function<void(const Call&)>;

/// Everything that is known about a node before it runs.
struct Preparation {
  Types inputs;
  Types outputs;
  Device device;
  Index scratch_bytes = 0;
  /// For how many of its first inputs the kernel would still work if its first output were the same buffer.
  int in_place = 0;
  /// On a GPU: the message for a fault that the kernel reports, and whether it waits for the device, which a CUDA
  /// graph cannot record.
  std::function<std::string(Index first, Index second)> explain{};
  bool waits = false;

  /// Declares scratch memory for `count` elements.
  template <class T>
  Index reserve(Index count) {
    return std::exchange(scratch_bytes,
                         scratch_bytes + detail_::round_up(count * Index{sizeof(T)}, detail_::cache_line));
  }
};

namespace cuda {

/// For a `prepare_cuda`: runs the CPU's kernel for this node on copies of its buffers.
Kernel on_host(Kernel kernel, Preparation& node);

}  // namespace cuda

/// The argument of a custom op's `fprop`: inputs x and outputs y, with elements of type T.
template <class T>
class Forward {
 public:
  Forward(const Preparation& node, const Call& call) : node_(&node), call_(&call) {}

  View<const T> x(Index i = 0) const { return input<T>(i); }
  View<T> y(Index i = 0) const { return output<T>(i); }

  /// Inputs and outputs of another element type, such as labels.
  template <class Element>
  View<const Element> input(Index i) const {
    require(0 <= i && i < std::ssize(node_->inputs), "there is no input ", i);
    return {call_->inputs[i], node_->inputs[i]};
  }
  template <class Element>
  View<Element> output(Index i) const {
    require(0 <= i && i < std::ssize(node_->outputs), "there is no output ", i);
    return {call_->outputs[i], node_->outputs[i]};
  }

  /// The scratch memory that the op's `scratch_size` asked for.
  std::span<T> scratch() const { return {call_->scratch<T>(0), node_->scratch_bytes / sizeof(T)}; }

 private:
  const Preparation* node_;
  const Call* call_;
};

/// The argument of a `bprop` that is a kernel. From x, y and the output gradients dy it overwrites dx for each
/// floating-point input.
template <class T>
class Backward {
 public:
  /// `node` reads the `inputs` x, then the `outputs` y, then as many dy.
  Backward(const Forward<T>& node, Index inputs, Index outputs) : node_(node), inputs_(inputs), outputs_(outputs) {}

  View<const T> x(Index i = 0) const { return input<T>(i); }
  View<const T> y(Index i = 0) const { return output<T>(i); }
  View<const T> dy(Index i = 0) const { return node_.x(inputs_ + outputs_ + checked(i, outputs_, "output")); }
  View<T> dx(Index i = 0) const { return node_.y(checked(i, inputs_, "input")); }

  template <class Element>
  View<const Element> input(Index i) const {
    return node_.template input<Element>(checked(i, inputs_, "input"));
  }
  template <class Element>
  View<const Element> output(Index i) const {
    return node_.template input<Element>(inputs_ + checked(i, outputs_, "output"));
  }

  std::span<T> scratch() const { return node_.scratch(); }

 private:
  static Index checked(Index i, Index count, const char* what) {
    require(0 <= i && i < count, "there is no ", what, " ", i);
    return i;
  }

  Forward<T> node_;
  Index inputs_;
  Index outputs_;
};

}  // namespace cotan
