#include "session/unlearned_tokens.h"

#include <algorithm>
#include <iterator>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "weights/unlearned_rows.h"

namespace burnish {
namespace {

/// For each token, the first sample that has it among its inputs, or for the head among its targets; or else -1.
/// An image's placeholders are never looked up, and so do not count.
std::vector<int64_t> first_uses(const Dataset& samples, Path path, int64_t vocabulary) {
  std::vector<int64_t> first(vocabulary, -1);
  for (int64_t index = 0; index < samples.size(); ++index) {
    const auto note = [&](std::span<const int32_t> ids) {
      for (const int32_t id : ids) {
        if (id >= 0 && first[id] < 0) first[id] = index;
      }
    };
    for (const Sample& side : {samples[index].chosen(), samples[index].rejected()}) {
      const std::span<const int32_t> ids = path == paths::kHead ? side.labels : side.input_ids;
      int64_t text_start = 0;
      for (const PlacedImage& image : side.images.all) {
        note(ids.subspan(text_start, image.first - text_start));
        text_start = image.end();
      }
      note(ids.subspan(text_start));
    }
  }
  return first;
}

/// The tokens whose rows in that matrix stay as they are.
std::vector<int32_t> frozen_among(std::vector<int32_t> tokens, const ModelSpec& spec, Path path) {
  if (spec.decoder.tied_head) path = paths::kEmbedding;
  if (spec.trained.contains({{.path = path}, Role::Weight})) return {};
  if (const auto rows = spec.trained_tokens.find(path); rows != spec.trained_tokens.end()) {
    const std::set trained(rows->second.begin(), rows->second.end());
    std::erase_if(tokens, [&](int32_t id) { return trained.contains(id); });
  }
  return tokens;
}

bool seeks_twins(const RunConfig& config) {
  const Setting* rows = config.settings.find("peft_trainable_token_indices");
  return rows == nullptr || !rows->is_off();
}

std::vector<int32_t> unlearned_among(std::vector<int32_t> tokens, const StoredTensor& matrix,
                                     const TokenizerFiles& files, bool with_twins) {
  std::set<int32_t> unlearned;
  std::ranges::set_intersection(tokens, files.new_tokens(), std::inserter(unlearned, unlearned.end()));
  for (const int32_t id : zero_rows(matrix, tokens)) unlearned.insert(id);
  std::erase_if(tokens, [&](int32_t id) { return !with_twins || !files.is_added(id); });
  for (const int32_t id : rows_with_twins(matrix, tokens)) unlearned.insert(id);
  return {unlearned.begin(), unlearned.end()};
}

}  // namespace

bool train_unlearned_tokens(const Dataset& samples, RunModel& model, const RunConfig& config, const Notify& notify) {
  constexpr size_t kMostNames = 5;
  const Tokenizer& tokenizer = model.tokenizer().tokenizer();
  std::set<int32_t> added;
  for (const Path path : {paths::kEmbedding, paths::kHead}) {
    const StoredTensor* matrix = model.weights().vocabulary_matrix(path);
    if (matrix == nullptr) continue;
    const ModelSpec spec = model.spec(DType::F32);
    const std::vector<int64_t> uses = first_uses(samples, path, spec.decoder.vocabulary);
    std::vector<int32_t> used;
    for (int32_t id = 0; id < std::ssize(uses); ++id) {
      if (uses[id] >= 0) used.push_back(id);
    }
    const std::vector<int32_t> ids =
        unlearned_among(frozen_among(used, spec, path), *matrix, model.tokenizer(), seeks_twins(config));
    if (!model.train_rows(path, ids)) {
      refuse(
          "{}: the base model never learned the token `{}` (id {}), and this run does not train its {}; train that "
          "matrix too, or use a format without the token, or a model that has it, such as the instruct version",
          samples.origin(uses[ids.front()]).text(), tokenizer.token(ids.front()), ids.front(),
          path == paths::kHead ? "head" : "embedding");
    }
    added.insert(ids.begin(), ids.end());
  }
  if (added.empty()) return false;
  std::vector<std::string_view> names;
  for (const int32_t id : added) {
    if (names.size() < kMostNames) names.push_back(tokenizer.token(id));
  }
  notify(fmt::format("the base model never learned `{}`{}, so the adapter trains {} too", fmt::join(names, "`, `"),
                     added.size() > names.size() ? fmt::format(" and {} more", added.size() - names.size()) : "",
                     added.size() > 1 ? "their rows" : "its row"));
  return true;
}

void refuse_unlearned_targets(std::vector<int32_t> targets, RunModel& model, const RunConfig& config) {
  const StoredTensor* head = model.weights().vocabulary_matrix(paths::kHead);
  if (head == nullptr || !model.source().has_tokenizer()) return;
  const std::vector<int32_t> frozen = frozen_among(std::move(targets), model.spec(DType::F32), paths::kHead);
  const std::vector<int32_t> ids = unlearned_among(frozen, *head, model.tokenizer(), seeks_twins(config));
  if (ids.empty()) return;
  refuse(
      "the base model never learned the token `{}`, and cannot learn to write it while its row is frozen; use `fit`, "
      "or "
      "make the adapter with `peft_trainable_token_indices` set to {{{}: [{}]}}",
      model.tokenizer().tokenizer().token(ids.front()), model.config().decoder.tied_head ? "embed_tokens" : "lm_head",
      fmt::join(ids, ", "));
}

}  // namespace burnish
