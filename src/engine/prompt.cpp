#include "engine/prompt.h"

#include <ctime>

#include "core/error.h"
#include "engine/run_data.h"
#include "text/chat_template.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

Json message(std::string_view role, std::string_view content) {
  return Json::Object{{"role", role}, {"content", content}};
}

struct Question {
  std::string text;
  std::string terminator;  ///< Of an answer, which need not be the EOS token.
  std::string answer;      ///< The body of one that has reasoning.
};

Question render_question(const std::string& text, const TemplateSource& source, const RunConfig& config,
                         const TokenizerFiles& files) {
  const Tokenizer& tokenizer = files.tokenizer();
  std::vector<std::string> special_tokens;
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(id)) special_tokens.emplace_back(tokenizer.token(id));
  }
  Json variables = files.special_tokens();
  for (const auto& [name, value] : config.data.chat_template_kwargs) variables.set(name, value);

  const ChatTemplate chat(source.text, source.name);
  const auto render = [&](const Json& messages, bool asks) {
    return chat.render({.messages = messages,
                        .variables = &variables,
                        .add_generation_prompt = asks,
                        .time = std::time(nullptr),
                        .special_tokens = special_tokens});
  };
  Json reply = message("assistant", "Yes.");
  for (const std::string_view key : {"thinking", "reasoning_content"}) reply.set(key, "It is so.");
  const RenderedChat answered = render(Json::Array{message("user", text), reply}, false);
  const auto [body, terminator] = answered.turns.back();
  return {.text = render(Json::Array{message("user", text)}, true).text,
          .terminator = answered.text.substr(terminator.begin, terminator.end - terminator.begin),
          .answer = answered.text.substr(body.begin, body.end - body.begin)};
}

}  // namespace

Prompt make_prompt(const std::string& text, const RunConfig& config, const TokenizerFiles& files) {
  if (!tokenizer::is_valid_utf8(text)) refuse("the prompt is not valid UTF-8; check the terminal's encoding");
  const std::optional<TemplateSource> own = dataset_template(config, files);
  const TemplateSource* source = own ? &*own : files.chat_template();
  const Question question = source != nullptr ? render_question(text, *source, config, files) : Question{.text = text};

  Prompt prompt;
  prompt.tokens = files.encode_start(question.text).ids;
  if (prompt.tokens.empty()) refuse("the prompt is empty; give the model something to continue");

  std::vector<std::string> endings = config.data.eot_tokens;
  // In gpt-oss's format, the token that ends a turn also ends the reasoning, and the answer is yet to come.
  std::erase_if(endings, [&](const std::string& token) { return question.answer.find(token) != std::string::npos; });
  endings.push_back(question.terminator);
  for (const std::string& ending : endings) {
    if (const auto id = files.tokenizer().id_of(ending)) prompt.stop_tokens.push_back(*id);
  }
  if (const auto id = files.special_id("eos_token")) prompt.stop_tokens.push_back(*id);
  return prompt;
}

}  // namespace burnish
