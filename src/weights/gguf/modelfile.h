// Ollama's Modelfile. Ollama does not run Jinja, so the chat template is said again in Go's template language.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer_files.h"

namespace burnish::gguf {

/// A Go template that writes plain chats as `source` does, found by rendering some. It leaves out a BOS that the
/// tokenizer adds. Nothing if the turns are not each a fixed text around their content.
std::optional<std::string> go_template(const TemplateSource& source, const TokenizerFiles& files, int64_t time);

/// Starts the name of a projector's file. llama.cpp finds one on the Hub by it.
inline constexpr std::string_view kProjectorPrefix = "mmproj-";

/// The model that a Modelfile's FROM names, without any "./". Empty if it has none, and so does not work.
std::string model_of_modelfile(std::string_view text);

/// The same for a second FROM, which names a projector.
std::string projector_of_modelfile(std::string_view text);

struct Modelfile {
  std::string model;      ///< A file beside it.
  std::string projector;  ///< Likewise, or empty.
  std::string adapter;    ///< Likewise.
  std::optional<std::string> prompt_template;
  std::vector<std::string> stops;
  bool is_overruled = false;  ///< Ollama would write chats in another format than the template's.

  std::string text() const;

  /// Whether this could replace the file without the loss of anything but the names of the weights.
  bool has_all_of(const std::filesystem::path& file) const;
};

}  // namespace burnish::gguf
