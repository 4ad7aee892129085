#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/run/cuda/cudnn_graph.hpp>

namespace cotan::cuda::cudnn {
namespace {

/// Whether cuDNN declines the problem itself. Its class "not supported" also holds a wrong driver or runtime, a GPU
/// that it does not know and a library that is missing, which our slow kernel must not cover up.
bool declines(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_NOT_SUPPORTED:
    case CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN:
    case CUDNN_STATUS_NOT_SUPPORTED_SHAPE:
    case CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE:
    case CUDNN_STATUS_NOT_SUPPORTED_LAYOUT:
    case CUDNN_STATUS_NOT_SUPPORTED_SHARED_MEMORY_INSUFFICIENT:
    case CUDNN_STATUS_NOT_SUPPORTED_PADDING:
    case CUDNN_STATUS_NOT_SUPPORTED_BAD_LAUNCH_PARAM: return true;
    default: return false;
  }
}

/// False if cuDNN declines. Any other failure is an error.
bool accepted(cudnnStatus_t status) {
  if (!declines(status)) check(status);
  return status == CUDNN_STATUS_SUCCESS;
}

/// Configurations of engines, the most promising first. The fallbacks are slower, and take more shapes.
std::vector<Descriptor> ranked_engines(const Descriptor& graph) {
  std::vector<Descriptor> all;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {mode});
    if (!accepted(heuristics.try_to_finalize())) continue;
    const Index count = heuristics.count(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    const auto found = heuristics.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
    all.insert(all.end(), found.begin(), found.end());
  }
  return all;
}

/// On f32 data, tensor cores mean TF32.
bool has_allowed_arithmetic(const Descriptor& configuration, bool tf32) {
  const Descriptor engine =
      configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto notes = engine.get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::none_of(notes, [tf32](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !tf32);
  });
}

Kernel kernel_of_plan(const Descriptor& plan, const Workspace& workspace) {
  return [plan, workspace, execute = CUDNN(cudnnBackendExecute)](const Call& call) {
    Descriptor operands(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {0, 1, 2})
        .set<const void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                          {call.inputs[0], call.inputs[1], call.outputs[0]})
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace.in(call)})
        .finalize();
    check(execute(Handle(call.queue->stream), plan.raw(), operands.raw()));
  };
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  static const auto make = CUDNN(cudnnBackendCreateDescriptor);
  static const auto destroy = CUDNN(cudnnBackendDestroyDescriptor);
  cudnnBackendDescriptor_t made = nullptr;
  check(make(type, &made));
  raw_ = owned(made, destroy);
}

Descriptor& Descriptor::set(Name name, cudnnBackendAttributeType_t type, Index count, const void* values) {
  static const auto set_attribute = CUDNN(cudnnBackendSetAttribute);
  check(set_attribute(raw(), name, type, count, values));
  return *this;
}

Descriptor& Descriptor::link(Name name, const Descriptor& part) {
  sources_.insert(sources_.end(), part.sources_.begin(), part.sources_.end());
  sources_.push_back(part.raw_);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part.raw()});
}

cudnnStatus_t Descriptor::try_to_finalize() const {
  static const auto finalize_descriptor = CUDNN(cudnnBackendFinalize);
  return finalize_descriptor(raw());
}

const Descriptor& Descriptor::finalize() const {
  check(try_to_finalize());
  return *this;
}

Index Descriptor::get(Name name, cudnnBackendAttributeType_t type, Index most, void* values) const {
  static const auto get_attribute = CUDNN(cudnnBackendGetAttribute);
  Index count = 0;
  check(get_attribute(raw(), name, type, most, &count, values));
  return count;
}

// cuDNN fills in descriptors that the caller has made.
std::vector<Descriptor> Descriptor::get_parts(Name name, cudnnBackendDescriptorType_t type, Index most) const {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> raws(most);
  parts.reserve(most);
  for (cudnnBackendDescriptor_t& part : raws) {
    part = parts.emplace_back(type).raw();
    parts.back().sources_ = sources_;
    parts.back().sources_.push_back(raw_);
  }
  const Index count = most > 0 ? get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, raws.data()) : 0;
  parts.erase(parts.begin() + std::min(count, most), parts.end());
  return parts;
}

Descriptor describe_operand(Index number, const std::array<Index, 4>& sizes) {
  const auto [samples, channels, rows, columns] = sizes;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {number})
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT})
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {samples, channels, rows, columns})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {rows * columns * channels, 1, columns * channels, channels})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {detail_::cache_line})
      .finalize();
}

// The two attributes for the handle are deprecated, but early releases of cuDNN 9 cannot do without them.
std::optional<Kernel> prepare_operation(Preparation& node, const Descriptor& operation) {
  if (!accepted(operation.try_to_finalize())) return {};
  const Handle handle(shared_stream());
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle})
      .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  if (!accepted(graph.try_to_finalize())) return {};

  const Index largest_workspace =
      (Index{256} << 20) + 8 * std::max({node.inputs[0].bytes(), node.inputs[1].bytes(), node.outputs[0].bytes()});
  std::string trouble;  // one engine may lack a library that the next does not need
  for (const Descriptor& configuration : ranked_engines(graph)) {
    if (!has_allowed_arithmetic(configuration, node.device.tf32)) continue;
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {handle})
        .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    const cudnnStatus_t status = plan.try_to_finalize();
    if (status == CUDNN_STATUS_SUCCESS) {
      const Index bytes = plan.get<Index>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
      if (bytes <= largest_workspace) return kernel_of_plan(plan, Workspace(node, bytes));
    } else if (trouble.empty() && !declines(status)) {
      trouble = explain(status);
    }
  }
  require(trouble.empty(), trouble);
  return {};
}

}  // namespace cotan::cuda::cudnn
