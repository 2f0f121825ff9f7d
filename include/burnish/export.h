#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

struct ExportOptions {
  std::string format = "gguf";
  /// Or "f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m" or "q4_0". Several, with commas between, each get a file.
  std::string quantization = "bf16";
  /// The trained "model", with its adapter merged in; or the "adapter" alone; or the "base" that the adapter needs.
  std::string part = "model";
  std::filesystem::path folder{};  ///< Instead of `output_dir`/gguf.
};

struct ExportResult {
  std::filesystem::path file;  ///< The last of `files`, which the Modelfile names.
  int64_t bytes = 0;
  std::filesystem::path modelfile;  ///< For Ollama. Empty for a base.
  std::vector<std::filesystem::path> files{};
  /// The vision tower, which llama.cpp takes as `--mmproj` with any of `files`. Empty if none was written.
  std::filesystem::path projector{};
};

/// Writes the config's result to `output_dir`/gguf for llama.cpp and Ollama.
ExportResult export_model(const ConfigSource& source, const ExportOptions& options, Observer& observer);

}  // namespace burnish
