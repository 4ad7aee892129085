#include <cotan/io/npz.hpp>

#include "support.hpp"

TEST_CASE("arrays come back from an archive, compressed or not") {
  const std::map<std::string, Tensor> arrays{{"x", randn({3, 2}, 1)},
                                             {"größe/a.npy", rand_integers({5}, 9, 2)},
                                             {"none", zeros({0, 4}, DType::f16)},
                                             {"flat", zeros({100'000}, DType::boolean)}};
  const ScratchFile file;
  for (const bool compressed : {false, true}) {
    write_npz(file.path(), arrays, {.compressed = compressed});
    CHECK(read_npz(file.path()) == arrays);
    CHECK((file.contents().size() < 2000) == compressed);
  }
  CHECK_FAILS("more than the limit of 1000 bytes", read_npz(file.path(), {.max_bytes = 1000}));
  CHECK_FAILS("read it with read_npz", read_npy(file.path()));
  write_npz(file.path(), {});
  CHECK(read_npz(file.path()).empty());
}

TEST_CASE("a damaged archive is an error") {
  const ScratchFile file;
  write_npz(file.path(), {{"x", ones({100})}});
  std::string bytes = file.contents();
  CHECK_FAILS("cut short", read_npz(ScratchFile(bytes.substr(0, bytes.size() / 2)).path()));
  bytes[300] ^= 1;
  CHECK_FAILS("x.npy: CRC error", read_npz(ScratchFile(bytes).path()));
  write_npy(file.path(), ones({1}));
  CHECK_FAILS("read it with read_npy", read_npz(file.path()));
}

TEST_CASE("NumPy's archives are copied, for scripts/interop to compare" *
          doctest::skip(std::getenv("COTAN_EXPORTS") == nullptr)) {
  const std::filesystem::path folder = std::getenv("COTAN_EXPORTS");
  for (const std::string name : {"plain", "compressed"}) {
    const std::map<std::string, Tensor> arrays = read_npz(folder / (name + ".npz"));
    CHECK(arrays.at("größe") == Tensor({5}, {0, 1, 2, 3, 4}));
    write_npz(folder / (name + ".copy.npz"), arrays, {.compressed = name == "compressed"});
  }
}
