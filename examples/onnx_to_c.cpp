// Writes an ONNX model as one C file and its header.
#include <charconv>
#include <cotan/io/c.hpp>
#include <cotan/io/onnx.hpp>

#include "command_line.hpp"

using namespace cotan;

namespace {

struct Settings {
  std::string model, output, name;
  std::vector<std::string> shapes;
};

/// From text such as "1,3,32,32" or "1x3x32x32".
Shape parse_shape(const std::string& text) {
  Shape shape;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(",x", start), text.size());
    Index size = 0;
    const auto [stop, error] = std::from_chars(&text[start], &text[end], size);
    require(error == std::errc() && stop == &text[end] && size > 0, "a shape is sizes such as 1,3,32,32, and not '",
            text, "'");
    shape.push_back(size);
    start = end + 1;
  }
  return shape;
}

Shape shape_of(const OnnxModel::Input& input, const std::map<std::string, Shape>& given) {
  const auto found = given.find(input.name);
  if (found == given.end()) {
    if (!input.shape) fail("the file gives no rank for the input '", input.name, "': give it --shape");
    Shape shape = *input.shape;
    std::ranges::replace(shape, -1, 1);
    return shape;
  }
  const auto fits = [](Index wanted, Index size) { return wanted < 0 || wanted == size; };
  if (input.shape && !std::ranges::equal(*input.shape, found->second, fits))
    fail("the input '", input.name, "' is ", *input.shape, ", where -1 is open, and cannot be ", found->second);
  return found->second;
}

void convert(const Settings& settings) {
  require(!settings.model.empty() && !settings.output.empty(), "a model and a C file are needed: see --help");
  const OnnxModel model(settings.model);
  COptions options{.name = settings.name, .output_names = model.outputs()};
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
  for (const OnnxModel::Input& input : model.inputs()) types.push_back({input.dtype, shape_of(input, given)});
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
       {"--shape", &settings.shapes, "An input's shape, as in images=8,3,32,32. Otherwise an open axis has size 1"}},
      [&] { convert(settings); });
}
