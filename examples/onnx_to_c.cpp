// Writes an ONNX model as one C file and its header.
#include <charconv>
#include <cotan/io/c.hpp>
#include <cotan/io/onnx.hpp>

#include "command_line.hpp"

using namespace cotan;

namespace {

struct Settings {
  std::string model, output, name;
  std::optional<std::string> stream;
  std::vector<std::string> shapes, values;
  bool no_winograd = false;
};

/// Nothing unless all of the text is one number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

/// From text such as "1,3,32,32" or "1x3x32x32".
Shape parse_shape(const std::string& text) {
  Shape shape;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(",x", start), text.size());
    const Index size = parse_number<Index>(text.substr(start, end - start)).value_or(0);
    require(size > 0, "a shape is sizes such as 1,3,32,32, and not '", text, "'");
    shape.push_back(size);
    start = end + 1;
  }
  return shape;
}

/// From texts such as "sr=16000".
std::map<std::string, double> parse_values(const std::vector<std::string>& texts) {
  std::map<std::string, double> values;
  for (const std::string& text : texts) {
    const std::size_t sign = text.rfind('=');
    const auto number = sign != std::string::npos ? parse_number<double>(text.substr(sign + 1)) : std::nullopt;
    require(number.has_value(), "--value takes an input's name, '=' and a number, and not '", text, "'");
    require(values.emplace(text.substr(0, sign), *number).second, "--value has '", text.substr(0, sign), "' twice");
  }
  return values;
}

/// An open axis of a stream's steps stays -1, for which the export takes the model's smallest block.
Shape shape_of(const OnnxModel::Input& input, const std::map<std::string, Shape>& given, std::optional<Index> steps) {
  const auto found = given.find(input.name);
  if (found == given.end()) {
    if (!input.shape) fail("the file gives no rank for the input '", input.name, "': give it --shape");
    Shape shape = *input.shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0 && steps != axis && steps != axis - shape.size()) shape[axis] = 1;
    }
    return shape;
  }
  const auto fits = [](Index wanted, Index size) { return wanted < 0 || wanted == size; };
  if (input.shape && !std::ranges::equal(*input.shape, found->second, fits))
    fail("the input '", input.name, "' is ", *input.shape, ", where -1 is open, and cannot be ", found->second);
  return found->second;
}

/// A model may need more than the size 1 that an open axis gets, and its own error does not name the flag.
void check_open_sizes(const OnnxModel& model, const Types& types, const std::map<std::string, Shape>& given) {
  const auto open = std::ranges::find_if(model.inputs(), [&](const OnnxModel::Input& input) {
    return !given.contains(input.name) && std::ranges::count(*input.shape, -1) > 0;
  });
  if (open == model.inputs().end()) return;
  const Graph graph(Phase::inference);
  Vars inputs;
  for (const Type& type : types) inputs.push_back(graph.input("", type.shape, type.dtype));
  try {
    model.call(inputs);
  } catch (const Error& error) {
    fail(error.what(), ". The open axes of '", open->name, "' were given size 1: --shape gives others");
  }
}

void convert(const Settings& settings) {
  require(!settings.model.empty() && !settings.output.empty(), "a model and a C file are needed: see --help");
  const OnnxModel model(settings.model, {.numbers = parse_values(settings.values)});
  require(!model.inputs().empty(), "the model has no input left for the C function");
  COptions options{.name = settings.name, .output_names = model.outputs(), .winograd = !settings.no_winograd};
  if (settings.stream) {
    options.stream = true;
    options.stream_axis = parse_number<Index>(*settings.stream);
    require(options.stream_axis.has_value(), "--stream takes the number of an axis, and not '", *settings.stream, "'");
  }
  for (const OnnxModel::Input& input : model.inputs()) options.input_names.push_back(input.name);

  std::map<std::string, Shape> given;
  for (const std::string& text : settings.shapes) {
    const std::size_t sign = text.rfind('=');
    const std::string name = text.substr(0, sign);
    require(sign != std::string::npos && std::ranges::count(options.input_names, name) > 0,
            "--shape takes an input's name, '=' and sizes, and not '", text, "'");
    given[name] = parse_shape(text.substr(sign + 1));
  }
  Types types;
  for (const OnnxModel::Input& input : model.inputs())
    types.push_back({input.dtype, shape_of(input, given, options.stream_axis)});
  if (!options.stream) check_open_sizes(model, types, given);
  export_c(model, types, settings.output, options);
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return run(
      argc, argv, "Writes an ONNX model as one C file and its header.",
      {{"model", &settings.model, "The ONNX file"},
       {"output", &settings.output, "The C file to write"},
       {"--name", &settings.name, "What the C names start with, if not the C file's name"},
       {"--shape", &settings.shapes, "An input's shape, as in images=8,3,32,32. Otherwise an open axis has size 1"},
       {"--value", &settings.values, "Binds an input to a number, as in sr=16000. It is then no argument in C"},
       {"--stream", &settings.stream, "The inputs' axis that counts steps. Adds NAME_stream and NAME_reset"},
       {"--no-winograd", &settings.no_winograd, "Keeps the weights of 3x3 convolutions small, and takes longer"}},
      [&] { convert(settings); });
}
