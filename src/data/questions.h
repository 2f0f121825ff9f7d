// A row as a question for the trained model: the prompt that training would give it, and the answer if it has one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/row_encoder.h"
#include "io/hub.h"

namespace burnish {

/// Questions are held in memory, unlike training data.
inline constexpr size_t kMostQuestions = 1'000'000;

struct PlacedRow {
  Json columns;  ///< As training reads them, with a decimal number as the text that was typed.
  RowOrigin origin;
  Json::Object numbers{};  ///< Those numbers' values.
  std::string file{};      ///< The path of its data file, beside which its images may lie.

  /// For the user's own code and files.
  Json as_given() const;
};

/// The rows that the entry selects and that are `wanted`, in source order.
std::vector<PlacedRow> read_rows(const DatasetOptions& dataset, const HubSettings& hub, const Notify& notify,
                                 const std::function<bool(const RowOrigin&)>& is_wanted = {});

struct Question {
  std::vector<int32_t> prompt;
  std::vector<int32_t> reference;    ///< Empty if the row has no answer. It may end with a stop token.
  PromptCounts kind{};               ///< As EncodedRow::prompt.
  std::vector<GivenImage> images{};  ///< Each has one placeholder in the prompt until it is opened.
};

/// Threads may call it at once. It refuses a row that it cannot use.
using QuestionEncoder = std::function<Question(const JsonField& row)>;

/// The context's options must not have `train_on_inputs`.
QuestionEncoder make_question_encoder(const RowFormat& format, const EncoderContext& context);

}  // namespace burnish
