#include <algorithm>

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
  const std::vector<int32_t> labels = row["labels"] ? read_column(row["labels"], id_end - 1, true) : ids;
  const std::vector<int32_t> mask =
      row["attention_mask"] ? read_column(row["attention_mask"], 1, false) : std::vector<int32_t>();

  EncodedRow result{.samples = {SampleTokens{}}};
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!mask.empty() && mask[i] == 0) continue;  // Padding.
    result.samples[0].input_ids.push_back(ids[i]);
    result.samples[0].labels.push_back(labels[i]);
  }
  if (!row["labels"]) result.warnings.emplace_back("`labels` is missing, so every token is trained");
  if (row["position_ids"] && !std::ranges::is_sorted(read_column(row["position_ids"], INT32_MAX, false))) {
    result.warnings.emplace_back(
        "`position_ids` starts again, but a row is one sample whose tokens all attend to each other; give each sample "
        "its own row, and set `sample_packing`");
  }
  return result;
}

}  // namespace

RowEncoder make_encoder(const TokenizedFormat& /*format*/, const EncoderContext& context) {
  return [id_end = context.id_end()](const JsonField& row) { return encode_tokenized(row, id_end); };
}

}  // namespace burnish
