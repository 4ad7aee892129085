// A few numbers that stand for a tensor. Unlike a hash, they stay close when another machine rounds its elements
// differently.
#pragma once

#include <cotan/train/dataset.hpp>
#include <map>

namespace cotan::detail_ {

/// Pairs: a sum of elements with random weights, and the sum of their squares, which gives its scale.
using Sketch = std::vector<double>;
using Sketches = std::map<std::string, Sketch>;

/// The elements of each row are dealt out to so many pairs, so that a large feature does not hide the small ones. A
/// single number is the first of its pair.
Sketch sketch_of(const Tensor& tensor, Index pairs, std::uint64_t seed = 0);
/// It depends on the order of the samples.
Sketch sketch_of(const Dataset& data);

/// Makes one sketch of several tensors, which must have had different seeds.
void merge(Sketch& total, const Sketch& part);

/// To within this share of their scale. Integers must be equal.
bool agree(const Sketch& a, const Sketch& b, double tolerance = 1e-5);

}  // namespace cotan::detail_
