// A convolution is a matrix product whose a has a row for each window. That matrix is never built: two tables give its
// elements' places in the copy of a band.
#pragma once

#include <cotan/run/cpu/convolution/bands.hpp>

namespace cotan::cpu {

/// The pixels of the result that the same taps add to. Only a strided convolution's input gradient has several.
struct Phase {
  Index first, depth;  ///< in `WindowTables::elements`
  Index rows;          ///< of an image
  Index windows_in_a_row = 1;
  /// Where each window of a full band is in the copy, and where its pixel is in the result.
  std::vector<Index> windows{0}, results{0};

  Index windows_in(const Bands::Band& band) const {
    return band.images * std::min(band.rows, rows - band.row) * windows_in_a_row;
  }
};

struct WindowTables {
  WindowTables(const ConvolutionSizes& sizes, const Bands& bands);

  std::vector<Phase> phases;
  /// Where each tap starts in a filter of w, phase by phase.
  std::vector<Index> taps;
  /// Where the first group's channels of each tap are from the window, in the same order.
  std::vector<Index> elements;
  /// Whether x has pixels that no window covers.
  bool has_gaps;
};

/// Bands with enough windows for the weights to serve many rows, and few enough to stay in the cache.
Bands bands_for_products(const ConvolutionSizes& sizes, Index pixel_pitch, Index parts);

}  // namespace cotan::cpu
