// The manifest's `result`: what trained weights need beside their files, to compute and be prompted as in training.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "config/run_config.h"
#include "results/manifest.h"

namespace burnish {

/// The adapter that a run began with. Its path is kept only as a hash, since results are published.
struct StartingAdapter {
  std::string weights;  ///< The hash of its tensors' file. Format 1 has only the first digits, or none.
  std::string place;    ///< The hash of its path from the output folder.

  static std::string weights_of(const std::filesystem::path& folder);  ///< Empty if it holds none.
  static std::string place_of(const std::filesystem::path& folder, const std::filesystem::path& output_dir);
};

struct ResultRecord {
  std::string base;           ///< model_fingerprint of the base.
  std::string base_name;      ///< The hash of `base_model` as it was given.
  std::string base_revision;  ///< The commit of a base from the Hub.
  bool base_came_quantized = false;
  QuantizationConfig quantization;
  Json::Object model_changes;
  bool embeddings_in_32s = false;
  std::optional<StartingAdapter> start;
  bool start_was_option = false;  ///< An option chose that, or that there was none, whatever the config's file said.
  bool had_reference = false;     ///< The loss compared the model with the one that the run began with.

  bool has_prompting = false;         ///< The saved template is that of training. Format 1 did not see to that.
  Json::Object variables;             ///< `chat_template_kwargs`.
  bool is_single_turn = false;        ///< The template was made from the format of an instruction or a text.
  std::string replaced_template;      ///< The tokenizer's template in training, if the saved one is another.
  std::set<std::string> tool_habits;  ///< See text/tool_habits.h.

  bool saw_images = false;  ///< In this run, or in one that it goes on from.
  ImageOptions images{};    ///< How the config had them sized.
};

Json to_json(const ResultRecord& record);

/// Of a manifest of any version. Nothing if it says nothing of how the weights were trained.
std::optional<ResultRecord> read_record(const Manifest& manifest, const std::filesystem::path& folder);

/// The same for a folder's manifest, if it has a sound one.
std::optional<ResultRecord> record_in(const std::filesystem::path& folder);

}  // namespace burnish
