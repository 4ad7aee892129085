#ifndef _WIN32
#include <sys/resource.h>
#endif

#include <csignal>

#include "support.hpp"

namespace {

TensorFile safetensors_of(const std::string& header, const std::string& data) {
  const Tensor length({}, {header.size()});
  return read_safetensors(
      ScratchFile(std::string(reinterpret_cast<const char*>(length.data()), 8) + header + data).path());
}

}  // namespace

TEST_CASE("tensors of every dtype and metadata come back") {
  TensorFile file{{{"empty", zeros({0, 2})}}, {{"note", "a \"quoted\" é"}}};
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i64, DType::boolean})
    file.tensors[message(dtype)] = randn({3}, 1, dtype);
  const ScratchFile path;
  write_safetensors(path.path(), file);
  CHECK(read_safetensors(path.path()).tensors == file.tensors);
  CHECK(read_safetensors(path.path()).metadata == file.metadata);
}

TEST_CASE("a damaged file is an error that names the tensor") {
  const std::string w = R"("w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  CHECK(safetensors_of("{" + w + "}", "12345678")["w"].size() == 2);
  CHECK_FAILS("tensor 'w' needs 8 bytes, but the file has only 7", safetensors_of("{" + w + "}", "1234567"));
  CHECK_FAILS("1 bytes after", safetensors_of("{" + w + "}", "123456789"));
  CHECK_FAILS("tensor 'w': its shape [3] needs 12 bytes",
              safetensors_of(R"({"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})", "12345678"));
  CHECK_FAILS("tensor 'v' starts at 4",
              safetensors_of("{" + w + R"(,"v":{"dtype":"F32","shape":[],"data_offsets":[4,8]}})", "12345678"));
  CHECK_FAILS("tensor 'w': its dtype F8_E4M3",
              safetensors_of(R"({"w":{"dtype":"F8_E4M3","shape":[],"data_offsets":[0,1]}})", "1"));
  CHECK_FAILS("two tensors named", safetensors_of("{" + w + "," + w + "}", "12345678"));
  CHECK_FAILS("nested too deeply", safetensors_of(std::string(100000, '['), ""));
  CHECK_FAILS("not a safetensors file", read_safetensors(ScratchFile("a table, say").path()));
}

TEST_CASE("weights and state load into a model that has no shapes yet") {
  const BatchNormOptions options{.averaging = BatchWeight{1}};
  const BatchNorm trained(options);
  run_layer(trained, {tensor({2, 1}, {1, 3})});
  trained.parameter("weight").set(full({1}, 2));
  const ScratchFile file;
  save_weights(trained, file.path());
  std::string names;
  for (const auto& [name, value] : read_safetensors(file.path()).tensors) names += name + " ";
  CHECK(names == "bias num_batches_tracked running_mean running_var weight ");

  const BatchNorm fresh(options);
  load_weights(fresh, file.path());
  CHECK(near(Predictor(fresh)(full({1, 1}, 4)), {2.828420}));
  const BatchNorm wide(options);
  load_weights(wide, file.path(), {.dtype = DType::f64});
  CHECK(near(Predictor(wide)(full({1, 1}, 4, DType::f64)), {2.828420}));
}

TEST_CASE("what does not fit is listed, and loads only on request") {
  const Sequential net{Linear(2), Linear(1)};
  run_layer(net, {ones({1, 3})});
  const std::vector<Tensor> before = values_of(net);
  const TensorFile file{{{"m.0.weight", ones({2, 3}, DType::f16)},
                         {"m.0.bias", ones({3})},
                         {"m.1.weight", ones({1, 2})},
                         {"m.2.weight", ones({})},
                         {"other", ones({})}}};
  CHECK_FAILS("Missing: m.1.bias. Extra: m.2.weight. Misshapen: m.0.bias (f32[3] for f32[2])",
              load_weights(net, file, {.prefix = "m."}));
  CHECK(values_of(net) == before);
  CHECK(load_weights(net, file, {.partial = true, .prefix = "m."}).misshapen == std::vector<std::string>{"m.0.bias"});
  CHECK(values_of(net) == std::vector{ones({2, 3}), before[1], ones({1, 2}), before[3]});
}

TEST_CASE("a shared parameter needs only one of its names, and they must agree") {
  const Linear shared(1, {.bias = false});
  const Sequential net{shared, shared};
  load_weights(net, TensorFile{{{"1.weight", ones({1, 1})}}});
  CHECK(weights_of(net).tensors.size() == 2);
  CHECK_FAILS("differ in the file",
              load_weights(net, TensorFile{{{"0.weight", zeros({1, 1})}, {"1.weight", ones({1, 1})}}}));
}

#ifndef _WIN32
TEST_CASE("a save that runs out of room leaves the old file, and nothing else") {
  const ScratchFile file("old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const Outcome outcome = fails_with("cannot write it", [&] {
    write_safetensors(file.path(), {{{"w", zeros({100000})}}});
  });
  setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(outcome);
  CHECK(file.contents() == "old");
  for (const auto& entry : std::filesystem::directory_iterator(file.path().parent_path()))
    CHECK(!entry.path().string().starts_with(file.path().string() + "."));
}
#endif

TEST_CASE("a trained model and its predictions survive saving") {
  const auto make = [] {
    return Sequential{Conv2d(4),    BatchNorm(), PReLU(),   ConvTranspose2d(2),
                      GroupNorm(1), Flatten(),   Linear(3), LayerNorm()};
  };
  const Layer net = make();
  const Tensor x = randn({4, 2, 5, 5}, 1);
  Trainer trainer(net, SquaredError(), Adam({.rate = 0.05}));
  trainer.fit({x, randn({4, 3}, 2)}, {.epochs = 3, .progress = false});
  const Layer loaded = make();
  load_weights(loaded, weights_of(net));
  CHECK(Predictor(loaded)(x) == trainer.predict(x));
  if (const char* folder = std::getenv("COTAN_EXPORTS")) {  // for PyTorch to load
    save_weights(net, std::filesystem::path(folder) / "weights");
    write_safetensors(std::filesystem::path(folder) / "values", {{{"x", x}, {"y", trainer.predict(x)}}});
  }
}
