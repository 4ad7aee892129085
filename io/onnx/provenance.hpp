// What cotan and PyTorch's newer exporter record about where each initializer comes from. Other files say none of this.
#pragma once

#include <cotan/engine/parameter.hpp>
#include <cotan/io/onnx/tensors.hpp>
#include <map>
#include <set>

namespace cotan::detail_ {

/// What cotan says of an initializer in its doc_string, as in "cotan: weight, frozen".
struct RoleMark {
  Role role;
  bool frozen;
  /// It comes from an imported model that would not train it.
  bool in_doubt;

  std::string text() const;
  static std::optional<RoleMark> read(const std::string& text);
};

/// The doc_string of an Identity that passes no gradient.
constexpr const char* stop_gradient_mark = "cotan: stop_gradient";

/// Whether PyTorch's newer exporter wrote it for `detach`.
bool is_detach(const onnx::NodeProto& node);

/// PyTorch's records. "The module" is the torch.nn.Module that was exported, and *folding* is computing a tensor from
/// others at export.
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

  /// The module's tensors that the exporter computed it from, if it did.
  std::vector<std::string> sources_of(const std::string& initializer) const;

  /// Whether the exporter did more to those than move their elements about.
  bool is_computed(const std::string& initializer) const;

  /// Whether the file lists all of the module's parameters.
  bool complete() const { return complete_; }

  /// The module's tensors that a node read before the exporter optimized the graph, by their names in the module.
  std::set<std::string> tensors_read_by(const onnx::NodeProto& node) const;

  /// All of the module's parameters and buffers, used or not.
  std::set<std::string> tensors() const;

  /// Such as "mul", if the module used a product that no node of the graph computes.
  std::set<std::string> functions_removed_from(const onnx::GraphProto& graph) const;

 private:
  void read_signature(const std::string& signature);

  std::map<std::string, std::string> targets_;  // "p_head_weight" stands for "head.weight"
  std::map<std::string, Kind> declared_;
  std::map<std::string, std::vector<std::string>> folded_from_;
  std::set<std::string> inputs_, outputs_;  // by their names in the records
  bool complete_ = false;
};

}  // namespace cotan::detail_
