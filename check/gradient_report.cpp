#include <cmath>
#include <cotan/check/gradient_report.hpp>
#include <cotan/engine/error.hpp>
#include <iomanip>

namespace cotan {
namespace {

void print_entries(std::ostream& stream, const char* label, const std::vector<GradientEntry>& entries,
                   bool with_values) {
  constexpr std::size_t shown = 4;
  if (entries.empty()) return;
  stream << "    " << entries.size() << ' ' << label << ':';
  for (const GradientEntry& entry : std::span(entries).first(std::min(shown, entries.size()))) {
    stream << (with_values ? "\n      " : " ") << entry.index;
    if (with_values) stream << " bprop " << entry.bprop << ", expected " << entry.expected;
  }
  if (entries.size() > shown) stream << (with_values ? "\n      ..." : " ...");
  stream << '\n';
}

/// Silent where it is below what the real program's own rounding hides.
void print_sensitivity(std::ostream& stream, double sensitivity) {
  if (std::isinf(sensitivity)) {
    stream << "    no direction through all entries could be judged, so an error in the others would not be seen\n";
  } else if (sensitivity > 1e-4) {
    stream << message("    the smallest error in one entry that it could have seen is ", std::setprecision(2),
                      sensitivity, " of a typical entry\n");
  }
}

std::string title(const InputReport& input) {
  return message(input.name, ' ', input.type, input.order == 2 ? ", second order" : "",
                 input.forward_mode ? ", forward mode" : "");
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, Verdict verdict) {
  constexpr std::array names{"passed",     "nothing checked", "too little precision",
                             "not finite", "wrong gradient",  "bad kernel"};
  return stream << names.at(static_cast<std::size_t>(verdict));
}

std::ostream& operator<<(std::ostream& stream, const GradientReport& report) {
  std::ostringstream text;  // leaves the caller's formatting flags alone
  text << "gradient check " << (report ? "" : "FAILED: ") << report.verdict << '\n';
  for (const std::string& culprit : report.culprits) text << "  culprit: " << culprit << '\n';

  std::size_t width = 0;
  for (const InputReport& input : report.inputs) width = std::max(width, title(input).size());
  for (const InputReport& input : report.inputs) {
    text << "  " << std::left << std::setw(static_cast<int>(width)) << title(input) << "  " << input.verdict
         << ", confirmed " << input.entries << (input.entries == 1 ? " entry" : " entries");
    if (input.directions > 0) text << " and " << input.directions << " directions";
    if (input.worst.error > 0)
      text << ", worst error " << std::setprecision(2) << input.worst.error << " at " << input.worst.index;
    text << '\n' << std::setprecision(8);
    if (input.verdict == Verdict::passed) print_sensitivity(text, input.sensitivity);
    if (!input.diagnosis.empty()) text << "    " << input.diagnosis << '\n';
    print_entries(text, "wrong", input.wrong, true);
    print_entries(text, "not finite", input.not_finite, true);
    print_entries(text, "at a kink", input.kinks, false);
    print_entries(text, "with too little precision", input.imprecise, false);
  }
  for (const std::string& held : report.held) text << "  held: " << held << '\n';
  for (const std::string& note : report.notes) text << "  note: " << note << '\n';
  return stream << text.str();
}

}  // namespace cotan
