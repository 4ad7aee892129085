// An ONNX file holds weights, buffers and constants alike as initializers. initializers.cpp tells them apart again, and
// doubts.cpp finds where training the result might still differ from training the original. Such a model runs, and
// gives gradients for its inputs. Asking for those of its weights is an error until the user has said what trains.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/analysis.hpp>
#include <cotan/io/onnx/provenance.hpp>

namespace cotan::detail_ {

/// By a tensor's name, what is in doubt about it.
using Doubts = std::map<std::string, std::string>;

using NamedParameters = std::map<std::string, Parameter>;

struct Initializers {
  std::map<std::string, Tensor> constants;
  /// The weights and the state.
  NamedParameters parameters;
  /// Those that the options do not settle.
  Doubts doubts;
};

/// PyTorch's older exporter stores equal weights once, and leaves an Identity for each of the others. Where they are
/// one number throughout, as untrained scales and biases are, each gets a tensor again. Returns the original of each.
std::map<std::string, std::string> part_untrained_weights(onnx::ModelProto& file, const std::filesystem::path& model,
                                                          const ImportOptions& options);

/// Takes them out of the graph. External data is beside the file `model`.
Initializers take_initializers(onnx::ModelProto& file, const ModelAnalysis& analysis,
                               const std::filesystem::path& model, const ImportOptions& options);

/// The tensors that an exporter has merged, copied, computed or dropped. `parameters` are the file's weights and state.
Doubts find_export_doubts(const onnx::ModelProto& model, const NamedParameters& parameters,
                          const Provenance& provenance, bool train_norms);

/// Whether an exporter named it, and not the model's author.
bool has_made_up_name(const std::string& initializer);

/// Whether PyTorch's own layers call a parameter so, as they do "head.weight" and not "class_weights".
bool names_a_layer_weight(const std::string& name);

/// A model's doubts, with its parameters. Freezing one settles its doubt.
class TrainingGuard {
 public:
  TrainingGuard(Doubts doubts, NamedParameters parameters);

  /// Whether this weight is in doubt, or any tensor that does not train and perhaps should.
  bool forbid_training(const std::string& weight) const;

  [[noreturn]] void refuse(const Origin& origin) const;

 private:
  bool is_frozen(const std::string& name) const;

  Doubts doubts_;
  NamedParameters parameters_;
  std::vector<std::string> untrained_;  // those in doubt that are no weights
};

/// Passes a weight of such a model on, and refuses to differentiate it while the doubts forbid that.
struct GuardedWeight {
  std::shared_ptr<const TrainingGuard> guard;
  std::string weight;

  static std::string name() { return "imported weight"; }
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& inputs) { return inputs; }
  Vars bprop(const Adjoint& g) const;
};

}  // namespace cotan::detail_
