// The one rule of every format: all that a row offers for training reaches its samples, or the run stops.
#pragma once

#include <optional>
#include <string_view>

#include "data/row_encoder.h"

namespace burnish {

/// Refuses the row, unless the data set's `may_drop` lists `name`.
void refuse_loss(const EncoderContext& context, std::string_view name, std::string_view problem,
                 std::string_view remedy);

/// Refuses a column that plainly belongs to a sample, but that was not read and whose text is not in the samples
/// either. So too a mark that says that the row is not to be imitated. `has_answer` is false for plain text, beside
/// which a `label` of 0 is a class.
void refuse_unread_columns(const JsonField& row, const EncodedRow& encoded, bool has_answer,
                           const EncoderContext& context);

/// For a row whose samples have no image. Under an unusual name, a column of images may be only a record of where the
/// text came from, so it gets a warning unless the text has a mark for it.
void check_unread_images(const JsonField& row, EncodedRow& encoded, const EncoderContext& context);

/// Finds `piece` in `text` in linear time, and moves the start of `text` behind it.
bool skip_past(std::string_view& text, std::string_view piece);

}  // namespace burnish
