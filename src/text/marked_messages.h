#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat_template.h"
#include "text/jinja/value.h"

namespace burnish {

/// Tags such as </think> and switches such as /no_think.
using Markup = std::set<std::string, std::less<>>;

/// Those that a template's source spells. It may take them out of a message without losing any of its text.
Markup markup_in(std::string_view source);

/// A chat's messages as the template sees them. Each of their texts has an origin of its own, so that a rendering shows
/// which message wrote a byte, and also how much of each text is missing.
class MarkedMessages {
 public:
  /// Both outlive this object.
  MarkedMessages(jinja::Workspace& work, const Json& messages);

  const jinja::Value& value() const { return value_; }

  /// The origin of a rendered byte, with the index of its message in place of that of its text.
  jinja::Origin by_message(jinja::Origin origin) const;

  std::vector<Omission> omissions(const jinja::Text& text, const std::vector<ChatTurn>& turns,
                                  const Markup& markup) const;

 private:
  struct Source {
    size_t message = 0;
    std::string_view property;
    std::string_view text;
  };

  /// A tool call must show its name and its arguments, but not its id, its type or the keys around them.
  enum class Within : uint8_t { Value, Call, Arguments };

  jinja::Value mark(const Json& json, const Source& place, Within within);
  jinja::Text mark_text(std::string_view text, Source place);

  jinja::Workspace& work_;
  const Json::Array* messages_;
  std::vector<Source> sources_;  ///< Their origins are numbered after the messages' own.
  jinja::Value value_;
};

/// Whether the message is the model's own.
bool is_answer(const Json& message);

}  // namespace burnish
