#include "results/prompting/prompting.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/load.h"
#include "results/prompting/preamble.h"

namespace burnish {
namespace {

constexpr std::string_view kQuestion = "Hello";

Json::Object overlaid(const Json::Object& lower, const Json::Object& upper) {
  Json all = lower;
  for (const auto& [name, value] : upper) all.set(name, value);
  return std::move(*all.get_if<Json::Object>());
}

}  // namespace

Json chat_message(std::string_view role, std::string_view content) {
  return Json::Object{{"role", role}, {"content", content}};
}

Prompting::Prompting(const RunConfig& config, const TokenizerFiles& files, ChatTemplates templates, bool is_single_turn,
                     const std::vector<int32_t>& last_targets, const Json::Object& row_variables)
    : templates_(std::move(templates)),
      variables_(overlaid(config.data.chat_template_kwargs, row_variables)),
      is_single_turn_(is_single_turn),
      place_(config.place_of("base_model")),
      named_tokens_(files.special_tokens()),
      special_tokens_(files.tokenizer().special_tokens()) {
  for (auto& [name, source] : templates_) source.text = with_defaults(source.text, variables_);
  add_start_token(files);
  compile_templates();
  find_endings(config, files);
  endings_.insert(endings_.end(), last_targets.begin(), last_targets.end());
}

/// Training puts it before a text that lacks it, but transformers does not do so for a chat.
void Prompting::add_start_token(const TokenizerFiles& files) {
  const Tokenizer& tokenizer = files.tokenizer();
  const Json question = Json::Array{chat_message("user", kQuestion)};
  const Json variables = named_tokens_;
  for (auto& [name, source] : templates_) {
    std::string text;
    try {
      const ChatTemplate chat(source.text, source.name);
      text = chat.render({.messages = question, .variables = &variables, .add_generation_prompt = true}).text;
    } catch (const InputError&) {  // It needs more than a question, or this run does not use it.
      continue;
    }
    if (files.encode_start(text).ids.size() <= tokenizer.encode(text).ids.size()) continue;
    std::string start;
    for (const int32_t id : tokenizer.frame().before) start += tokenizer.token(id);
    source.text = with_start(source.text, start, text.starts_with(kQuestion));
  }
}

void Prompting::compile_templates() {
  for (const auto& [name, source] : templates_) {
    try {
      compiled_.try_emplace(source.text, source.text, source.name);
    } catch (const InputError&) {  // This run may never use it. If it does, `render` says what is wrong.
      continue;
    }
  }
}

void Prompting::find_endings(const RunConfig& config, const TokenizerFiles& files) {
  std::vector<std::string> endings = config.data.eot_tokens;
  Json reply = chat_message("assistant", "Yes.");
  for (const std::string_view key : {"thinking", "reasoning_content"}) reply.set(key, "It is so.");
  try {
    const Json question = chat_message("user", kQuestion);
    RenderedChat chat = render(Json::Array{question, reply}, false);
    if (chat.turns[1].terminator.empty()) chat = render(Json::Array{question, reply, question}, false);  // As in GLM's.
    const auto text_of = [&](ByteRange range) { return chat.text.substr(range.begin, range.end - range.begin); };
    // In gpt-oss's format, the token that ends a turn also ends the reasoning, and the answer is yet to come.
    const std::string body = text_of(chat.turns[1].body);
    std::erase_if(endings, [&](const std::string& token) { return body.find(token) != std::string::npos; });
    endings.push_back(text_of(chat.turns[1].terminator));
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): without a template, there are only the others.
  }
  for (const std::string& ending : endings) {
    if (const auto id = files.tokenizer().id_of(ending)) endings_.push_back(*id);
  }
  if (const auto eos = files.special_id("eos_token")) endings_.push_back(*eos);
}

RenderedChat Prompting::render(const Json& messages, bool add_generation_prompt, const Json& tools,
                               const Json::Object& variables) const {
  const TemplateSource* source = chat_template(!tools.is_null());
  if (source == nullptr) refuse("{}: the model has no chat template; set `chat_template`", place_);
  const Json all = overlaid(named_tokens_, variables);
  const auto compiled = compiled_.find(source->text);
  return (compiled != compiled_.end() ? compiled->second : ChatTemplate(source->text, source->name))
      .render({.messages = messages,
               .tools = tools.is_null() ? nullptr : &tools,
               .variables = &all,
               .add_generation_prompt = add_generation_prompt,
               .time = start_of_today(),
               .special_tokens = special_tokens_});
}

std::vector<int32_t> Prompting::stop_tokens(const ModelConfig& model) const {
  std::vector<int32_t> stops;
  for (const std::vector<int32_t>* ids : {&endings_, &model.end_tokens}) {
    for (const int32_t id : *ids) {
      if (id < model.decoder.vocabulary && std::ranges::count(stops, id) == 0) stops.push_back(id);
    }
  }
  return stops;
}

}  // namespace burnish
