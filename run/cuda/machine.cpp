// One program's share of the GPU: its memory, its staging buffers, its status word and its CUDA graphs.
#include <cotan/engine/cuda/check.hpp>
#include <cotan/engine/cuda/choice.hpp>
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/run/machine.hpp>
#include <map>
#include <mutex>
#include <set>

namespace cotan::cuda {
namespace {

/// Records what `steps` launch. That needs a stream of its own, which no other thread launches on meanwhile.
std::shared_ptr<CUgraphExec_st> capture(const detail_::Machine::Steps& steps, Queue queue) {
  static CUstream_st* const stream = create_stream();
  static std::mutex capturing;
  const std::lock_guard lock(capturing);
  queue.stream = stream;
  check(cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal), "starting a capture");
  std::exception_ptr failure;
  try {
    steps(queue);
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(queue.stream, &recorded);
  const auto graph = owned(recorded, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "capturing a step");
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiate(&ready, recorded, 0), "preparing a captured step");
  return owned(ready, cudaGraphExecDestroy);
}

class Gpu final : public detail_::Machine {
 public:
  explicit Gpu(const Device& device)
      : Machine(device),
        capture_(device.capture),
        queue_{.stream = shared_stream(),
               .status = reinterpret_cast<int*>(blocks_.emplace_back(allocate(sizeof(int))).get()),
               .fault = new(blocks_.emplace_back(allocate_pinned(sizeof(Fault))).get()) Fault()} {}

  std::shared_ptr<std::byte> allocate(Index bytes) override {
    std::shared_ptr<std::byte> block = cuda::allocate(bytes);
    zero(block.get(), bytes);
    return block;
  }

  std::byte* place(const Tensor& constant) override {
    std::byte* block = blocks_.emplace_back(cuda::allocate(constant.type().bytes())).get();
    upload(block, constant.data(), constant.type().bytes());
    return block;
  }

  std::byte* place(const Parameter& parameter) override { return blocks_.emplace_back(on_gpu(parameter)).get(); }
  void refresh(const Parameter& parameter) override { on_gpu(parameter); }
  void wrote(std::span<const Parameter> parameters) override { std::ranges::for_each(parameters, written_on_gpu); }

  void write(std::byte* to, const void* from, Index bytes) override { staging_for(to, bytes).send(to, from); }
  const std::byte* read(const void* from, Index bytes) override { return staging_for(from, bytes).fetch(from); }

  // The first run of a stage is never captured, because the libraries load kernels and allocate in it.
  void launch(const Steps& steps, std::optional<Routine> routine) override {
    use_gpu();
    if (!capture_ || !routine || warm_stages_.insert(routine->first).second) return steps(queue_);
    std::shared_ptr<CUgraphExec_st>& graph = graphs_[*routine];
    if (!graph) graph = capture(steps, queue_);
    check(cudaGraphLaunch(graph.get(), queue_.stream), "replaying a step");
  }

  void forget_routines() override {
    if (!staging_.empty() || !graphs_.empty()) synchronize();
    graphs_.clear();
    staging_.clear();
  }

  void wait() override { synchronize(); }

  std::optional<Fault> take_fault() override {
    if (static_cast<const volatile Fault*>(queue_.fault)->reporter == 0) return std::nullopt;
    synchronize();
    zero(queue_.status, sizeof(int));
    return std::exchange(*queue_.fault, {});
  }

 private:
  static void zero(void* block, Index bytes) {
    if (bytes > 0) check(cudaMemsetAsync(block, 0, bytes, shared_stream()), "clearing memory");
  }

  const Staging& staging_for(const void* buffer, Index bytes) {
    return staging_.try_emplace({buffer, bytes}, bytes).first->second;
  }

  bool capture_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::map<std::pair<const void*, Index>, Staging> staging_;
  std::map<Routine, std::shared_ptr<CUgraphExec_st>> graphs_;
  std::set<int> warm_stages_;
  Queue queue_;
};

}  // namespace

}  // namespace cotan::cuda

std::unique_ptr<cotan::detail_::Machine> cotan::detail_::make_gpu(const Device& device) {
  return std::make_unique<cuda::Gpu>(device);
}
