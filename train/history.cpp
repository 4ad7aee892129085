#include <cmath>
#include <cotan/io/detail/file.hpp>
#include <cotan/train/history.hpp>
#include <cotan/train/tables/csv.hpp>
#include <iomanip>

namespace cotan {
namespace {

constexpr double chart_width = 640;
constexpr double chart_height = 300;

/// In the C locale, whichever the program has chosen.
std::ostringstream plain_stream() {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  return stream;
}

std::string as_xml_text(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '<' || letter == '>' || letter == '&') {
      result += message("&#", int{letter}, ";");
    } else {
      result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return result;
}

/// A range of values, widened to round ticks, and the pixels that it spans.
struct Axis {
  Axis(double low, double high, double least_step, double from, double to) : start(from), end(to) {
    const double rough = std::max({high / 6 - low / 6, least_step, 1e-4 * std::max(std::abs(low), std::abs(high))});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) step = multiple * power >= rough ? multiple * power : step;
    first = std::floor(low / step);
    ticks = std::max(1, static_cast<int>(std::ceil(high / step) - first));
  }

  double tick(int i) const { return (first + i) * step; }
  double pixel(double value) const { return start + (end - start) * (value / step - first) / ticks; }

  double start, end;
  double step = 1;
  double first = 0;  // in steps
  int ticks = 1;
};

void draw_axes(std::ostream& svg, const Axis& x, const Axis& y) {
  for (int i = 0; i <= y.ticks; ++i) {
    const double level = y.pixel(y.tick(i));
    svg << "<path d='M" << x.start << ' ' << level << 'H' << x.end << "' stroke='#ddd'/><text x='" << x.start - 8
        << "' y='" << level + 4 << "' text-anchor='end'>" << y.tick(i) << "</text>\n";
  }
  for (int i = 0; i <= x.ticks; ++i)
    svg << "<text x='" << x.pixel(x.tick(i)) << "' y='" << y.start + 18 << "' text-anchor='middle'>" << x.tick(i)
        << "</text>\n";
  svg << "<text x='" << (x.start + x.end) / 2 << "' y='" << y.start + 38 << "' text-anchor='middle'>epoch</text>\n";
}

/// A value that is not finite leaves a gap.
void draw_curve(std::ostream& svg, const std::vector<double>& values, const Axis& x, const Axis& y) {
  svg << "<path fill='none' stroke='currentColor' stroke-width='2' stroke-linecap='round' stroke-linejoin='round' d='";
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    svg << (i > 0 && std::isfinite(values[i - 1]) ? 'L' : 'M') << x.pixel(static_cast<double>(i + 1)) << ' '
        << y.pixel(values[i]) << "h0";
  }
  svg << "'/>";
}

void draw_chart(std::ostream& svg, const History& history, const std::vector<std::string>& names) {
  std::vector<double> finite;
  for (const std::string& name : names)
    std::ranges::copy_if(history[name], std::back_inserter(finite), [](double value) { return std::isfinite(value); });
  const auto [low, high] = finite.empty() ? std::ranges::minmax({0.0, 1.0}) : std::ranges::minmax(finite);
  const Axis x(1, static_cast<double>(std::max<Index>(history.epochs(), 1)), 1, 75, chart_width - 25);
  const Axis y(low, high, low == 0 && high == 0 ? 1 : 1e-300, chart_height - 50, 40);
  draw_axes(svg, x, y);
  if (history.best) {
    svg << "<path d='M" << x.pixel(static_cast<double>(*history.best + 1)) << ' ' << y.start << 'V' << y.end
        << "' stroke='#888' stroke-dasharray='4'/><text x='" << x.end
        << "' y='24' text-anchor='end' fill='#666'>best epoch " << *history.best + 1 << "</text>\n";
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    svg << "<g color='" << (names[i] == "loss" ? "#0072b2" : "#d55e00") << "'><text x='"
        << x.start + 70 * static_cast<double>(i) << "' y='24' fill='currentColor' font-weight='bold'>"
        << as_xml_text(names[i]) << "</text>";
    draw_curve(svg, history[names[i]], x, y);
    svg << "</g>\n";
  }
}

}  // namespace

std::vector<double> History::operator[](std::string_view name) const {
  const auto column = std::ranges::find(columns, name);
  require(column != columns.end(), "the history has no column '", name, "'");
  std::vector<double> values(rows.size());
  std::ranges::transform(rows, values.begin(),
                         [&](const std::vector<double>& row) { return row.at(column - columns.begin()); });
  return values;
}

void History::write_csv(const std::filesystem::path& path) const {
  std::ostringstream csv = plain_stream();
  csv << "epoch" << std::setprecision(9);
  for (const std::string& name : columns) csv << ',' << csv_field(name);
  for (Index epoch = 0; epoch < epochs(); ++epoch) {
    csv << '\n' << epoch + 1;
    for (const double value : rows[epoch]) csv << ',' << value;
  }
  detail_::write_file(path, {csv.view(), "\n"});
}

void History::write_svg(const std::filesystem::path& path) const {
  std::vector<std::vector<std::string>> charts(1);
  for (const std::string& name : columns) {
    if (name == "loss" || name == "validation loss") {
      charts[0].push_back(name);
    } else if (name != "rate") {
      charts.push_back({name});
    }
  }
  std::ostringstream svg = plain_stream();
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << chart_width << "' height='"
      << chart_height * static_cast<double>(charts.size())
      << "' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n";
  for (std::size_t i = 0; i < charts.size(); ++i) {
    svg << "<g transform='translate(0 " << chart_height * static_cast<double>(i) << ")'>\n";
    draw_chart(svg, *this, charts[i]);
    svg << "</g>\n";
  }
  detail_::write_file(path, {svg.view(), "</svg>\n"});
}

}  // namespace cotan
