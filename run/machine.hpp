// Where a program's buffers are and how its steps run: on the CPU at once, or on a GPU in the order of one stream.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/engine/parameter.hpp>
#include <cotan/run/denormals.hpp>
#include <optional>

namespace cotan::detail_ {

/// This is the CPU, and a GPU overrides it.
class Machine {
 public:
  explicit Machine(const Device& device) : is_gpu_(device.cuda), flush_denormals_(device.flush_denormals) {}
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  virtual ~Machine() = default;

  /// Zeros.
  virtual std::shared_ptr<std::byte> allocate(Index bytes) {
    const auto memory = std::make_shared<Memory>(bytes);
    return {memory, memory->data()};
  }
  /// The places of values from outside, which stay valid for as long as the machine and those values last.
  virtual std::byte* place(const Tensor& constant) { return const_cast<std::byte*>(constant.data()); }
  virtual std::byte* place(const Parameter& parameter) { return place(parameter.value()); }

  /// Brings a placed parameter up to date, and says that a step has changed some.
  virtual void refresh(const Parameter& parameter) { parameter.value(); }
  virtual void wrote(std::span<const Parameter>) {}

  virtual void write(std::byte* to, const void* from, Index bytes) {
    std::copy_n(static_cast<const std::byte*>(from), bytes, to);
  }
  /// The bytes where the host can see them, once all earlier steps have ended.
  virtual const std::byte* read(const void* from, Index /*bytes*/) { return static_cast<const std::byte*>(from); }

  /// Names some steps: a stage, and for the prologue a hash of which of its steps run.
  using Routine = std::pair<int, std::size_t>;

  using Steps = std::function<void(cuda::Queue queue)>;

  /// Has `steps(queue)` call their kernels. Where they have a `routine`, a GPU may replay a recording of them instead.
  void run(const auto& steps, const std::optional<Routine>& routine) {
    if (is_gpu_) return launch(steps, routine);
    const DenormalScope scope(flush_denormals_);
    steps(cuda::Queue());
  }
  /// For when the buffers have moved.
  virtual void forget_routines() {}

  virtual void wait() {}
  /// The first fault since the last call, of those that have happened yet. Steps write parameters again afterwards.
  virtual std::optional<cuda::Fault> take_fault() { return std::nullopt; }

 protected:
  static void written_on_gpu(const Parameter& parameter) { parameter.written_on_gpu(); }
  static std::shared_ptr<std::byte> on_gpu(const Parameter& parameter) { return parameter.on_gpu(); }

 private:
  virtual void launch(const Steps&, std::optional<Routine>) {}

  bool is_gpu_, flush_denormals_;
};

/// It exists only if `has_cuda`.
std::unique_ptr<Machine> make_gpu(const Device& device);

inline std::unique_ptr<Machine> make_machine(const Device& device) {
  if constexpr (has_cuda) {
    if (device.cuda) return make_gpu(device);
  }
  return std::make_unique<Machine>(device);
}

}  // namespace cotan::detail_
