#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

struct ExportOptions {
  std::string format = "gguf";
  std::string quantization = "bf16";  ///< Or "f16", "q8_0" or "q4_0".
  /// The trained "model", with its adapter merged in; or the "adapter" alone; or the "base" that the adapter needs.
  std::string part = "model";
  std::filesystem::path folder{};  ///< Instead of `output_dir`/gguf.
};

struct ExportResult {
  std::filesystem::path file;
  int64_t bytes = 0;
  std::filesystem::path modelfile;  ///< For Ollama. Empty for a base.
};

/// Writes the config's result to `output_dir`/gguf for llama.cpp and Ollama.
ExportResult export_model(const ConfigSource& source, const ExportOptions& options, Observer& observer);

}  // namespace burnish
