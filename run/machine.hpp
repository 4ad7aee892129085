// Where a program's buffers are and how its steps run: on the CPU at once, or on a GPU in the order of one stream.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/engine/parameter.hpp>
#include <optional>

namespace cotan::detail {

class Machine {
 public:
  Machine() = default;
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  virtual ~Machine() = default;

  /// Zeros.
  virtual std::shared_ptr<std::byte> allocate(Index bytes) = 0;
  /// The places of values from outside, which stay valid for as long as the machine and those values last.
  virtual std::byte* place(const Tensor& constant) = 0;
  virtual std::byte* place(const Parameter& parameter) = 0;

  /// Brings a placed parameter up to date, and says that a step has changed some.
  virtual void refresh(const Parameter& parameter) = 0;
  virtual void wrote(std::span<const Parameter>) {}

  virtual void write(std::byte* to, const void* from, Index bytes) = 0;
  /// The bytes where the host can see them, once all earlier steps have ended.
  virtual const std::byte* read(const void* from, Index bytes) = 0;

  /// Names some steps: a stage, and for the prologue a hash of which of its steps run.
  using Routine = std::pair<int, std::size_t>;

  /// Has `steps` call their kernels. Where they have a `routine`, a recording of them may be replayed instead.
  using Steps = std::function<void(cuda::Queue queue)>;
  virtual void run(const Steps& steps, std::optional<Routine> routine) = 0;
  /// For when the buffers have moved.
  virtual void forget_routines() {}

  virtual void wait() {}
  /// The first fault since the last call, of those that have happened yet. Steps write parameters again afterwards.
  virtual std::optional<cuda::Fault> take_fault() { return std::nullopt; }

 protected:
  static void written_on_gpu(const Parameter& parameter) { parameter.written_on_gpu(); }
  static std::shared_ptr<std::byte> on_gpu(const Parameter& parameter) { return parameter.on_gpu(); }
};

std::unique_ptr<Machine> make_machine(const Device& device);
/// It exists only if `has_cuda`.
std::unique_ptr<Machine> make_gpu(const Device& device);

}  // namespace cotan::detail
