// The CUDA runtime of the simulated GPU, for one thread at a time. SIMULATED_GPUS counts the devices, and with 0 leaves
// a driver with none.
#include <sys/mman.h>

#include <cotan/engine/launch.cuh>
#include <cstring>
#include <deque>
#include <map>

#include "simulator.hpp"

using simulator::state;
using Work = std::function<void()>;

struct CUstream_st {
  std::deque<Work> pending;
  std::int64_t finished = 0;
};
struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::int64_t position = 0;
};
struct CUgraph_st {
  std::vector<Work> nodes;
  bool broken = false;
};
struct CUgraphExec_st {
  std::shared_ptr<const std::vector<Work>> nodes;
};

namespace {

constexpr std::size_t page = 4096;

struct Block {
  std::size_t bytes;
  std::byte* pages;
  std::size_t mapped;
  bool pinned;
  mutable bool sealed = false;
};

// Never destroyed, since static objects free their memory late.
auto& blocks = *new std::map<const std::byte*, Block, std::greater<>>();
cudaError_t last_error = cudaSuccess;
cudaStream_t captured_stream = nullptr;
cudaGraph_t recording = nullptr;
thread_local int current_device = 0;

cudaError_t failed(cudaError_t error) { return last_error = error; }

/// A process is to use one GPU, so work for any other is an error.
bool on_other_gpu() {
  if (state.gpu < 0) state.gpu = current_device;
  return state.gpu != current_device;
}

cudaError_t break_capture() {
  recording->broken = true;
  return failed(cudaErrorStreamCaptureUnsupported);
}

const Block* block_of(const void* start, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  const auto found = blocks.lower_bound(first);
  return found != blocks.end() && first + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

cudaError_t allocate(void** address, std::size_t bytes, bool pinned) {
  if (simulator::is_capturing()) return break_capture();
  if (on_other_gpu()) return failed(cudaErrorInvalidDevice);
  if (bytes > state.free_bytes) return failed(cudaErrorMemoryAllocation);
  state.free_bytes -= bytes;
  const std::size_t aligned = (bytes + 255) / 256 * 256;
  const std::size_t mapped = (aligned + page - 1) / page * page;
  auto* pages = static_cast<std::byte*>(mmap(nullptr, mapped + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages, mapped, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, mapped);
  if (!pinned) mprotect(pages, mapped, PROT_NONE);
  *address = pages + mapped - aligned;
  blocks[pages + mapped - aligned] = {bytes, pages, mapped, pinned};
  return cudaSuccess;
}

cudaError_t release(void* address) {
  if (simulator::is_capturing()) return break_capture();
  const auto block = blocks.extract(static_cast<std::byte*>(address));
  if (!block) return failed(cudaErrorInvalidValue);
  state.free_bytes += block.mapped().bytes;
  munmap(block.mapped().pages, block.mapped().mapped + page);
  return cudaSuccess;
}

cudaError_t run_until(cudaStream_t stream, std::int64_t position) {
  if (simulator::is_capturing()) return break_capture();
  if (stream->finished >= position) return cudaSuccess;
  if (position == stream->finished + std::ssize(stream->pending)) ++state.waits;
  const auto protect = [](int access) {
    for (const auto& [start, block] : blocks) {
      if (!block.pinned && !block.sealed) mprotect(block.pages, block.mapped, access);
    }
  };
  protect(PROT_READ | PROT_WRITE);
  for (; stream->finished < position; ++stream->finished, stream->pending.pop_front()) stream->pending.front()();
  protect(PROT_NONE);
  return cudaSuccess;
}

cudaError_t submit(cudaStream_t stream, Work work) {
  if (on_other_gpu()) return failed(cudaErrorInvalidDevice);
  if (stream == nullptr) return failed(cudaErrorInvalidResourceHandle);  // the default stream would not be ordered
  if (simulator::is_capturing() && stream != captured_stream) return break_capture();
  if (simulator::is_capturing()) {
    recording->nodes.push_back(std::move(work));
  } else {
    stream->pending.push_back(std::move(work));
  }
  return cudaSuccess;
}

template <class Object>
cudaError_t create(Object** handle, Object object = {}) {
  *handle = new Object(std::move(object));
  return cudaSuccess;
}

cudaError_t destroy(auto* handle) {
  delete handle;
  return cudaSuccess;
}

}  // namespace

bool simulator::enqueue(cudaStream_t stream, Work work) { return submit(stream, std::move(work)) == cudaSuccess; }

bool simulator::is_capturing() { return recording != nullptr; }

bool simulator::on_device(const void* start, std::size_t bytes) {
  const Block* block = block_of(start, bytes);
  return block != nullptr && !block->pinned;
}

void simulator::seal(const void* start) { block_of(start, 1)->sealed = true; }

void cotan::detail_::simulate(cudaStream_t stream, int blocks, std::function<void(int block)> run_block) {
  ++state.launches;
  if (blocks < 1) failed(cudaErrorInvalidConfiguration);
  submit(stream, [blocks, run_block = std::move(run_block)] {
    for (int block = blocks - 1; block >= 0; --block) run_block(block);
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): these are NVIDIA's declarations
cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* given = std::getenv("SIMULATED_GPUS");
  *count = given != nullptr ? std::stoi(given) : 1;
  return *count > 0 ? cudaSuccess : failed(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || device >= count) return failed(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  if (attribute != cudaDevAttrComputeCapabilityMajor && attribute != cudaDevAttrComputeCapabilityMinor)
    return failed(cudaErrorInvalidValue);
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? state.architecture / 10 : state.architecture % 10;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorNoDevice) return "no device";
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorStreamCaptureUnsupported ? "not permitted in a capture" : "invalid call";
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) { return allocate(address, bytes, false); }
cudaError_t cudaMallocHost(void** address, std::size_t bytes) { return allocate(address, bytes, true); }
cudaError_t cudaFree(void* address) { return release(address); }
cudaError_t cudaFreeHost(void* address) { return release(address); }

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  if (!simulator::on_device(to, bytes)) return failed(cudaErrorInvalidValue);
  return submit(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const bool up = kind == cudaMemcpyHostToDevice;
  if (simulator::on_device(to, bytes) != up || simulator::on_device(from, bytes) == up)
    return failed(cudaErrorInvalidValue);
  ++state.copies;
  return submit(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return on_other_gpu() ? failed(cudaErrorInvalidDevice) : create(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return run_until(stream, stream->finished + std::ssize(stream->pending));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->finished + std::ssize(stream->pending)};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream != nullptr ? run_until(event->stream, event->position) : cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (simulator::is_capturing()) return failed(cudaErrorIllegalState);
  ++state.captures;
  captured_stream = stream;
  return create(&recording);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!simulator::is_capturing() || stream != captured_stream) return failed(cudaErrorIllegalState);
  *graph = std::exchange(recording, nullptr);
  if (!(*graph)->broken) return cudaSuccess;
  destroy(std::exchange(*graph, nullptr));
  return failed(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
  return create(ready, {std::make_shared<std::vector<Work>>(graph->nodes)});
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) { return destroy(ready); }

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  ++state.replays;
  return submit(stream, [nodes = ready->nodes] {
    for (const Work& node : *nodes) node();
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
