#pragma once

#include "inference.h"

namespace burnish::cli {

inline constexpr auto kPredictOptions = with_answer_options({
    {"input", "FILE", "The rows to answer, in the format of the training data (the evaluation data)"},
    {"output", "FILE", "Write each row with its `prediction` as a JSON line"},
    {"compare", "", "Also ask the base model, and measure both"},
    {"base", "", "Ask only the base model"},
    {"json", "", "Print the metrics as one JSON line"},
    {"batch_size", "N", "The most rows at once (256 on a GPU and 64 on a CPU, or as many as fit)"},
    {"context", "N", "The most tokens in a prompt with its answer (the model's limit)"},
});

void run_predict(const Arguments& arguments, Console& console);

inline constexpr Option kServeOptions[] = {
    {"host", "ADDRESS", "Where to listen; any but loopback needs a key (127.0.0.1)"},
    {"port", "N", "0 takes any that is free (8000)"},
    {"api_key", "KEY", "What clients must send ($BURNISH_API_KEY)"},
    {"base", "", "Serve the base model"},
    {"image_urls", "", "Fetch the images that requests name by URL, from any host that this machine reaches"},
    {"batch_size", "N", "The most answers at once (256 on a GPU and 64 on a CPU, or as many as fit)"},
    {"context", "N", "The most tokens in a prompt with its answer (4096, or sequence_len if that is more)"},
};

void run_serve(const Arguments& arguments, Console& console);

}  // namespace burnish::cli
