#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include "config/overrides.h"
#include "config/run_config.h"
#include "config/yaml.h"
#include "fuzz/input_folder.h"
#include "fuzz/targets.h"
#include "io/text_decoding.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

void ignore(const std::string& /*notice*/) {}

/// Some settings name files, which are looked for in the current folder.
class InFolder {
 public:
  explicit InFolder(const fs::path& folder) { fs::current_path(folder); }
  ~InFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
};

bool leads_out_of_folder(const Setting& setting) {
  const std::string& text = setting.scalar;
  return text.starts_with('/') || text.starts_with('~') || text.find("..") != std::string::npos ||
         std::ranges::any_of(setting.children, leads_out_of_folder);
}

std::vector<Override> overrides_in(std::string_view text) {
  std::vector<Override> overrides;
  std::istringstream lines{std::string(text)};
  for (std::string key, value; std::getline(lines, key, '=') && std::getline(lines, value);) {
    overrides.push_back({key, value});
  }
  return overrides;
}

/// The C library is the judge of what a spelling means.
void check_number(const std::string& scalar) {
  const Setting setting{.form = Setting::Form::Scalar, .path = "key", .place = "input", .scalar = scalar};
  double number = 0;
  if (!is_accepted("input:", [&] { number = setting.number(); })) return;
  std::string digits = scalar;
  std::erase(digits, '_');
  char* end = nullptr;
  require(std::isfinite(number) && number == std::strtod(digits.c_str(), &end) && end == digits.data() + digits.size(),
          "a number is what it spells");
  is_accepted("input:", [&] { require(static_cast<double>(setting.integer()) == number, "a whole number is exact"); });
  const Setting printed{.form = Setting::Form::Scalar, .scalar = fmt::format("{}", number)};
  require(printed.number() == number, "a printed number reads back");
}

void check_numbers(const Setting& setting) {
  if (setting.scalar.find_first_of("0123456789") != std::string::npos) check_number(setting.scalar);
  for (const Setting& child : setting.children) check_numbers(child);
}

void check_ranges(const RunConfig& config) {
  require(!config.base_model.empty(), "a run has a model");
  require(config.batch.micro_batch_size > 0 && config.batch.gradient_accumulation_steps > 0, "a step has samples");
  require(config.data.sequence_len > 0 && config.data.min_sample_len <= config.data.sequence_len, "a sample can fit");
  const double rate = config.learning_rate.value_or(0);
  require(std::isfinite(rate) && rate >= 0, "the learning rate is not negative");
  require(config.device.threads > 0, "a run has a thread");
}

}  // namespace

bool fuzz_config(std::string_view input) {
  const InFolder inside(input_folder().path());
  const auto [text, changes] = parts_of(input);
  const ConfigSource source{.file = write_input("input", text).filename(), .overrides = overrides_in(changes)};
  Setting settings;
  if (!is_accepted("input:", [&] { settings = parse_yaml(read_text_file(source.file), "input"); })) return false;
  if (!is_accepted("command line:", [&] { apply_overrides(source.overrides, settings); })) return false;
  check_numbers(settings);
  if (leads_out_of_folder(settings)) return false;
  return is_accepted("", [&] { check_ranges(read_run_config(source, ignore)); });
}

}  // namespace burnish
