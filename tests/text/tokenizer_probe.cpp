// For tests/python/test_tokenizer.py: `tokenizer_probe FOLDER TEXTS.json` encodes a JSON list of texts with a model
// folder's tokenizer, decodes them again, and prints the results and the CPU time taken as JSON.
#include <cstdio>
#include <ctime>
#include <exception>
#include <utility>

#include "io/json_field.h"
#include "text/tokenizer_files.h"

namespace burnish {
namespace {

double seconds_since(std::clock_t start) { return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC; }

Json to_json(const std::vector<int32_t>& ids) { return Json::Array(ids.begin(), ids.end()); }

Json probe(const std::filesystem::path& folder, const std::filesystem::path& texts_file) {
  const Json texts = read_json(texts_file);
  const std::clock_t load_start = std::clock();
  const TokenizerFiles files(folder);
  const double load_seconds = seconds_since(load_start);
  const Tokenizer& tokenizer = files.tokenizer();

  double encode_seconds = 0;
  Json::Array results;
  for (const JsonField& text : JsonField(texts, texts_file.string()).items()) {
    const std::clock_t start = std::clock();
    const Encoding encoding = tokenizer.encode(text.string());
    encode_seconds += seconds_since(start);
    Json::Array spans;
    for (const TokenSpan span : encoding.spans) spans.emplace_back(Json::Array{span.begin, span.end});
    Json result;
    result.set("ids", to_json(encoding.ids));
    result.set("spans", std::move(spans));
    result.set("decoded", tokenizer.decode(encoding.ids));
    results.push_back(std::move(result));
  }
  Json::Object outputs;
  for (TokenizerFile& file : files.output_files()) outputs.emplace_back(std::move(file.name), std::move(file.content));
  Json report = Json::Object{{"before", to_json(tokenizer.frame().before)},
                             {"after", to_json(tokenizer.frame().after)},
                             {"special_tokens", files.special_tokens()},
                             {"load_seconds", load_seconds},
                             {"encode_seconds", encode_seconds}};
  report.set("output_files", std::move(outputs));
  report.set("results", std::move(results));
  return report;
}

}  // namespace
}  // namespace burnish

int main(int count, char** arguments) {
  try {
    if (count == 3) return std::puts(burnish::probe(arguments[1], arguments[2]).dump().c_str()) < 0 ? 1 : 0;
    std::fputs("usage: tokenizer_probe FOLDER TEXTS.json\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 2;
}
