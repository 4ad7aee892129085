// What PyTorch's newer exporter records about where each initializer comes from. Other files say none of this.
#pragma once

#include <cotan/io/onnx/tensors.hpp>
#include <map>
#include <set>

namespace cotan::detail {

class Provenance {
 public:
  enum class Kind : std::uint8_t {
    unknown,
    parameter,  ///< or folded from parameters and plain constants
    other,      ///< a buffer or a constant
    mixture,    ///< folded from a parameter and a buffer
  };

  explicit Provenance(const onnx::GraphProto& graph);

  Kind kind_of(const std::string& initializer) const;

  /// What the exporter computed it from, if it did.
  std::vector<std::string> sources_of(const std::string& initializer) const;

  /// Whether the file lists all of the module's parameters.
  bool complete() const { return complete_; }

  /// Whether some tensor of the module is neither an initializer nor folded into one, as after a merge.
  bool has_lost_tensors() const { return has_lost_tensors_; }

  /// The path of the module that made a node, or nothing.
  static std::string module_of(const onnx::NodeProto& node);

 private:
  void read_signature(const std::string& signature, const std::set<std::string>& present);

  std::map<std::string, Kind> declared_;
  std::map<std::string, std::vector<std::string>> folded_from_;
  bool complete_ = false;
  bool has_lost_tensors_ = false;
};

}  // namespace cotan::detail
