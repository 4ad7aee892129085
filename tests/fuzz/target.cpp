// The libFuzzer target of each parser. FORMAT picks one. An Error is a right answer; anything else is a finding.
#include <unistd.h>

#include <cotan/cotan.hpp>
#include <cotan/io/npz.hpp>
#include <cotan/io/onnx.hpp>
#include <fstream>

using namespace cotan;

namespace {

[[maybe_unused]] void idx(const std::filesystem::path& path) { read_idx(path); }
[[maybe_unused]] void npy(const std::filesystem::path& path) { read_npy(path); }
[[maybe_unused]] void npz(const std::filesystem::path& path) { read_npz(path, {.max_bytes = 1 << 24}); }

[[maybe_unused]] void safetensors(const std::filesystem::path& path) {
  const TensorFile file = read_safetensors(path);
  if (file.metadata.contains("cotan.table")) TableEncoder(file).features();
}

[[maybe_unused]] void csv(const std::filesystem::path& path) {
  const bool published = std::filesystem::file_size(path) % 2 == 0;
  const Table table =
      read_csv(path, {.has_header = published ? std::nullopt : std::optional(true), .spaces_may_delimit = published});
  TableEncoder(table, std::vector<Index>{0}, {.target = table.names().back(), .as_published = published}).encode(table);
}

[[maybe_unused]] void onnx(const std::filesystem::path& path) {
  constexpr Index small = 1 << 14;  // a sound model may well be too large to run here
  const OnnxModel model(path);
  const Graph graph;
  Vars inputs;
  for (const OnnxModel::Input& input : model.inputs()) {
    Shape shape = input.shape.value_or(Shape{2});
    std::ranges::replace(shape, -1, 2);
    if (element_count(shape) > small) return;
    inputs.push_back(graph.constant(ones(shape, input.dtype)));
  }
  const Vars outputs = model.call(inputs.empty() ? Vars{graph.constant(Tensor())} : inputs);
  for (Id value = 0; value < graph.value_count(); ++value) {
    if (std::ranges::any_of(graph.type(value).shape, [](Index size) { return size > small; }) ||
        graph.type(value).size() > small)
      return;
  }
  evaluate_all(outputs, {}, {.device = {.threads = 1}, .max_arena_bytes = 1 << 26});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  static const std::filesystem::path path =
      std::filesystem::temp_directory_path() / message("cotan-fuzz-", getpid()) / "input";
  std::filesystem::create_directory(path.parent_path());
  std::ofstream(path, std::ios::binary).write(bytes, static_cast<std::streamsize>(size));
  try {
    FORMAT(path);
  } catch (const Error&) {
  }
  std::filesystem::remove_all(path.parent_path());
  return 0;
}
