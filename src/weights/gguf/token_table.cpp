#include "weights/gguf/token_table.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "families/fields.h"
#include "weights/gguf/word_splitting.h"

namespace burnish::gguf {
namespace {

/// Control and added tokens are found whole in a text, and control tokens are not shown.
enum class Kind : int32_t { Normal = 1, Unknown = 2, Control = 3, Added = 4, Unused = 5, Byte = 6 };

/// llama.cpp reads a token as a C string, so one with a NUL would be cut short and could equal another.
bool is_usable(std::string_view token) { return !token.empty() && token.find('\0') == std::string_view::npos; }

/// The Tokenizer has checked that each merge is "a b" or ["a", "b"].
std::vector<std::string> merges_of(const JsonField& model, std::string_view separator) {
  std::vector<std::string> merges;
  for (const Json& merge : *model["merges"].json().get_if<Json::Array>()) {
    if (const auto* halves = merge.get_if<Json::Array>()) {
      merges.push_back(fmt::format("{}{}{}", *halves->front().get_if<std::string>(), separator,
                                   *halves->back().get_if<std::string>()));
    } else {
      std::string& text = merges.emplace_back(*merge.get_if<std::string>());
      text.replace(text.find(' '), 1, separator);
    }
  }
  return merges;
}

/// SentencePiece first makes the token with the highest score, so scores fall with the ranks of the merges.
std::vector<float> scores_of(const JsonField& model, const Tokenizer& tokenizer, int64_t rows) {
  const std::vector<std::string> results = merges_of(model, "");
  std::vector<float> scores(rows, -static_cast<float>(results.size()));
  for (int64_t rank = std::ssize(results) - 1; rank >= 0; --rank) {
    if (const auto id = tokenizer.id_of(results[rank]); id && *id < rows) scores[*id] = -static_cast<float>(rank);
  }
  return scores;
}

std::vector<int32_t> kinds_of(const JsonField& document, const Tokenizer& tokenizer, int64_t rows, bool is_byte_level,
                              std::span<const std::string_view> shown) {
  std::set<std::string_view> added;
  for (const JsonField& token : one_or_many(document["added_tokens"])) added.insert(token["content"].string());
  const auto first_new = std::ssize(*document["model"]["vocab"].json().get_if<Json::Object>());
  const std::string unknown = document["model"]["unk_token"].string_or("");
  const auto kind_of = [&](int32_t id) {
    const std::string_view token = tokenizer.token(id);
    if (!is_usable(token)) return Kind::Unused;
    if (!is_byte_level && token == unknown) return Kind::Unknown;
    if (tokenizer.is_special(id)) return std::ranges::count(shown, token) > 0 ? Kind::Added : Kind::Control;
    if (!is_byte_level && token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) return Kind::Byte;
    // Gemma lists its runs of spaces as added, but merges are what makes them, and they must be shown as spaces.
    if (!is_byte_level && token.starts_with("▁")) return Kind::Normal;
    return id >= first_new || added.contains(token) ? Kind::Added : Kind::Normal;
  };
  std::vector<int32_t> kinds(rows);
  for (int32_t id = 0; id < rows; ++id) kinds[id] = static_cast<int32_t>(kind_of(id));
  return kinds;
}

/// Rows that have no token get a name, since llama.cpp needs all to differ.
std::vector<std::string> texts_of(const Tokenizer& tokenizer, int64_t rows) {
  std::vector<std::string> texts(rows);
  for (int32_t id = 0; id < rows; ++id)
    texts[id] = is_usable(tokenizer.token(id)) ? std::string(tokenizer.token(id)) : fmt::format("[unused row {}]", id);
  return texts;
}

/// With `is_implied`, llama.cpp adds a BOS in any case, and Ollama's own template writes one.
void describe_start(const TokenizerFiles& files, const JsonField& document, int32_t fallback, bool is_implied,
                    File& file) {
  const std::vector<int32_t>& before = files.tokenizer().frame().before;
  if (before.size() > 1) document["post_processor"].reject("starts a text with several tokens, but llama.cpp adds one");
  file.set_count("tokenizer.ggml.bos_token_id",
                 before.empty() ? files.special_id("bos_token").value_or(fallback) : before.front());
  file.set_flag("tokenizer.ggml.add_bos_token", !before.empty() && !is_implied);
  file.set_flag("tokenizer.ggml.add_eos_token", false);
}

/// llama.cpp stops at three keys' tokens, and Ollama at a list's. The first is also the templates' `eos_token`.
void describe_ends(const Tokenizer& tokenizer, int32_t eos, std::span<const int32_t> stop_tokens, const Notify& notify,
                   File& file) {
  constexpr std::string_view kKeys[] = {"eos", "eot", "eom"};
  std::vector<int32_t> ends = {eos};
  std::ranges::copy_if(stop_tokens, std::back_inserter(ends), [eos](int32_t id) { return id != eos; });
  for (size_t i = 0; i < ends.size(); ++i) {
    if (i < std::size(kKeys)) {
      file.set_count(fmt::format("tokenizer.ggml.{}_token_id", kKeys[i]), ends[i]);
    } else {
      notify(fmt::format("GGUF has room for three stop tokens, so llama.cpp may not stop at {}",
                         tokenizer.token(ends[i])));
    }
  }
  file.set_list("tokenizer.ggml.eos_token_ids", ends);
}

/// In Phi-3's tokenizer, each added token but three swallows the spaces after it.
bool strips_as_phi3(const JsonField& document, const Tokenizer& tokenizer) {
  const std::set<std::string_view> exempt = {"<unk>", "<s>", "<|endoftext|>"};
  const auto follows_rule = [&](const JsonField& token) {
    return is_on(token["rstrip"]) != exempt.contains(token["content"].string()) && !is_on(token["lstrip"]) &&
           !is_on(token["single_word"]);
  };
  return tokenizer.id_of("</s>") &&
         std::ranges::all_of(exempt, [&](std::string_view token) { return tokenizer.id_of(token).has_value(); }) &&
         std::ranges::all_of(one_or_many(document["added_tokens"]), follows_rule);
}

/// The file cannot say that a token swallows the spaces beside it, but llama.cpp knows Phi-3's rule by the model's
/// name.
void describe_stripping(const JsonField& document, const Tokenizer& tokenizer, const Notify& notify, File& file) {
  if (strips_as_phi3(document, tokenizer)) return file.set_text("general.name", "Fine-tuned Phi-3");
  for (const JsonField& token : one_or_many(document["added_tokens"])) {
    if (!is_on(token["lstrip"]) && !is_on(token["rstrip"]) && !is_on(token["single_word"])) continue;
    return notify(
        fmt::format("llama.cpp ignores the rules for what stands beside {}, so a prompt's tokens can differ there",
                    token["content"].string()));
  }
}

}  // namespace

void describe_tokenizer(const GgufArchitecture& architecture, const TokenizerFiles& files, int64_t rows,
                        std::span<const int32_t> stop_tokens, const Notify& notify, File& file) {
  const std::string path = files.folder() / "tokenizer.json";
  const Json json = read_json(path);
  const JsonField document(json, path);
  const Tokenizer& tokenizer = files.tokenizer();
  const WordSplitting splitting = recognise_splitting(document, notify);
  if (stop_tokens.empty()) refuse("{}: has no token that ends an answer; set `special_tokens.eos_token`", path);
  if (tokenizer.size() > rows) {
    notify(fmt::format("the model has no rows for the tokens from {} on, so they are left out",
                       tokenizer.token(narrow<int32_t>(rows))));
  }
  describe_stripping(document, tokenizer, notify, file);

  const bool is_familys_own = !architecture.tokenizer.empty() && !splitting.is_byte_level && !splitting.adds_space;
  file.set_text("tokenizer.ggml.model",
                is_familys_own ? architecture.tokenizer : (splitting.is_byte_level ? "gpt2" : "llama"));
  file.set_text("tokenizer.ggml.pre", splitting.name);
  file.set_flag("tokenizer.ggml.add_space_prefix", splitting.adds_space);
  file.set_list("tokenizer.ggml.tokens", texts_of(tokenizer, rows));
  file.set_list("tokenizer.ggml.token_type",
                kinds_of(document, tokenizer, rows, splitting.is_byte_level, architecture.shown_tokens));
  if (splitting.is_byte_level || is_familys_own) {
    file.set_list("tokenizer.ggml.merges", merges_of(document["model"], " "));
  } else {
    file.set_list("tokenizer.ggml.scores", scores_of(document["model"], tokenizer, rows));
  }

  const auto id_of = [&](std::string_view name) {
    const std::optional<int32_t> id = files.special_id(name);
    return id && *id < rows ? id : std::nullopt;
  };
  const int32_t eos = id_of("eos_token").value_or(stop_tokens.front());
  describe_start(files, document, eos, is_familys_own, file);
  describe_ends(tokenizer, eos, stop_tokens, notify, file);
  if (const auto id = id_of("unk_token")) file.set_count("tokenizer.ggml.unknown_token_id", *id);
  if (const auto id = id_of("pad_token")) file.set_count("tokenizer.ggml.padding_token_id", *id);
}

}  // namespace burnish::gguf
