#include "report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/core.h>

namespace burnish::report {
namespace {

constexpr double kWidth = 440;
constexpr double kHeight = 210;
constexpr double kLeft = 58;
constexpr double kRight = kWidth - 22;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 26;
constexpr double kAsGoodAsZero = 1e-30;
constexpr size_t kMostPoints = 800;
constexpr size_t kMostDots = 40;

/// 1, 2 or 5 times a power of ten, of which at most five cover `span`.
double tick_for(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {1, 2, 5}) {
    if (span <= 5 * factor * power) return factor * power;
  }
  return 10 * power;
}

/// Ticks `first` to `last`, each `tick` from the next.
struct Axis {
  double tick = 1;
  int64_t first = 0;
  int64_t last = 1;

  double value(int64_t index) const { return static_cast<double>(index) * tick; }
  double height_of(double at) const { return kBottom - (kBottom - kTop) * (at - value(first)) / value(last - first); }
};

Axis axis_for(std::span<const Curve> curves) {
  double least = std::numeric_limits<double>::max();
  double most = -least;
  for (const Curve& curve : curves) {
    for (const Point& point : curve) {
      least = std::min(least, point.value);
      most = std::max(most, point.value);
    }
  }
  if (most < least) return {};
  if (most - least <= 1e-3 * std::abs(most) + kAsGoodAsZero) {  // A level line gets room around it.
    const double room = std::abs(most) <= kAsGoodAsZero ? 1 : 0.1 * std::abs(most);
    least -= room;
    most += room;
  }
  const double tick = tick_for(most - least);
  return {tick, std::llround(std::floor(least / tick)), std::llround(std::ceil(most / tick))};
}

}  // namespace

Curve thin_out(const Curve& curve, size_t most) {
  if (curve.size() <= most) return curve;
  const size_t stretch = 2 * curve.size() / most + 1;
  Curve kept;
  for (size_t first = 0; first < curve.size(); first += stretch) {
    const std::span points = std::span(curve).subspan(first, std::min(stretch, curve.size() - first));
    const auto [low, high] = std::ranges::minmax_element(points, {}, &Point::value);
    kept.push_back(*std::min(low, high));
    kept.push_back(*std::max(low, high));
  }
  return kept;
}

std::string draw_chart(std::span<const ChartLine> lines, double last_step) {
  std::vector<Curve> curves;
  for (const ChartLine& line : lines) {
    Curve finite = *line.curve;
    std::erase_if(finite, [](const Point& point) { return !std::isfinite(static_cast<float>(point.value)); });
    curves.push_back(thin_out(finite, kMostPoints));
  }
  const Axis axis = axis_for(curves);
  const auto across = [&](double step) { return kLeft + (kRight - kLeft) * step / last_step; };

  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">)", kWidth, kHeight);
  for (int64_t index = axis.first; index <= axis.last; ++index) {
    const double height = axis.height_of(axis.value(index));
    svg += fmt::format(R"(<path class="rule" d="M{0} {1:.1f}H{2}"/><text class="y" x="{3}" y="{1:.1f}">{4:g}</text>)",
                       kLeft, height, kRight, kLeft - 6, axis.value(index));
  }
  const int64_t step_tick = std::llround(std::max(1.0, tick_for(last_step)));
  for (int64_t step = 0; step <= std::llround(last_step); step += step_tick)
    svg += fmt::format(R"(<text class="x" x="{:.1f}" y="{}">{}</text>)", across(static_cast<double>(step)), kHeight - 6,
                       step);
  for (size_t i = 0; i < curves.size(); ++i) {
    std::string points;
    std::string dots;
    for (const auto& [step, value] : curves[i]) {
      points += fmt::format("{:.1f},{:.1f} ", across(step), axis.height_of(value));
      if (curves[i].size() > kMostDots) continue;
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>step {}: {:.4g}</title></circle>)",
                          across(step), axis.height_of(value), step, value);
    }
    svg += fmt::format(R"(<g class="{}"><polyline points="{}"/>{}</g>)", lines[i].style, points, dots);
  }
  return svg + "</svg>";
}

}  // namespace burnish::report
