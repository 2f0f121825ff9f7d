// Labels are not shifted. Positions whose `attention_mask` is 0 are removed, and `position_ids` that start again mark
// several samples in one row.
#include <utility>

#include "core/error.h"
#include "data/row_encoder.h"

namespace burnish {
namespace {

/// A list of integers from 0 to `most`, or also kMaskedLabel.
std::vector<int32_t> read_integers(const JsonField& field, int64_t most, bool allows_masked) {
  if (!field.is<Json::Array>()) field.items();  // Refuses. For a list it would name every item, which is slow.
  std::vector<int32_t> values;
  for (const Json& item : *field.json().get_if<Json::Array>()) {
    const auto* value = item.get_if<int64_t>();
    const bool is_valid =
        value != nullptr && ((*value >= 0 && *value <= most) || (allows_masked && *value == kMaskedLabel));
    if (!is_valid) {
      field.reject(fmt::format("must hold integers from 0 to {}{}, but item {} is {}; tokenise the data for this model",
                               most, allows_masked ? " or -100" : "", values.size(),
                               value != nullptr ? std::to_string(*value) : std::string(item.kind())));
    }
    values.push_back(static_cast<int32_t>(*value));
  }
  return values;
}

EncodedRow encode_tokenized(const JsonField& row, int64_t id_end) {
  const std::vector<int32_t> ids = read_integers(row["input_ids"], id_end - 1, false);
  const auto read_column = [&](const JsonField& field, int64_t most, bool allows_masked) {
    std::vector<int32_t> values = read_integers(field, most, allows_masked);
    if (values.size() != ids.size()) {
      field.reject(
          fmt::format("has {} items, but `input_ids` has {}; give one for each token", values.size(), ids.size()));
    }
    return values;
  };
  std::vector<int32_t> labels = row["labels"] ? read_column(row["labels"], id_end - 1, true) : ids;
  bool has_mask = false;
  for (const std::string_view name : {"completion_mask", "assistant_masks", "loss_mask"}) {
    if (!row[name]) continue;
    const std::vector<int32_t> trains = read_column(row[name], 1, false);
    for (size_t i = 0; i < ids.size(); ++i) labels[i] = trains[i] == 0 ? kMaskedLabel : labels[i];
    has_mask = true;
  }
  const auto read_or_fill = [&](std::string_view name, int64_t most) {
    return row[name] ? read_column(row[name], most, false) : std::vector<int32_t>(ids.size(), 1);
  };
  const std::vector<int32_t> mask = read_or_fill("attention_mask", 1);
  const std::vector<int32_t> positions = read_or_fill("position_ids", INT32_MAX);

  EncodedRow result{.samples = {SampleTokens{}}, .is_tokenized = true};
  int32_t position = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (mask[i] == 0) continue;  // Padding.
    if (positions[i] < std::exchange(position, positions[i]))
      result.samples.emplace_back();  // A row that comes packed.
    result.samples.back().input_ids.push_back(ids[i]);
    result.samples.back().labels.push_back(labels[i]);
  }
  result.prompt.revised = result.samples.size() > 1 || has_mask;
  if (!row["labels"] && !has_mask) result.warnings.emplace_back("`labels` is missing, so every token is trained");
  return result;
}

}  // namespace

RowEncoder make_encoder(const TokenizedFormat& /*format*/, const EncoderContext& context) {
  return [id_end = context.id_end()](const JsonField& row) { return encode_tokenized(row, id_end); };
}

}  // namespace burnish
