#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "config/run_config.h"
#include "text/chat_template.h"
#include "text/tokenizer_files.h"
#include "weights/model_config.h"

namespace burnish {

Json chat_message(std::string_view role, std::string_view content);

/// How a model is spoken to, and where its answers end. Its templates need nothing but the messages to write the
/// prompts of training, so Burnish and other programs use the same ones.
class Prompting {
 public:
  /// `templates` get the config's `chat_template_kwargs`, with `row_variables` laid over them, and the token that the
  /// tokenizer starts a text with. `last_targets` are further tokens that ended answers in training.
  Prompting(const RunConfig& config, const TokenizerFiles& files, ChatTemplates templates, bool is_single_turn = false,
            const std::vector<int32_t>& last_targets = {}, const Json::Object& row_variables = {});

  const ChatTemplates& templates() const { return templates_; }

  /// The values that the templates were given as defaults.
  const Json::Object& variables() const { return variables_; }

  /// Null if there is none.
  const TemplateSource* chat_template(bool with_tools = false) const { return choose_template(templates_, with_tools); }

  /// Whether the model was trained on single instructions or texts, rather than on chats.
  bool is_single_turn() const { return is_single_turn_; }

  /// How the chats of training wrote their tools. See text/tool_habits.h.
  const std::set<std::string>& tool_habits() const { return tool_habits_; }
  void set_tool_habits(std::set<std::string> habits) { tool_habits_ = std::move(habits); }

  /// `variables` are laid over the special tokens. Refuses if there is no template.
  RenderedChat render(const Json& messages, bool add_generation_prompt, const Json& tools = {},
                      const Json::Object& variables = {}) const;

  /// Any of these ends an answer.
  std::vector<int32_t> stop_tokens(const ModelConfig& model) const;

 private:
  void add_start_token(const TokenizerFiles& files);
  void compile_templates();
  void find_endings(const RunConfig& config, const TokenizerFiles& files);

  ChatTemplates templates_;
  std::map<std::string, ChatTemplate> compiled_;  ///< By their texts. One with a syntax error is absent.
  Json::Object variables_;
  bool is_single_turn_;
  std::set<std::string> tool_habits_;
  std::string place_;
  Json::Object named_tokens_;
  std::vector<std::string> special_tokens_;
  std::vector<int32_t> endings_;
};

}  // namespace burnish
