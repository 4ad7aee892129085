// The definitions of a C file: constants, a function for each distinct step, and the functions that call those.
#pragma once

#include <cotan/io/c/schedule.hpp>
#include <cotan/io/c/steps.hpp>
#include <set>
#include <unordered_map>

namespace cotan::c {

/// The includes and the macros that go before the definitions.
extern const char* const preamble;

class Source {
 public:
  /// The name of an array with these elements.
  std::string constant(const Tensor& value);

  /// The statements of a function whose parameters are memory, input0... and output0...
  std::string body_of(const Schedule& schedule);

  /// The constants and functions that the bodies need. It is an error, with a list, if some steps could not be printed.
  std::string definitions() const;

  Index constant_bytes() const { return constant_bytes_; }

 private:
  std::string address(const Schedule& schedule, const Slot& slot);
  void add_straight(const Schedule& schedule, const Statement& run, Code& code);
  void add_step(const Schedule& schedule, Statement step, bool is_repeated, Code& code);
  /// The name of a function with this body and these parameters.
  std::string function(const std::string& result, const std::vector<std::string>& parameters, const std::string& body);

  std::map<std::pair<DType, std::string>, std::string> constant_names_;  // by their bytes
  std::unordered_map<std::string, std::string> function_names_;
  std::string constants_, functions_;
  Index constant_bytes_ = 0;
  std::set<std::string> problems_;
};

}  // namespace cotan::c
