// Holds each member that restates an op to the op itself. A function may never call one, and yet `vmap`, an export or
// another layout will.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/site.hpp>

namespace cotan::detail {

/// Each check describes the fault that it finds, and throws what the op throws.
class MemberChecks {
 public:
  /// What cannot be checked is said in `notes`.
  MemberChecks(const Site& site, const CheckOptions& options, std::vector<std::string>& notes)
      : site_(site), options_(options), notes_(notes) {}

  std::optional<Subject> lowered() const;

  std::optional<std::string> wrong_lower(const Subject& lowered) const;
  std::optional<std::string> wrong_permuted() const;
  std::optional<std::string> wrong_batched(bool with_gradients) const;
  /// An output without a gradient must count as one whose gradient is zero.
  std::optional<std::string> wrong_has_dy() const;

  /// For the kernels and the C that no check on this device, with these dtypes, can run.
  void note_unchecked() const;

 private:
  /// Which inputs differ from sample to sample.
  using Varying = std::vector<bool>;

  void note(const std::string& member, const std::string& advice) const;
  bool has_kernel(DType dtype, const Device& device) const;
  bool has_batched(const Varying& varying) const;
  std::optional<std::string> wrong_batched(const Varying& varying, Index samples, bool with_gradients) const;
  std::optional<std::string> difference(const Subject& original, const Subject& restated, const char* result) const;

  const Site& site_;
  const CheckOptions& options_;
  std::vector<std::string>& notes_;
};

}  // namespace cotan::detail
