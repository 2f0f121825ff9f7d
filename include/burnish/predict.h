// Answers for many rows, and how good they are. docs/predict.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "burnish/chat.h"

namespace burnish {

struct PredictOptions {
  std::filesystem::path input{};   ///< Empty for the evaluation data.
  std::filesystem::path output{};  ///< If given, receives each row with its predictions, as JSON Lines.
  ChatOptions::Models models = ChatOptions::Models::Tuned;
  int64_t context = 0;     ///< The most tokens of a prompt and its answer. 0 for the model's limit.
  int64_t batch_size = 0;  ///< The most rows at once. 0 for as many as are fastest and fit.
  AnswerOptions answer{};
};

struct Predictions {
  std::vector<std::string> answers;
  std::vector<Metric> metrics;  ///< Those that apply to the references.
  int64_t tokens = 0;           ///< In the answers.
  double seconds = 0;           ///< Without loading the model.
};

struct PredictResult {
  std::vector<std::string> rows;  ///< Each as its line of the output.
  std::vector<std::optional<std::string>> references;
  Predictions predictions;
  std::optional<Predictions> base;  ///< If both models were asked.
};

PredictResult predict(const ConfigSource& source, const PredictOptions& options, Observer& observer);

/// One line: `rows`, the metrics, and the base's with `base_` before their names.
std::string to_json(const PredictResult& result);

/// A table of the metrics, in lines of text. Empty if there are none.
std::string describe(const PredictResult& result);

}  // namespace burnish
