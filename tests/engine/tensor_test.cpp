#include "support.hpp"

TEST_CASE("tensors are values") {
  Tensor a({2, 2}, {1.0F, 2.0F, 3.0F, 4.0F});
  const Tensor b = a;
  a.view<float>()[0] = 9;
  CHECK(b.at(0) == 1);
  CHECK(a.at(0) == 9);
  CHECK(Tensor({3}, std::vector<int>{1, 2, 3}).dtype() == DType::i64);
  CHECK(Tensor({2}, std::vector<bool>{true, false}).to_vector<float>() == std::vector<float>{1, 0});
  CHECK(b.reshaped({4}).to(DType::f64) == Tensor({4}, {1.0, 2.0, 3.0, 4.0}));
}

TEST_CASE("bad shapes and accesses") {
  const Tensor four = zeros({4});
  CHECK_FAILS("shape [2,2] needs 4 values, not 3", Tensor({2, 2}, {1.0, 2.0, 3.0}));
  CHECK_FAILS("negative size", zeros({2, -1}));
  CHECK_FAILS("too many elements", zeros({Index{1} << 40, Index{1} << 40}));
  CHECK_FAILS("too many elements", zeros({0, Index{1} << 40, Index{1} << 40}));
  CHECK_FAILS("at most 8 axes", Shape({1, 1, 1, 1, 1, 1, 1, 1, 1}));
  CHECK_FAILS("cannot view f32[4] as f64", four.view<double>());
  CHECK_FAILS("element 4 is outside", four.at(4));
  CHECK_FAILS("needs one element", four.item());
  CHECK_FAILS("cannot reshape", four.reshaped({3}));
}

TEST_CASE_TEMPLATE("16-bit floats round to the nearest value, ties to even", T, Half, BFloat16) {
  const auto from_bits = [](int bits) -> float { return std::bit_cast<T>(static_cast<std::uint16_t>(bits)); };
  const auto to_bits = [](float value) -> int { return std::bit_cast<std::uint16_t>(T(value)); };
  int wrong = 0;
  int bits = 0;
  for (; std::isfinite(from_bits(bits + 1)); ++bits) {
    const float value = from_bits(bits);
    const float middle = value + (from_bits(bits + 1) - value) / 2;
    const bool right = to_bits(value) == bits && to_bits(-value) == bits + 0x8000 &&
                       to_bits(middle) == bits + bits % 2 && to_bits(std::nextafter(middle, 0.0F)) == bits &&
                       to_bits(std::nextafter(middle, 2 * middle)) == bits + 1;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(from_bits(bits) == (std::is_same_v<T, Half> ? 65504.0F : 0x1.fep127F));
  CHECK(from_bits(1) == (std::is_same_v<T, Half> ? 0x1p-24F : 0x1p-133F));
  CHECK(std::isinf(static_cast<float>(T(std::numeric_limits<float>::max()))));
  CHECK(std::isnan(static_cast<float>(T(std::nanf("")))));
}

TEST_CASE("seeded draws repeat, and do not depend on the dtype") {
  CHECK(randn({50}, 1) == randn({50}, 1, DType::f64).to(DType::f32));
  CHECK(randn({50}, 1) != randn({50}, 2));
  CHECK(std::ranges::max(rand_integers({500}, 7, 1).to_vector()) == 6);
}

TEST_CASE("a shape counts from either end, and has nothing outside") {
  const Shape shape{2, 3};
  CHECK(shape[-1] == 3);
  CHECK(zeros(shape).size(-2) == 2);
  CHECK_FAILS("[2,3] has no entry 2", shape[2]);
  CHECK_FAILS("[2,3] has no entry -3", shape[-3]);
  CHECK_FAILS("[] has no entry", Shape().back());
  CHECK_FAILS("no entries from 1 to 3", shape.slice(1, 3));
}
