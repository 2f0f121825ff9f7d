#pragma once

#include <string>
#include <string_view>

#include "report/run_view.h"

namespace burnish::report {

inline constexpr std::string_view kCardFile = "README.md";

/// The card for the Hub. It holds no time and no sample, so equal runs write equal cards.
std::string model_card(const RunView& run);

/// Where a result is uploaded.
struct Publication {
  std::string repository;
  std::string branch;
  std::string gguf_file{};       ///< Empty for safetensors.
  bool has_modelfile = false;    ///< One that works.
  std::string projector_file{};  ///< The GGUF file of the vision tower, if there is one.
};

/// The card of an upload. What it says of the training comes from `run_card`. If that is the user's, it keeps all but
/// the library's name and the lines that load the weights.
std::string published_card(const RunView& run, const Publication& publication, std::string_view run_card);

/// Whether one of those wrote this, and nobody has changed it since.
bool is_unedited_card(std::string_view text);

/// Whether it is a card that somebody has edited or written, rather than Burnish's own or any other README.
bool is_users_card(std::string_view text);

}  // namespace burnish::report
