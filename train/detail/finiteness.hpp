// Gathers the values that must be finite for an optimizer's step to go ahead.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/ops/elementwise.hpp>

namespace cotan::detail {

class FinitenessCheck {
 public:
  /// It must still be finite after being multiplied by `headroom`.
  void add(const Var& value, const std::string& what, const Term& headroom = 1);

  /// An update that writes nothing.
  Update update() const;
  /// A plain one, whose inputs do the checking.
  Update guards() const;

 private:
  Vars inputs_;
  std::vector<std::string> names_;
};

}  // namespace cotan::detail
