// cuDNN's graph API on the simulated GPU. Given the properties of a GPU in the place of a handle, the real library
// checks operations, ranks its engines and plans them with no device. So every call goes on to it, and is noted down
// here, and only running a plan is simulated.
#include <dlfcn.h>

#include <algorithm>
#include <cotan/engine/error.hpp>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "cudnn.hpp"

#define REAL(name) reinterpret_cast<decltype(&(name))>(real_function(#name))

using simulator::Four;
using simulator::Layout;
using simulator::state;

namespace {

using Name = cudnnBackendAttributeName_t;

/// Looking in the library, and not past this program, also finds it where the linker has seen no need for it.
void* real_function(const char* name) {
  static void* const library = dlopen(cotan::message("libcudnn.so.", CUDNN_MAJOR).c_str(), RTLD_LAZY);
  return dlsym(library, name);
}

/// What a descriptor has been told.
struct Record {
  cudnnBackendDescriptorType_t type{};
  std::map<Name, std::vector<std::int64_t>> numbers{};
  std::map<Name, float> factors{};  // alpha, and then beta
  std::map<Name, std::vector<void*>> addresses{};
  std::map<Name, std::shared_ptr<Record>> parts{};
  /// Of a plan's engine.
  std::vector<cudnnBackendNumericalNote_t> notes{};

  const Record& operator[](Name name) const { return *parts.at(name); }
};

// Never destroyed, since static objects free their descriptors late.
auto& records = *new std::map<cudnnBackendDescriptor_t, std::shared_ptr<Record>>();

/// An H100, but for its architecture.
cudnnBackendDescriptor_t device_properties() {
  static auto& known = *new std::map<int, cudnnBackendDescriptor_t>();
  cudnnBackendDescriptor_t& properties = known[state.architecture];
  if (properties != nullptr) return properties;
  const std::string json = cotan::message(R"({"deviceVer": )", 10 * state.architecture, R"(, "deviceName": "simulated",
      "cudaDeviceId": 0, "pciDeviceId": 0, "driverVer": )",
                                          CUDART_VERSION, R"(, "isTccDriver": 0, "supportCoopLaunch": 1,
      "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024,
      "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535], "maxRegistersPerSM": 65536,
      "regsPerBlock": 65536, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
      "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0, "totalGlobalMem": 85899345920,
      "l2CacheSize": 52428800, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})");
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties);
  REAL(cudnnBackendSetAttribute)
  (properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(json) + 1, json.c_str());
  cotan::require(REAL(cudnnBackendFinalize)(properties) == CUDNN_STATUS_SUCCESS,
                 "this cuDNN does not understand the simulated GPU's properties");
  return properties;
}

cudnnStatus_t set_device(cudnnBackendDescriptor_t descriptor, Name name) {
  void* const properties = device_properties();
  return REAL(cudnnBackendSetAttribute)(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &properties);
}

/// Asked of the library here, whatever the caller has asked.
std::vector<cudnnBackendNumericalNote_t> notes_of(cudnnBackendDescriptor_t configuration) {
  cudnnBackendDescriptor_t engine = nullptr;
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  std::int64_t count = 0;
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  REAL(cudnnBackendGetAttribute)
  (configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine);
  REAL(cudnnBackendGetAttribute)
  (engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), &count, notes.data());
  REAL(cudnnBackendDestroyDescriptor)(engine);
  notes.resize(count);
  return notes;
}

