#include "engine/generation/prompt_format.h"

#include <algorithm>

#include "core/error.h"
#include "data/load.h"
#include "data/row_encoder.h"
#include "engine/run_data.h"

namespace burnish {
namespace {

bool holds_instructions(const DatasetOptions& dataset) {
  return std::holds_alternative<AlpacaFormat>(dataset.format) ||
         std::holds_alternative<InstructionFormat>(dataset.format);
}

}  // namespace

Json chat_message(std::string_view role, std::string_view content) {
  return Json::Object{{"role", role}, {"content", content}};
}

PromptFormat::PromptFormat(const RunConfig& config, const TokenizerFiles& files)
    : config_(config), files_(files), own_template_(dataset_template(config, files)) {
  if (!config.datasets.empty() && std::ranges::all_of(config.datasets, holds_instructions))
    instructions_ = &config.datasets.front();
  const Tokenizer& tokenizer = files.tokenizer();
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(id)) special_tokens_.emplace_back(tokenizer.token(id));
  }
}

const TemplateSource* PromptFormat::chat_template(bool with_tools) const {
  return own_template_ ? &*own_template_ : files_.chat_template(with_tools);
}

RenderedChat PromptFormat::render(const Json& messages, bool add_generation_prompt, const Json& tools,
                                  const Json::Object& variables) const {
  const TemplateSource* source = chat_template(!tools.is_null());
  if (source == nullptr)
    refuse("{}: the model has no chat template; set `chat_template`", config_.place_of("base_model"));
  Json all = files_.special_tokens();
  for (const Json::Object* some : {&config_.data.chat_template_kwargs, &variables}) {
    for (const auto& [name, value] : *some) all.set(name, value);
  }
  return ChatTemplate(source->text, source->name)
      .render({.messages = messages,
               .tools = tools.is_null() ? nullptr : &tools,
               .variables = &all,
               .add_generation_prompt = add_generation_prompt,
               .time = start_of_today(),
               .special_tokens = special_tokens_});
}

std::vector<int32_t> PromptFormat::encode_instruction(const std::string& instruction, const std::string& system) const {
  const auto* own = std::get_if<InstructionFormat>(&instructions_->format);
  const InstructionFormat columns = own != nullptr ? *own : InstructionFormat{.field_system = ""};
  Json row;
  row.set(columns.field_output, "");
  row.set(columns.field_instruction, instruction);
  if (!system.empty()) {
    if (columns.field_system.empty()) refuse("{}: this format has no place for a system text", instructions_->source);
    row.set(columns.field_system, system);
  }
  const Notify unheard = [](const std::string& /*text*/) {};
  const RowEncoder encode =
      make_spare_encoder(instructions_->format, {files_, config_.data, instructions_->source, unheard});
  return encode(JsonField(row, "the prompt")).samples.front().input_ids;
}

std::vector<int32_t> PromptFormat::stop_tokens(const ModelConfig& model) const {
  std::vector<std::string> endings = config_.data.eot_tokens;
  if (chat_template() != nullptr) {
    Json reply = chat_message("assistant", "Yes.");
    for (const std::string_view key : {"thinking", "reasoning_content"}) reply.set(key, "It is so.");
    const RenderedChat chat = render(Json::Array{chat_message("user", "Hello"), reply}, false);
    const auto text_of = [&](ByteRange range) { return chat.text.substr(range.begin, range.end - range.begin); };
    // In gpt-oss's format, the token that ends a turn also ends the reasoning, and the answer is yet to come.
    const std::string body = text_of(chat.turns.back().body);
    std::erase_if(endings, [&](const std::string& token) { return body.find(token) != std::string::npos; });
    endings.push_back(text_of(chat.turns.back().terminator));
  }
  std::vector<int32_t> stops;
  const auto add = [&](std::optional<int32_t> id) {
    if (id && *id < model.decoder.vocabulary && std::ranges::count(stops, *id) == 0) stops.push_back(*id);
  };
  for (const std::string& ending : endings) add(files_.tokenizer().id_of(ending));
  add(files_.special_id("eos_token"));
  for (const int32_t id : model.end_tokens) add(id);
  return stops;
}

}  // namespace burnish
