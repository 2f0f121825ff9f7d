#include "data/files/cell_format.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <fmt/core.h>

#include "data/files/letter_case.h"

namespace burnish {
namespace {

constexpr int64_t kSecondsInDay = 86400;
constexpr double kDaysToYear10000 = 2958466;

/// Without what only decorates: quoted text, escaped characters, colours and locales.
std::string placeholders_of(std::string_view code) {
  std::string kept;
  for (size_t at = 0; at < code.size(); ++at) {
    if (code[at] == '"' || code[at] == '[') {
      at = std::min(code.find(code[at] == '"' ? '"' : ']', at + 1), code.size());
    } else if (code[at] == '\\' || code[at] == '_' || code[at] == '*') {
      ++at;
    } else {
      kept += code[at];
    }
  }
  return lower_case(kept);
}

std::string clock_text(int64_t seconds) {
  return fmt::format("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

}  // namespace

CellFormat::CellFormat(int id, std::string_view code) {
  if (code.empty()) {
    is_date_ = (id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 45 && id <= 47) || (id >= 50 && id <= 58);
    is_duration_ = id == 46;
    is_percentage_ = id == 9 || id == 10;
    return;
  }
  const std::string placeholders = placeholders_of(code);
  is_duration_ = lower_case(code).starts_with("[h");
  is_date_ = is_duration_ || placeholders.find_first_of("ymdhs") != std::string::npos;
  is_percentage_ = placeholders.find('%') != std::string::npos;
  if (placeholders.find_first_not_of('0') == std::string::npos)
    least_digits_ = std::min<size_t>(placeholders.size(), 64);
}

std::string CellFormat::text_of(double value, bool counts_from_1904) const {
  using namespace std::chrono;
  if (is_percentage_) return fmt::format("{:.15g}%", value * 100);
  const bool is_in_calendar = value >= 0 && value < kDaysToYear10000;
  if (!is_date_ || !is_in_calendar) return fmt::format("{:0{}.15g}", value, least_digits_);
  const int64_t seconds = std::llround(value * kSecondsInDay);
  if (is_duration_ || seconds < kSecondsInDay) return clock_text(seconds);
  const int64_t count = seconds / kSecondsInDay;
  // The 1900 system counts a 29 February that never was.
  const sys_days first = counts_from_1904 ? 1904y / 1 / 1 : 1899y / 12 / (count < 60 ? 31 : 30);
  const year_month_day day = first + days(count);
  const std::string date =
      fmt::format("{:04}-{:02}-{:02}", int{day.year()}, unsigned{day.month()}, unsigned{day.day()});
  return seconds % kSecondsInDay == 0 ? date : date + ' ' + clock_text(seconds % kSecondsInDay);
}

}  // namespace burnish
