#include "run/rollouts/rollout_json.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/error.h"
#include "platform/files.h"

namespace burnish {
namespace {

constexpr std::pair<std::string_view, std::vector<float> Completion::*> kScores[] = {
    {"sampled", &Completion::sampled},
    {"old", &Completion::old},
    {"reference", &Completion::reference},
    {"teacher", &Completion::teacher}};

template <typename T>
Json bits_of(const std::vector<T>& values) {
  Json::Array bits;
  for (const T value : values) bits.emplace_back(std::bit_cast<int32_t>(value));
  return bits;
}

template <typename T>
std::vector<T> from_bits(const JsonField& list) {
  std::vector<T> values;
  for (const JsonField& item : list.items())
    values.push_back(std::bit_cast<T>(static_cast<int32_t>(item.integer_in(INT32_MIN, INT32_MAX))));
  return values;
}

Json json_of(const Completion& completion) {
  Json json = Json::Object{{"advantage", completion.advantage}};
  json.set("ids", bits_of(completion.ids));
  json.set("labels", bits_of(completion.labels));
  for (const auto& [name, scores] : kScores) json.set(name, bits_of(completion.*scores));
  return json;
}

Completion read_completion(const JsonField& field) {
  Completion completion{from_bits<int32_t>(field["ids"]), from_bits<int32_t>(field["labels"]),
                        field["advantage"].number()};
  for (const auto& [name, scores] : kScores) {
    const int64_t count = std::ssize(completion.*scores = from_bits<float>(field[name]));
    if (count != 0 && count != completion.sample().trained_tokens()) field[name].reject("does not match the labels");
  }
  return completion;
}

Json json_of(const Rollout& rollout) {
  Json json = json_of(rollout.completion);
  Json::Array rewards;
  for (const Reward& reward : rollout.rewards) rewards.push_back(reward ? Json(*reward) : Json());
  json.set("rewards", std::move(rewards));
  json.set("prompt_length", rollout.prompt_length);
  json.set("is_truncated", rollout.is_truncated);
  json.set("calls", rollout.calls);
  json.set("failed_calls", rollout.failed_calls);
  return json;
}

void read_rollout(const JsonField& field, Rollout& rollout) {
  const Images images = rollout.completion.images;
  rollout.completion = read_completion(field);
  rollout.completion.images = images;
  rollout.rewards.clear();
  for (const JsonField& reward : field["rewards"].items())
    rollout.rewards.push_back(reward ? Reward(reward.number()) : std::nullopt);
  rollout.prompt_length = field["prompt_length"].integer();
  rollout.is_truncated = field["is_truncated"].boolean();
  rollout.calls = field["calls"].integer();
  rollout.failed_calls = field["failed_calls"].integer();
}

/// Every rank's text, end to end.
std::string join_texts(Ranks& ranks, const std::string& own) {
  const std::vector<double> sizes = ranks.gather(static_cast<double>(own.size()));
  std::string all(static_cast<size_t>(std::reduce(sizes.begin(), sizes.end())), '\0');
  all.replace(static_cast<size_t>(std::reduce(sizes.begin(), sizes.begin() + ranks.rank())), own.size(), own);
  ranks.merge(std::as_writable_bytes(std::span(all)));
  return all;
}

void for_each_line(std::string_view text, const std::string& source,
                   const std::function<void(const JsonField&)>& read) {
  for (int64_t line = 1; !text.empty(); ++line) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const Json json = parse_json(text.substr(0, end), source, line);
    read(JsonField(json, fmt::format("{}:{}", source, line)));
    text.remove_prefix(end);
  }
}

}  // namespace

std::span<Rollout> own_part(std::span<Rollout> rollouts, const Ranks& ranks) {
  const auto start = [&](size_t rank) { return (rollouts.size() * rank + ranks.size() - 1) / ranks.size(); };
  return rollouts.subspan(start(ranks.rank()), start(ranks.rank() + 1) - start(ranks.rank()));
}

void share_rollouts(Ranks& ranks, std::span<Rollout> rollouts, std::vector<Metric>& logged) {
  if (ranks.is_alone()) return;
  std::string own;
  for (const Rollout& rollout : own_part(rollouts, ranks)) own += json_of(rollout).dump() + '\n';
  for (const auto& [name, value] : logged) own += Json(Json::Object{{"metric", name}, {"value", value}}).dump() + '\n';
  logged.clear();
  auto next = rollouts.begin();
  for_each_line(join_texts(ranks, own), "another rank's rollouts", [&](const JsonField& line) {
    if (!line["metric"]) return read_rollout(line, *next++);
    logged.push_back({line["metric"].string(), line["value"].number()});
  });
}

std::string to_json_lines(std::span<const Completion> completions) {
  std::string text;
  for (const Completion& completion : completions) text += json_of(completion).dump() + '\n';
  return text;
}

std::vector<Completion> read_completions(const std::filesystem::path& file) {
  std::vector<Completion> completions;
  for_each_line(MappedFile(file).text(), file.string(),
                [&](const JsonField& line) { completions.push_back(read_completion(line)); });
  return completions;
}

}  // namespace burnish
