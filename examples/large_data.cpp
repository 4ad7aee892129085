// Trains on a file that need not fit in memory. Another thread reads each batch from it while the last one is learnt.
// To see that it does not matter, cap the memory at a tenth of the file: (ulimit -d 65536; large_data --megabytes 640)
#include <sys/resource.h>

#include <cotan/cotan.hpp>
#include <fstream>
#include <iomanip>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

constexpr Index batch = 1024;
constexpr Index features = 255;
constexpr Index batch_bytes = batch * (features + 1) * Index{sizeof(float)};

/// Each batch is its inputs and then its targets, which are the product of the first two inputs.
void write_data(const std::filesystem::path& path, Index batches) {
  std::ofstream file(path, std::ios::binary);
  for (Index number = 0; number < batches && file; ++number) {
    const Tensor x = rand_uniform({batch, features}, -1, 1, number);
    const Tensor y =
        generate({DType::f32, {batch}}, [&](Index i) { return x.at(i * features) * x.at(i * features + 1); });
    for (const Tensor* part : {&x, &y}) file.write(reinterpret_cast<const char*>(part->data()), part->type().bytes());
  }
  require(file.flush().good(), "cannot write ", path.string());
}

Dataset read_data(const std::filesystem::path& path, Index number) {
  std::ifstream file(path, std::ios::binary);
  file.seekg(number * batch_bytes);
  Tensor x = zeros({batch, features});
  Tensor y = zeros({batch, 1});
  for (Tensor* part : {&x, &y}) file.read(reinterpret_cast<char*>(part->data()), part->type().bytes());
  require(file.good(), "cannot read batch ", number, " of ", path.string());
  return {std::move(x), std::move(y)};
}

void train(const std::filesystem::path& path, Index batches) {
  constexpr Index held_out = 4;
  const BatchSource validation{held_out, [&](const BatchRequest& request) { return read_data(path, request.number); }};
  const BatchSource training{batches - held_out, [&](const BatchRequest& request) {
                               const auto order =
                                   make_batches(batches - held_out, batches, {.seed = request.epoch_seed})[0];
                               return read_data(path, held_out + order[request.number]);
                             }};
  Trainer trainer(Sequential{Linear(32), ReLU(), Linear(1)}, SquaredError(), Adam({.rate = 5e-3}));
  const History history =
      trainer.fit(training, {.epochs = 2, .schedule = cosine_decay(), .validation_source = validation});

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << "data " << (batches * batch_bytes >> 20) << " MiB, peak memory " << usage.ru_maxrss / 1024 << " MiB\n"
            << "validation loss " << std::fixed << std::setprecision(4) << history["validation loss"].back() << '\n';
}

/// Lasts as long as the object.
struct DataFile {
  explicit DataFile(std::filesystem::path given) : path(std::move(given)) {
    require(!std::filesystem::exists(path), path.string(), " exists already");
  }
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;
  ~DataFile() {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }

  std::filesystem::path path;
};

}  // namespace

int main(int argc, char** argv) {
  Index megabytes = 640;
  std::string path = "large_data.bin";
  return run(argc, argv, "Writes a large file, trains on it a batch at a time, and removes it.",
             {{"--megabytes", &megabytes, "The size of the data, in MiB"}, {"--file", &path, "Where to put it"}}, [&] {
               require(5 <= megabytes && megabytes <= 1 << 20, "the size must be from 5 MiB to 1 TiB, not ", megabytes);
               const DataFile file(path);
               const Index batches = (megabytes << 20) / batch_bytes;
               write_data(file.path, batches);
               train(file.path, batches);
             });
}
