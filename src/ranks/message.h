#pragma once

#include <optional>
#include <string>
#include <vector>

namespace burnish {

/// What ranks tell each other at the rendezvous: a word for its kind, and then its fields.
using Message = std::vector<std::string>;

std::string encode_message(const Message& message);

/// Removes the first message from `bytes`, if all of it has arrived. Throws an Error if they hold something else.
std::optional<Message> take_message(std::string& bytes);

}  // namespace burnish
