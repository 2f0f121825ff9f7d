#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/json.h"
#include "io/text_decoding.h"

namespace burnish {
namespace {

/// Builds a Json from the parser's events.
class Builder final : public nlohmann::json::json_sax_t {
 public:
  Builder(std::string_view text, std::string_view file, int64_t first_line)
      : text_(text), file_(file), first_line_(first_line) {}

  Json take() { return std::move(root_); }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override {
    return std::in_range<int64_t>(value) ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*count*/) override { return open(Json::Array{}); }
  bool end_array() override { return close(); }
  bool start_object(size_t /*count*/) override { return open(Json::Object{}); }
  bool end_object() override { return close(); }
  bool key(string_t& name) override {
    open_.back().get_if<Json::Object>()->emplace_back(std::move(name), Json{});
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    const std::string_view before = text_.substr(0, position == 0 ? 0 : position - 1);
    const size_t column = before.size() - before.rfind('\n');  // npos is -1, which suits the first line.
    refuse("{}:{}: not valid JSON at column {} ({}); {}", file_, first_line_ + std::ranges::count(before, '\n'), column,
           cause(error.what()), remedy(text_.substr(before.size())));
  }

 private:
  /// `rest` starts at the fault.
  std::string_view remedy(std::string_view rest) const {
    if (text_.starts_with("version https://git-lfs")) return "it is only a Git LFS pointer, so run `git lfs pull`";
    const std::string_view before = text_.substr(0, text_.size() - rest.size());
    const size_t last = before.find_last_not_of(" \t\r\n");
    const bool follows_comma = last != std::string_view::npos && before[last] == ',';
    if (last == std::string_view::npos && rest.empty()) return "it is empty, so restore it";
    if (rest.starts_with("```")) return "remove the ``` lines of Markdown";
    if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#')) return "remove the comment";
    if (rest == "," || (follows_comma && (rest.starts_with('}') || rest.starts_with(']'))))
      return "remove the last comma";
    if (rest.starts_with("NaN") || rest.starts_with("Infinity")) return "write null for NaN and Infinity";
    if (rest.starts_with('\'') || rest.starts_with("None") || rest.starts_with("True") || rest.starts_with("False")) {
      return "it looks like Python, so write it with json.dumps";
    }
    return "correct or replace it";
  }

  /// The parser's message without its own prefix, and without its quotation of the input, which can be any bytes.
  static std::string_view cause(std::string_view message) {
    message = message.substr(0, std::min(message.find("; last read"), message.find(" parsing '")));
    if (const size_t dash = message.find(" - "); dash != std::string_view::npos) return message.substr(dash + 3);
    return message.substr(message.find("] ") + 2);
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* array = open_.back().get_if<Json::Array>()) {
      array->push_back(std::move(value));
    } else {
      open_.back().get_if<Json::Object>()->back().second = std::move(value);
    }
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      refuse("{}:{}: JSON is nested more than {} levels deep; flatten it", file_, first_line_, kMaxJsonDepth);
    }
    open_.push_back(std::move(container));
    return true;
  }

  bool close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    return add(std::move(container));
  }

  std::string_view text_;
  std::string_view file_;
  int64_t first_line_;
  std::vector<Json> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view file, int64_t first_line) {
  Builder builder(text, file, first_line);
  // The parser takes a NUL byte for the end of the text, which would hide whatever follows.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    refuse("{}:{}: not valid JSON (it holds a NUL byte); save it as UTF-8 text", file,
           first_line + std::ranges::count(text.substr(0, nul), '\n'));
  }
  nlohmann::json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json(const std::filesystem::path& path) { return parse_json(read_text_file(path), path.string()); }

}  // namespace burnish
