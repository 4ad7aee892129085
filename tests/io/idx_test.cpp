#include <zlib.h>

#include "support.hpp"

using namespace std::string_literals;

namespace {

const std::string labels = "\0\0\x08\x01\0\0\0\x03\x07\0\xff"s;

std::string gzipped(const std::string& bytes) {
  const ScratchFile file("");
  gzFile stream = gzopen(file.path().string().c_str(), "wb");
  gzwrite(stream, bytes.data(), bytes.size());
  gzclose(stream);
  return file.contents();
}

Tensor read(const std::string& bytes, DType dtype = DType::i64) { return read_idx(ScratchFile(bytes).path(), dtype); }

}  // namespace

TEST_CASE("gzipped or not, the labels are the same") {
  CHECK(read(labels) == Tensor({3}, {7, 0, 255}));
  CHECK(read(gzipped(labels)) == read(labels));
}

TEST_CASE("each element type is big-endian") {
  CHECK(read("\0\0\x09\x01\0\0\0\x01\xff"s).item() == -1);
  CHECK(read("\0\0\x0b\x02\0\0\0\x01\0\0\0\x02\x01\x02\xff\xfe"s) == Tensor({1, 2}, {258, -2}));
  CHECK(read("\0\0\x0c\x01\0\0\0\x01\x01\0\0\x01"s).item() == 16777217);
  CHECK(read("\0\0\x0d\x01\0\0\0\x01\x3f\xc0\0\0"s, DType::f32).item() == 1.5);
  CHECK(read("\0\0\x0e\x01\0\0\0\x01\xc0\x04\0\0\0\0\0\0"s, DType::f64).item() == -2.5);
}

TEST_CASE("a damaged file is an error that names the cause") {
  const std::string short_by_one = labels.substr(0, labels.size() - 1);
  CHECK_FAILS("needs 3 bytes of data, but it has 2", read(short_by_one));
  CHECK_FAILS("needs 3 bytes of data, but it has 2", read(gzipped(short_by_one)));
  CHECK_FAILS("needs 3 bytes of data, but it has 4", read(labels + "x"));
  CHECK_FAILS("checksum", read(gzipped(labels).substr(0, gzipped(labels).size() - 1)));
  CHECK_FAILS("not an IDX file", read("<html>"));
  CHECK_FAILS("not an IDX file", read(""));
  CHECK_FAILS("inside its header", read(labels.substr(0, 6)));
  CHECK_FAILS("element type 10", read("\0\0\x0a\0"s));
  CHECK_FAILS("but it has 0", read("\0\0\x08\x02\0\xff\xff\xff\0\xff\xff\xff"s));  // 2^48 bytes are never allocated
  CHECK_FAILS("too many elements", read("\0\0\x08\x03"s + std::string(12, '\xff')));
  CHECK_FAILS("missing.idx: cannot open it: No such file", read_idx("missing.idx"));
}
