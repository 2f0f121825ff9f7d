#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/config/run_config.h"
#include "families/model_config.h"
#include "text/chat_template.h"

namespace burnish {

Json chat_message(std::string_view role, std::string_view content);

/// How the model that a config trains is spoken to. The config and the files must outlive this.
class PromptFormat {
 public:
  PromptFormat(const RunConfig& config, const TokenizerFiles& files);

  /// The template that the run trains with, or else the model's. Null if there is none.
  const TemplateSource* chat_template(bool with_tools = false) const;

  /// `variables` are laid over the special tokens and `chat_template_kwargs`. Refuses if there is no template.
  RenderedChat render(const Json& messages, bool add_generation_prompt, const Json& tools = {},
                      const Json::Object& variables = {}) const;

  /// Whether the run trains on instructions in a format of their own, such as Alpaca's, rather than on chats.
  bool has_instructions() const { return instructions_ != nullptr; }

  /// An instruction as in training, up to where its answer starts.
  std::vector<int32_t> encode_instruction(const std::string& instruction, const std::string& system) const;

  /// Any of these ends an answer.
  std::vector<int32_t> stop_tokens(const ModelConfig& model) const;

 private:
  const RunConfig& config_;
  const TokenizerFiles& files_;
  std::optional<TemplateSource> own_template_;
  const DatasetOptions* instructions_ = nullptr;
  std::vector<std::string> special_tokens_;
};

}  // namespace burnish
