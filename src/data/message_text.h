#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"
#include "text/chat_template.h"

namespace burnish {

/// A message's content or reasoning.
struct MessageText {
  std::string text;
  /// Present if the data says which stretches to train: the bytes of the others.
  std::optional<std::vector<ByteRange>> masked;
};

/// The properties by which OpenAI, Axolotl, ms-swift and LlamaFactory say whether a message or a part is trained.
inline constexpr std::string_view kTrainingMarks[] = {"train", "weight",      "training",
                                                      "loss",  "loss_weight", "loss_scale"};

/// From a string, or an object that may have one of those marks.
MessageText read_part_text(const JsonField& part);

/// From a string, a number, null, or a list of such parts.
MessageText read_message_text(const JsonField& field);

/// Masks all but what `details` trains: a list of `begin_offset`, `end_offset` and `train`, in characters, with the end
/// included.
void apply_training_details(const JsonField& details, MessageText& content);

/// True or false, or a weight of 1 or 0.
bool read_training_flag(const JsonField& flag);

struct Reasoning {
  std::string text;
  bool drops_text = false;  ///< Some stood before its tags, or around those of the solution.
};

/// Takes the reasoning, in <think> tags or their like, out of `content`.
std::optional<Reasoning> take_reasoning(std::string& content);

}  // namespace burnish
