// All that is wrong with a file, so that one run can report it.
#pragma once

#include <cotan/engine/error.hpp>
#include <cotan/io/detail/list.hpp>
#include <vector>

namespace cotan::detail_ {

class Problems {
 public:
  /// Past this many, they are only counted.
  explicit Problems(std::size_t most = 10) : most_(most) {}

  void add(std::string problem) {
    if (count_++ < most_) first_.push_back(std::move(problem));
  }

  /// Runs the action, and notes its error if it has one.
  void note(const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      add(error.what());
    }
  }

  std::vector<std::string> list() const {
    std::vector<std::string> all = first_;
    if (count_ > most_) all.push_back(message("and ", count_ - most_, " more"));
    return all;
  }

  /// As one error, if there are any.
  void raise(const char* advice = "") const { require(count_ == 0, join_list(list(), "; "), advice); }

 private:
  std::size_t most_;
  std::size_t count_ = 0;
  std::vector<std::string> first_;
};

}  // namespace cotan::detail_
