#include <cotan/run/denormals.hpp>
#include <cotan/run/machine.hpp>

namespace cotan::detail {
namespace {

class Cpu final : public Machine {
 public:
  explicit Cpu(const Device& device) : flush_denormals_(device.flush_denormals) {}

  std::shared_ptr<std::byte> allocate(Index bytes) override {
    const auto memory = std::make_shared<Memory>(bytes);
    return {memory, memory->data()};
  }
  std::byte* place(const Tensor& constant) override { return const_cast<std::byte*>(constant.data()); }
  std::byte* place(const Parameter& parameter) override { return place(parameter.value()); }
  void refresh(const Parameter& parameter) override { parameter.value(); }

  void write(std::byte* to, const void* from, Index bytes) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, to);
  }
  const std::byte* read(const void* from, Index) override { return static_cast<const std::byte*>(from); }

  void run(const Steps& steps, std::optional<Routine>) override {
    const DenormalScope scope(flush_denormals_);
    steps({});
  }

 private:
  bool flush_denormals_;
};

}  // namespace

std::unique_ptr<Machine> make_machine(const Device& device) {
  if constexpr (has_cuda) {
    if (device.cuda) return make_gpu(device);
  }
  return std::make_unique<Cpu>(device);
}

}  // namespace cotan::detail
