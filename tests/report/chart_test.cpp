#include "report/chart.h"

#include <algorithm>
#include <limits>

#include <gtest/gtest.h>

namespace burnish::report {
namespace {

std::string chart_of(const Curve& curve, double last_step) {
  const ChartLine line{"first", &curve};
  return draw_chart({&line, 1}, last_step);
}

TEST(Chart, ThinningKeepsTheOrderAndEachSpike) {
  Curve curve(100'000);
  for (size_t i = 0; i < curve.size(); ++i) curve[i] = {static_cast<double>(i), 1};
  curve[12'345].value = 9;
  curve[12'346].value = -9;
  const Curve thin = thin_out(curve, 800);
  EXPECT_LE(thin.size(), 800);
  EXPECT_TRUE(std::ranges::is_sorted(thin, {}, &Point::step));
  EXPECT_EQ(std::ranges::max(thin, {}, &Point::value).step, 12'345);
  EXPECT_EQ(std::ranges::min(thin, {}, &Point::value).step, 12'346);
}

TEST(Chart, ACurveSpansThePlotFromCornerToCorner) {
  const std::string svg = chart_of({{0, 2}, {5, 1.5}, {10, 1}}, 10);
  EXPECT_NE(svg.find(R"(points="58.0,10.0 238.0,97.0 418.0,184.0 ")"), std::string::npos) << svg;
}

TEST(Chart, OddCurvesStillGiveNumbers) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  for (const Curve& curve : {Curve{{1, 0}}, Curve{{1, 2e-4}, {2, 2e-4}}, Curve{{1, kNan}}, Curve{{1, 1e300}, {2, -3}},
                             Curve{{1, 0}, {2, 5e-324}}, Curve{{1, -3e38}, {2, 3e38}}}) {
    const std::string svg = chart_of(curve, 2);
    EXPECT_LT(svg.size(), 2000);
    for (const std::string_view word : {"nan", "inf"}) EXPECT_EQ(svg.find(word), std::string::npos) << svg;
  }
}

}  // namespace
}  // namespace burnish::report
