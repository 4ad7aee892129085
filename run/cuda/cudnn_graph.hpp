// cuDNN's graph API: describing an operation, choosing an engine for it, and running that.
#pragma once

#include <cotan/run/cuda/cudnn.hpp>

namespace cotan::cuda::cudnn {

/// Any of the API's objects. It is given its attributes, then finalized, and only then read or used. Copies share it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, std::initializer_list<T> values) {
    return set(name, type, std::ssize(values), values.begin());
  }
  Descriptor& set(Name name, std::initializer_list<Index> values) { return set(name, CUDNN_TYPE_INT64, values); }
  Descriptor& link(Name name, const Descriptor& part);

  cudnnStatus_t try_to_finalize() const;
  const Descriptor& finalize() const;

  template <class T>
  std::vector<T> get(Name name, cudnnBackendAttributeType_t type, Index most) const {
    std::vector<T> values(most);
    values.resize(get(name, type, most, values.data()));
    return values;
  }
  std::vector<Descriptor> get_parts(Name name, cudnnBackendDescriptorType_t type, Index most) const;
  /// How many values an attribute has.
  Index count(Name name, cudnnBackendAttributeType_t type) const { return get(name, type, 0, nullptr); }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, Index count, const void* values);
  Index get(Name name, cudnnBackendAttributeType_t type, Index most, void* values) const;

  std::vector<std::shared_ptr<void>> sources_;  // cuDNN does not promise to copy what a descriptor is made from
  std::shared_ptr<void> raw_;
};

/// f32 images whose channels are last in memory, with their sizes in the order N, C, H, W. Operand 0 and 1 are a
/// node's inputs, and 2 is its output.
Descriptor describe_operand(Index number, const std::array<Index, 4>& sizes);

/// A kernel for an operation on those three operands, which is not finalized yet. It runs the first engine in cuDNN's
/// ranking that is deterministic and as precise as the node's device asks. If cuDNN has none for these shapes, there is
/// no kernel; if it has none because it cannot work on this machine, that is an error.
std::optional<Kernel> prepare_operation(Preparation& node, const Descriptor& operation);

}  // namespace cotan::cuda::cudnn
