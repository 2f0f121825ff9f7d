#pragma once

#include "arguments.h"
#include "console.h"

namespace burnish::cli {

inline constexpr Option kInferenceOptions[] = {
    {"prompt", "TEXT", "Answer this and end, instead of reading questions from standard input"},
    {"compare", "", "Show the answers of the base and the tuned model side by side"},
    {"base", "", "Ask the base model"},
    {"system", "TEXT", "A system message"},
    {"raw", "", "Continue each text as it is, without a template"},
    {"max_new_tokens", "N", "The longest answer (1024)"},
    {"context", "N", "The most tokens in a conversation (4096, or sequence_len if that is more)"},
    {"stop", "TEXT", "End an answer before this text"},
    {"temperature", "T", "Above 0, draw each token at random, from --seed (0)"},
    {"top_k", "N", "Draw from the N likeliest tokens (all)"},
    {"top_p", "P", "Draw from the likeliest tokens that have this probability together (1)"},
    {"min_p", "P", "Leave out tokens below this share of the likeliest's probability (0)"},
    {"repetition_penalty", "R", "Above 1, discourage the tokens that the text has already (1)"},
};

void run_inference(const Arguments& arguments, Console& console);

}  // namespace burnish::cli