struct Convolution {
  Convolution(const Record& operation, const Record& operands) {
    // x, w, y and the window
    std::array<Name, 4> names{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC};
    if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
      unknown = 0;
      names = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC};
    } else if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) {
      unknown = 1;
      names = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC};
    }
    const Record& window = operation[names[3]];
    padding = window.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    stride = window.numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    dilation = window.numbers.at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    valid = window.numbers.at(CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] == CUDNN_CROSS_CORRELATION &&
            window.numbers.at(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)[0] == CUDNN_DATA_FLOAT;
    alpha = operation.factors.begin()->second;
    beta = operation.factors.rbegin()->second;

    const std::vector<std::int64_t>& ids = operands.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (int i = 0; i < 3; ++i) {
      const auto& tensor = operation[names[i]].numbers;
      std::ranges::copy(tensor.at(CUDNN_ATTR_TENSOR_DIMENSIONS), layouts[i].sizes.begin());
      std::ranges::copy(tensor.at(CUDNN_ATTR_TENSOR_STRIDES), layouts[i].strides.begin());
      const auto position = std::ranges::find(ids, tensor.at(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]) - ids.begin();
      data[i] = static_cast<float*>(operands.addresses.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(position));
      valid = valid && tensor.at(CUDNN_ATTR_TENSOR_DATA_TYPE)[0] == CUDNN_DATA_FLOAT &&
              simulator::on_device(data[i], layouts[i].size() * sizeof(float)) &&
              reinterpret_cast<std::intptr_t>(data[i]) % tensor.at(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] == 0;
    }
  }

  /// Calls `visit` with the offsets in x, w and y of each product.
  void for_each_term(const auto& visit) const {
    const auto& [x, w, y] = layouts;
    const int groups = x.sizes[1] / w.sizes[1];
    for (int i = 0; i < y.size(); ++i) {
      const Four at = y.place(i);
      const int first_channel = at[1] / (y.sizes[1] / groups) * w.sizes[1];
      for (int tap = 0; tap < w.sizes[2] * w.sizes[3]; ++tap) {
        const int r = tap / w.sizes[3];
        const int s = tap % w.sizes[3];
        const auto row = static_cast<int>(at[2] * stride[0] + r * dilation[0] - padding[0]);
        const auto column = static_cast<int>(at[3] * stride[1] + s * dilation[1] - padding[1]);
        if (row < 0 || row >= x.sizes[2] || column < 0 || column >= x.sizes[3]) continue;
        for (int c = 0; c < w.sizes[1]; ++c)
          visit(Four{x({at[0], first_channel + c, row, column}), w({at[1], c, r, s}), y(at)});
      }
    }
  }

  void run() const {
    const int a = unknown == 0 ? 1 : 0;
    const int b = unknown == 2 ? 1 : 2;
    std::vector<double> sums(layouts[unknown].size());
    for_each_term([&](const Four& at) { sums[at[unknown]] += double{data[a][at[a]]} * data[b][at[b]]; });
    for (std::size_t i = 0; i < sums.size(); ++i)
      data[unknown][i] = alpha * sums[i] + (beta == 0 ? 0 : beta * data[unknown][i]);
  }

  int unknown = 2;  // which of x, w and y is the result
  std::array<Layout, 3> layouts{};
  std::array<float*, 3> data{};
  std::vector<std::int64_t> padding, stride, dilation;
  float alpha, beta;
  bool valid;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): these are NVIDIA's declarations
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, descriptor);
  records[*descriptor] = std::make_shared<Record>(Record{type});
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  records.erase(descriptor);
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name name, cudnnBackendAttributeType_t type,
                                       std::int64_t count, const void* values) {
  Record& record = *records.at(descriptor);
  const auto as = [&]<class T>(T) {
    return std::vector<T>(static_cast<const T*>(values), static_cast<const T*>(values) + count);
  };
  switch (type) {
    case CUDNN_TYPE_HANDLE:
      return name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE ? CUDNN_STATUS_SUCCESS
                                                      : set_device(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: record.parts[name] = records.at(*static_cast<void* const*>(values)); break;
    case CUDNN_TYPE_VOID_PTR: record.addresses[name] = as(static_cast<void*>(nullptr)); break;
    case CUDNN_TYPE_INT64: record.numbers[name] = as(std::int64_t{}); break;
    case CUDNN_TYPE_FLOAT: record.factors[name] = *static_cast<const float*>(values); break;
    default: record.numbers[name] = {*static_cast<const int*>(values)};  // an enumeration
  }
  if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) record.notes = notes_of(*static_cast<void* const*>(values));
  return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const cudnnBackendDescriptorType_t type = records.at(descriptor)->type;
  simulator::State::CudnnFailure& failure = state.cudnn_failure;
  if (type == failure.descriptor_type && failure.times-- > 0) return static_cast<cudnnStatus_t>(failure.status);
  if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) set_device(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return REAL(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name name, cudnnBackendAttributeType_t type,
                                       std::int64_t most, std::int64_t* count, void* values) {
  const cudnnStatus_t status = REAL(cudnnBackendGetAttribute)(descriptor, name, type, most, count, values);
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    for (void* configuration : std::span(static_cast<void**>(values), most))
      records.at(configuration)->parts = records.at(descriptor)->parts;
  }
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && state.note_of_every_engine && *count < most)
    static_cast<int*>(values)[(*count)++] = *state.note_of_every_engine;
  return status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const Record& planned = *records.at(plan);
  const Record& operands = *records.at(pack);
  const Record& graph = planned[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG][CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH];
  const Convolution convolution(graph[CUDNN_ATTR_OPERATIONGRAPH_OPS], operands);
  std::int64_t bytes = 0;
  std::int64_t count = 0;
  const cudnnStatus_t status = REAL(cudnnBackendGetAttribute)(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                                              CUDNN_TYPE_INT64, 1, &count, &bytes);
  auto* workspace = static_cast<std::byte*>(operands.addresses.at(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)[0]);
  if (status != CUDNN_STATUS_SUCCESS || !convolution.valid || (bytes > 0 && !simulator::on_device(workspace, bytes)) ||
      std::ranges::count(planned.notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) > 0)
    return CUDNN_STATUS_BAD_PARAM;
  ++state.convolutions;
  state.allowed_tf32 += std::ranges::count(planned.notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return simulator::launch(handle, [=] {
    std::fill_n(workspace, bytes, std::byte{0xff});
    convolution.run();
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
