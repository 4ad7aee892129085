#include <cotan/engine/cuda/check.hpp>
#include <cotan/engine/cuda/choice.hpp>
#include <cotan/engine/cuda/runtime.hpp>

namespace cotan::cuda {
namespace {

template <cudaError_t (*Free)(void*)>
cudaError_t free_when_idle(std::byte* block) {
  cudaStreamSynchronize(shared_stream());
  return Free(block);
}

void start_upload(void* to, const void* from, Index bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, shared_stream()), "copying to the GPU");
}

}  // namespace

CUstream_st* create_stream() {
  use_gpu();
  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
  return created;
}

CUstream_st* shared_stream() {
  use_gpu();
  static CUstream_st* const stream = create_stream();
  return stream;
}

void synchronize() { check(cudaStreamSynchronize(shared_stream()), "running kernels"); }

std::shared_ptr<std::byte> allocate(Index bytes) {
  use_gpu();
  void* block = nullptr;
  check(cudaMalloc(&block, std::max<Index>(bytes, 1)), message("allocating ", bytes, " bytes of the GPU").c_str());
  return owned(static_cast<std::byte*>(block), free_when_idle<cudaFree>);
}

std::shared_ptr<std::byte> allocate_pinned(Index bytes) {
  use_gpu();
  void* block = nullptr;
  check(cudaMallocHost(&block, std::max<Index>(bytes, 1)), message("pinning ", bytes, " bytes").c_str());
  return owned(static_cast<std::byte*>(block), free_when_idle<cudaFreeHost>);
}

void upload(void* to, const void* from, Index bytes) {
  start_upload(to, from, bytes);
  synchronize();  // CUDA does not promise to have read pageable memory when the call returns
}

void download(void* to, const void* from, Index bytes) {
  if (bytes > 0)
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, shared_stream()), "copying from the GPU");
  synchronize();
}

Staging::Staging(Index bytes) : bytes_(bytes), pinned_(allocate_pinned(bytes)) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  sent_ = owned(event, cudaEventDestroy);
}

void Staging::send(void* to, const void* from) const {
  check(cudaEventSynchronize(sent_.get()), "waiting for the last copy");
  std::copy_n(static_cast<const std::byte*>(from), bytes_, pinned_.get());
  start_upload(to, pinned_.get(), bytes_);
  check(cudaEventRecord(sent_.get(), shared_stream()), "copying to the GPU");
}

const std::byte* Staging::fetch(const void* from) const {
  download(pinned_.get(), from, bytes_);
  return pinned_.get();
}

Kernel on_host(Kernel kernel, Preparation& node) {
  node.waits = true;
  std::vector<Tensor> copies(node.inputs.begin(), node.inputs.end());
  for (const Type& output : node.outputs) copies.emplace_back(output);
  copies.emplace_back(Type{DType::boolean, {std::exchange(node.scratch_bytes, 0)}});
  return [kernel = std::move(kernel), copies, inputs = node.inputs.size()](const Call& call) mutable {
    std::vector<void*> addresses(copies.size());
    std::ranges::transform(copies, addresses.begin(), [](Tensor& copy) { return copy.data(); });
    for (std::size_t i = 0; i < inputs; ++i) download(addresses[i], call.inputs[i], copies[i].type().bytes());
    kernel({addresses.data(), &addresses[inputs], copies.back().data()});
    for (std::size_t i = inputs; i + 1 < copies.size(); ++i)
      upload(call.outputs[i - inputs], addresses[i], copies[i].type().bytes());
  };
}

}  // namespace cotan::cuda
