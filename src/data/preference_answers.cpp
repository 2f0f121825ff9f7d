#include "data/preference_answers.h"

#include <algorithm>
#include <utility>

#include "data/columns.h"

namespace burnish {
namespace {

bool is_desirable(const JsonField& label) {
  if (!label) label.reject("is missing; KTO needs true or false for each answer");
  const std::optional<bool> truth = truth_of(label.json());
  if (!truth) label.reject("must be true or false");
  return *truth;
}

/// What follows the last trained token changes no log-probability.
SampleTokens up_to_last_target(SampleTokens tokens) {
  const auto last =
      std::find_if(tokens.labels.rbegin(), tokens.labels.rend(), [](int32_t label) { return label != kMaskedLabel; });
  if (last == tokens.labels.rend()) return tokens;
  tokens.labels.erase(last.base(), tokens.labels.end());
  tokens.input_ids.resize(tokens.labels.size());
  tokens.labels.front() = kMaskedLabel;
  return tokens;
}

}  // namespace

JsonField answer_in(const JsonField& row, const std::string& column) {
  JsonField answer = row[column];
  if (answer.is_missing()) {
    answer.reject(
        "is missing; `rl: kto` needs a completion and a label, and the other methods a chosen and a rejected answer");
  }
  return answer;
}

EncodedRow encode_answers(const JsonField& row, const AnswerColumns& answers,
                          const std::function<EncodedRow(bool)>& encode) {
  EncodedRow result = encode(false);
  result.samples.front() = up_to_last_target(std::move(result.samples.front()));
  if (!answers.is_paired) {
    const std::string usual = row[answers.field_label].is_missing() ? find_column(row, kLabelColumns) : "";
    const std::string& label = result.read_columns.emplace_back(usual.empty() ? answers.field_label : usual);
    if (!is_desirable(row[label])) result.kind = EncodedRow::Kind::Rejected;
    return result;
  }
  EncodedRow rejected = encode(true);
  result.kind = EncodedRow::Kind::Pair;
  result.prompt.revised |= rejected.prompt.revised;
  result.samples.push_back(up_to_last_target(std::move(rejected.samples.front())));
  std::ranges::move(rejected.warnings, std::back_inserter(result.warnings));
  std::ranges::move(rejected.read_columns, std::back_inserter(result.read_columns));
  if (result.samples[0].input_ids == result.samples[1].input_ids)
    result.warnings.emplace_back("the chosen and the rejected answer are the same, so the row shows no preference");
  return result;
}

}  // namespace burnish
