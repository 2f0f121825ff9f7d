#pragma once

#include <algorithm>
#include <array>

#include "arguments.h"
#include "burnish/chat.h"
#include "console.h"

namespace burnish::cli {

inline constexpr Option kAnswerOptions[] = {
    {"max_new_tokens", "N", "The longest answer (1024)"},
    {"stop", "TEXT", "End an answer before this text"},
    {"temperature", "T", "Above 0, draw each token at random, from --seed (0)"},
    {"top_k", "N", "Draw from the N likeliest tokens (all)"},
    {"top_p", "P", "Draw from the likeliest tokens that have this probability together (1)"},
    {"min_p", "P", "Leave out tokens below this share of the likeliest's probability (0)"},
    {"repetition_penalty", "R", "Above 1, discourage the tokens that the text has already (1)"},
};

template <size_t Count>
constexpr auto with_answer_options(const Option (&own)[Count]) {
  std::array<Option, Count + std::size(kAnswerOptions)> all;
  std::ranges::copy(kAnswerOptions, std::ranges::copy(own, all.begin()).out);
  return all;
}

AnswerOptions answer_options_of(const Arguments& arguments);
/// By --base and --compare.
ChatOptions::Models models_of(const Arguments& arguments);

inline constexpr auto kInferenceOptions = with_answer_options({
    {"prompt", "TEXT", "Answer this and end, instead of reading questions from standard input"},
    {"image", "FILE", "A JPEG, PNG or WebP file that goes with the first question; may be repeated", true},
    {"compare", "", "Show the answers of the base and the tuned model side by side"},
    {"base", "", "Ask the base model"},
    {"system", "TEXT", "A system message"},
    {"tools", "FILE", "A JSON list of the functions that the model may call"},
    {"raw", "", "Continue each text as it is, without a template"},
    {"context", "N", "The most tokens in a conversation (4096, or sequence_len if that is more)"},
});

void run_inference(const Arguments& arguments, Console& console);

}  // namespace burnish::cli
