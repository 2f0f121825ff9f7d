#include "data/row_encoder.h"

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "data/files/letter_case.h"
#include "data/losses.h"

namespace burnish {
namespace {

RowEncoder make_any_encoder(const RowFormat& format, const EncoderContext& context) {
  return std::visit([&](const auto& typed) { return make_encoder(typed, context); }, format);
}

}  // namespace

bool EncoderContext::may_drop(std::string_view name) const {
  return std::ranges::count(droppable, folded_name(name), folded_name) > 0;
}

void EncoderContext::check_memory(size_t bytes, int64_t memory_per_byte) const {
  const int64_t needed = static_cast<int64_t>(bytes) * memory_per_byte;
  if (!options.memory_limit || needed <= *options.memory_limit) return;
  refuse("the row may need {} MiB to be tokenised, which is above `memory_limit`; split the row, or raise the limit",
         needed >> 20);
}

RowEncoder make_row_encoder(const RowFormat& format, const EncoderContext& context) {
  return [encode = make_any_encoder(format, context), context,
          has_answer = !std::holds_alternative<CompletionFormat>(format)](const JsonField& row) {
    EncodedRow result = encode(row);
    if (!result.is_tokenized) refuse_unread_columns(row, result, has_answer, context);
    check_unread_images(row, result, context);
    std::string().swap(result.text);
    return result;
  };
}

RowEncoder make_spare_encoder(const RowFormat& format, const EncoderContext& context) {
  struct Held {
    std::vector<std::string> notices;
    Notify notify = [this](const std::string& text) { notices.push_back(text); };
  };
  const auto held = std::make_shared<Held>();
  const EncoderContext quiet{context.files, context.options,   context.source,
                             held->notify,  context.droppable, context.is_for_questions};
  try {
    return [held, encode = make_any_encoder(format, quiet)](const JsonField& row) {
      EncodedRow result = encode(row);
      result.warnings.insert(result.warnings.end(), held->notices.begin(), held->notices.end());
      return result;
    };
  } catch (const InputError& error) {
    return [message = std::string(error.what())](const JsonField& /*row*/) -> EncodedRow { refuse("{}", message); };
  }
}

}  // namespace burnish
