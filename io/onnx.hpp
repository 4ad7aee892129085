// ONNX in both directions. It is an optional part: link cotan::onnx. docs/onnx.md lists the operators.
#pragma once

#include <cotan/layers/layer.hpp>
#include <filesystem>
#include <map>

namespace cotan {

struct ExportOptions {
  /// "input" and "output" otherwise, numbered if there are several.
  std::vector<std::string> input_names{}, output_names{};
  /// Whether the first axis of every input is the symbolic "batch", whatever its size in the given types.
  bool any_batch = true;

  struct OpenAxis {
    Index input, axis;
    /// Axes of one name have one size. An input that has its "batch" here does not have it on axis 0 too.
    std::string name;
  };
  /// More axes that may have any size, such as {0, 1, "steps"}.
  std::vector<OpenAxis> open_axes{};
};

/// Writes the model's inference graph, in opset 19, and which of its tensors train. Ops that ONNX cannot express are
/// listed in one error.
void export_onnx(const Layer& model, const Types& inputs, const std::filesystem::path& path,
                 const ExportOptions& options = {}, Line line = Line::current());

struct ImportOptions {
  /// Values for inputs. Those that decide a shape or an attribute are bound for good. So are the integers, bools and
  /// single numbers that decide an If. One for an input that has a default replaces it. The others remain inputs.
  std::map<std::string, Tensor> values{};
  /// Whether single numbers are trained, where the file does not say what they are. Exporters store 0.5 that way.
  bool train_scalars = false;
  /// Whether batch norms that the file has in inference mode use and track batch statistics in the training phase.
  bool train_norms = false;
  /// By an initializer's name, whether it trains, whatever the file says or leaves in doubt.
  std::map<std::string, bool> trains{};
  /// Binds any inputs for good, each filled with one number. An open size is then 1.
  std::map<std::string, double> numbers{};
};

/// A model from a file of opset 7 to 29, as a trainable layer. Its parameters and state have the initializers' names.
/// Buffers and masks are state; docs/onnx.md says how they are told from weights. Where the file leaves that in doubt,
/// or its exporter has merged or copied weights, the model runs, and training it is an error that names them.
/// In the training phase each node does what the file says; in inference, dropout and batch statistics are off.
class OnnxModel : public Layer {
 public:
  struct Input {
    std::string name;
    DType dtype;
    /// Unless even the rank is open. An open size is -1.
    std::optional<Shape> shape;
  };

  /// Whatever is not supported is listed in one error. External weights must lie beside the model.
  explicit OnnxModel(const std::filesystem::path& path, const ImportOptions& options = {});

  /// What `call` takes and gives, in order.
  const std::vector<Input>& inputs() const;
  const std::vector<std::string>& outputs() const;

 private:
  struct Definition;
  const Definition& definition() const;
};

/// Reads a file that holds one TensorProto, as ONNX's test data does.
Tensor read_onnx_tensor(const std::filesystem::path& path);

}  // namespace cotan
