#include "answering.h"

#include <cstdlib>

#include <fmt/core.h>

#include "burnish/predict.h"
#include "burnish/serve.h"

namespace burnish::cli {

void run_predict(const Arguments& arguments, Console& console) {
  const PredictOptions options{.input = arguments.text("input").value_or(""),
                               .output = arguments.text("output").value_or(""),
                               .models = models_of(arguments),
                               .context = arguments.integer("context", 0),
                               .batch_size = arguments.integer("batch_size", 0),
                               .answer = answer_options_of(arguments)};
  const PredictResult result = predict(arguments.config(), options, console);
  const std::string table = describe(result);
  const bool has_only_answers = table.empty() && options.output.empty();
  if (has_only_answers) {
    for (const std::string& row : result.rows) console.print(row + "\n");
  }
  if (arguments.is_on("json")) {
    console.print(to_json(result) + "\n");
  } else if (!has_only_answers) {
    const Predictions& own = result.predictions;
    console.print(fmt::format("{}Answered {} rows in {}, at {:.0f} tokens/s{}\n", table, result.rows.size(),
                              format_duration(own.seconds), static_cast<double>(own.tokens) / own.seconds,
                              options.output.empty() ? "" : ". The answers are in " + options.output.string()));
  }
}

void run_serve(const Arguments& arguments, Console& console) {
  console.outlive_reader();
  const char* key = std::getenv("BURNISH_API_KEY");
  ServeOptions options{.api_key = arguments.text("api_key").value_or(key != nullptr ? key : ""),
                       .base = arguments.is_on("base"),
                       .context = arguments.integer("context", 0),
                       .batch_size = arguments.integer("batch_size", 0),
                       .image_urls = arguments.is_on("image_urls")};
  if (arguments.text("api_key") == "") throw InputError("--api-key is empty; give a key, or remove the option");
  options.host = arguments.text("host").value_or(options.host);
  options.port = arguments.integer("port", options.port);
  Server server(arguments.config(), options, console);
  console.print(fmt::format("Listening on {}\n", server.url()));
  server.run();
}

}  // namespace burnish::cli
