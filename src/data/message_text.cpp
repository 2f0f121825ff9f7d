#include "data/message_text.h"

#include <algorithm>

#include "core/error.h"
#include "data/columns.h"
#include "text/trimming.h"

namespace burnish {
namespace {

struct Enclosed {
  std::string_view before;
  std::string_view inside;
  std::string_view after;
};

std::optional<Enclosed> find_enclosed(std::string_view text, std::string_view open, std::string_view close) {
  const size_t begin = text.find(open);
  const size_t end = begin == std::string_view::npos ? begin : text.find(close, begin + open.size());
  if (end == std::string_view::npos) return std::nullopt;
  return Enclosed{text.substr(0, begin), text.substr(0, end).substr(begin + open.size()),
                  text.substr(end + close.size())};
}

}  // namespace

MessageText read_part_text(const JsonField& part) {
  if (part.is<std::string>()) return {.text = part.string()};
  const std::string type = part["type"].string_or("text");
  if (type != "text" && type != "input_text" && type != "output_text")
    part.reject(fmt::format("is of type `{}`, and only text and a message's images are supported; remove it", type));
  MessageText result{.text = cell_text(part[part["text"].is_missing() && part["value"] ? "value" : "text"])};
  for (const std::string_view mark : kTrainingMarks) {
    if (!part[mark]) continue;
    if (!result.masked) result.masked.emplace();
    if (!read_training_flag(part[mark])) result.masked->push_back({0, result.text.size()});
  }
  return result;
}

MessageText read_message_text(const JsonField& field) {
  if (!field.is<Json::Array>()) return {.text = cell_text_or(field)};
  MessageText result;
  for (const JsonField& part : field.items()) {
    const auto [text, masked] = read_part_text(part);
    const size_t begin = result.text.size();
    result.text += text;
    if (!masked) continue;
    if (!result.masked) result.masked.emplace();
    if (!masked->empty()) result.masked->push_back({begin, result.text.size()});
  }
  return result;
}

void apply_training_details(const JsonField& details, MessageText& content) {
  std::vector<size_t> starts;  // Of each character, and then the end.
  for (size_t at = 0; at < content.text.size(); ++at) {
    if ((static_cast<unsigned char>(content.text[at]) & 0xc0) != 0x80) starts.push_back(at);
  }
  const int64_t length = std::ssize(starts);
  starts.push_back(content.text.size());

  std::vector<ByteRange> trained;
  for (const JsonField& detail : details.items()) {
    const int64_t first = detail["begin_offset"].integer_in(0, length);
    const int64_t last = detail["end_offset"].integer_in(first, INT32_MAX);
    if (read_training_flag(detail["train"])) trained.push_back({starts[first], starts[std::min(last + 1, length)]});
  }
  std::ranges::sort(trained, {}, &ByteRange::begin);
  if (!content.masked) content.masked.emplace();
  size_t covered = 0;
  for (const ByteRange range : trained) {
    if (covered < range.begin) content.masked->push_back({covered, range.begin});
    covered = std::max(covered, range.end);
  }
  content.masked->push_back({covered, content.text.size()});
}

bool read_training_flag(const JsonField& flag) {
  return flag.is<int64_t>() || flag.is<double>() ? flag.integer_in(0, 1) == 1 : flag.boolean();
}

std::optional<Reasoning> take_reasoning(std::string& content) {
  constexpr std::pair<std::string_view, std::string_view> kTags[] = {
      {"<think>", "</think>"}, {"<reasoning>", "</reasoning>"}, {"<|begin_of_thought|>", "<|end_of_thought|>"}};
  for (const auto& [open, close] : kTags) {
    const auto thought = find_enclosed(content, open, close);
    if (!thought) continue;
    Reasoning reasoning{.text = std::string(trimmed(thought->inside)), .drops_text = !trimmed(thought->before).empty()};
    const std::string_view rest = thought->after;
    const auto solution = find_enclosed(rest, "<|begin_of_solution|>", "<|end_of_solution|>");
    if (solution && !(trimmed(solution->before).empty() && trimmed(solution->after).empty()))
      reasoning.drops_text = true;
    content = std::string(solution ? trimmed(solution->inside)
                                   : rest.substr(std::min(rest.find_first_not_of(kWhiteSpace), rest.size())));
    return reasoning;
  }
  return std::nullopt;
}

}  // namespace burnish
