// Renders chats for tests/python/test_chat_templates.py.
//
//   chat_probe JOB.json
//
// The job holds `templates` (each a `name`, with a `source` unless it is built in), `chats` (each with `messages`,
// `tools`, `variables` and `add_generation_prompt`), `special_tokens` and `time`. Each template renders each chat, and
// each result is a line of JSON: `text`, `turns` (the four offsets of body and terminator) and `seconds`, or `error`.

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "io/json_field.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

Json result_of(const ChatTemplate& chat_template, const ChatRequest& request) {
  const auto start = std::chrono::steady_clock::now();
  const RenderedChat chat = chat_template.render(request);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  Json::Array turns;
  for (const ChatTurn& turn : chat.turns) {
    turns.emplace_back(Json::Array{turn.body.begin, turn.body.end, turn.terminator.begin, turn.terminator.end});
  }
  return Json::Object{{"text", chat.text}, {"turns", turns}, {"seconds", elapsed.count()}};
}

void run(const JsonField& job) {
  std::vector<std::string> special_tokens;
  for (const JsonField& token : job["special_tokens"].items()) special_tokens.push_back(token.string());
  for (const JsonField& entry : job["templates"].items()) {
    const std::string& name = entry["name"].string();
    const std::string source = entry["source"].string_or(named_chat_template(name).value_or(""));
    std::optional<ChatTemplate> chat_template;
    for (const JsonField& chat : job["chats"].items()) {
      const ChatRequest request{.messages = chat["messages"].json(),
                                .tools = chat.json().find("tools"),
                                .variables = chat.json().find("variables"),
                                .add_generation_prompt = chat["add_generation_prompt"].boolean_or(false),
                                .time = job["time"].integer(),
                                .special_tokens = special_tokens};
      Json result;
      try {
        if (!chat_template) chat_template.emplace(source, name);
        result = result_of(*chat_template, request);
      } catch (const InputError& error) {
        result.set("error", error.what());
      }
      fmt::print("{}\n", result.dump());
    }
  }
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  try {
    if (argc != 2) burnish::refuse("usage: chat_probe JOB.json");
    const burnish::Json job = burnish::read_json(argv[1]);
    burnish::run({job, argv[1]});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
