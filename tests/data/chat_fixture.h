#pragma once

#include "data/data_fixture.h"
#include "text/chat_template.h"

namespace burnish {

/// Like Gemma's: it writes BOS, and its terminator is not EOS.
inline constexpr std::string_view kTurns =
    "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
    "{{ m.content | trim }}<end_of_turn>\n{% endfor %}";

/// Like Qwen3's: only the last turn keeps its reasoning.
inline constexpr std::string_view kReasoning =
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}<call>{{ c.function.name }}{{ c.function.arguments | tojson }}</call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

inline constexpr std::string_view kTwoExchanges =
    R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": " b "}, )"
    R"({"role": "user", "content": "b"}, {"role": "assistant", "content": "model"}]})";

class Chats : public DataTest {
 protected:
  Chats() { folder.write("model/chat_template.jinja", kTurns); }

  void use_reasoning_model() const {
    use_tokenizer({"<|im_start|>", "<|im_end|>"}, false);
    folder.write("model/tokenizer_config.json", R"({"bos_token": null, "eos_token": "<|im_end|>"})");
    folder.write("model/chat_template.jinja", kReasoning);
  }

  /// Only the trained stretches, with | after each.
  std::string trained(std::string_view row, const ChatFormat& format) {
    const std::string text = show(row, format);
    std::string stretches;
    for (size_t open = text.find("«"); open != std::string::npos; open = text.find("«", open + 1)) {
      stretches += text.substr(open + 2, text.find("»", open) - open - 2) + "|";
    }
    return stretches;
  }
};

}  // namespace burnish
