// What becomes of draw number i of a stream, on any device.
#pragma once

#include <cotan/engine/counter.hpp>
#include <cotan/engine/shape.hpp>

namespace cotan::detail_ {

/// Where a process's elements are in the tensor that one process would draw for the whole batch: in blocks of `block`,
/// which start at `first` and are `pitch` apart.
struct Placement {
  Index first = 0;
  Index block = 0;
  Index pitch = 0;

  COTAN_SHARED Index operator()(Index i) const { return first + (block == pitch ? i : i / block * pitch + i % block); }
  bool operator==(const Placement&) const = default;
};

struct Uniform {
  static constexpr const char* name = "uniform";
  double steps;  // as many as the dtype can tell apart below 1, so that nothing rounds up to 1

  COTAN_SHARED double operator()(const Stream& stream, Index i) const {
    return static_cast<int>(stream.uniform(i) * steps) / steps;
  }
};

struct Normal {
  static constexpr const char* name = "normal";

  COTAN_SHARED double operator()(const Stream& stream, Index i) const { return stream.normal(i); }
};

struct Keep {
  static constexpr const char* name = "dropout mask";
  double rate;

  COTAN_SHARED double operator()(const Stream& stream, Index i) const {
    const double kept = 1 / (1 - rate);
    return stream.uniform(i) >= rate ? kept : 0;
  }
};

}  // namespace cotan::detail_
