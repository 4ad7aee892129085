// Runs folders of ONNX's backend tests, which COTAN_ONNX_CASES names between colons.
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/tensors.hpp>

#include "support.hpp"

namespace {

void replay(const std::filesystem::path& folder) {
  const auto stored = [&](const char* kind, int i) {
    return read_onnx_tensor(folder / "test_data_set_0" / message(kind, "_", i, ".pb"));
  };
  onnx::ModelProto proto;
  detail_::read_message(folder / "model.onnx", proto, "a model");
  ImportOptions options;
  for (int i = 0; i < proto.graph().input_size(); ++i)
    options.values[proto.graph().input(i).name()] = stored("input", i);
  const OnnxModel model(folder / "model.onnx", options);

  const Graph graph;
  Feed feed;
  Vars inputs;
  for (const OnnxModel::Input& input : model.inputs()) {
    const Tensor& value = options.values.at(input.name);
    inputs.push_back(feed.emplace_back(graph.input(input.name, value.shape(), value.dtype()), value).first);
  }
  int i = 0;
  for (const Tensor& found : evaluate_all(model.call(inputs.empty() ? Vars{graph.constant(Tensor())} : inputs), feed)) {
    const Tensor expected = stored("output", i++);
    CHECK(found.dtype() == expected.dtype());
    REQUIRE(found.shape() == expected.shape());
    for (Index k = 0; k < found.size(); ++k) {  // the suite's own rule; some of its values have four digits
      // ONNX 1.20 stores 0 / 0 in this case. Its specification has since defined the result as 0.
      const bool outdated = folder.filename() == "test_l2normalization_axis_0" && std::isnan(expected.at(k));
      const double value = outdated ? 0 : expected.at(k);
      if (found.at(k) != value && !(std::isnan(found.at(k)) && std::isnan(value)))
        CHECK(std::abs(found.at(k) - value) <= 1e-7 + 1e-3 * std::abs(value));
    }
  }
}

}  // namespace

TEST_CASE("ONNX's own cases") {
  const char* named = std::getenv("COTAN_ONNX_CASES");
  if (named == nullptr) {
    MESSAGE("skipped: COTAN_ONNX_CASES is not set");
    return;
  }
  std::istringstream folders(named);
  for (std::string folder; getline(folders, folder, ':');) {
    Index count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (!entry.is_directory()) continue;
      INFO(entry.path().filename().string());
      CHECK_NOTHROW(replay(entry.path()));
      ++count;
    }
    CHECK(count > 0);
    MESSAGE(count, " cases");
  }
}
