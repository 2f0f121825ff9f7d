#include "engine/unlearned_tokens.h"

#include <algorithm>
#include <iterator>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "families/unlearned_rows.h"

namespace burnish {
namespace {

/// For each token, the first sample that has it among its inputs, or for the head among its targets; or else -1.
std::vector<int64_t> first_uses(const Dataset& samples, Part part, int64_t vocabulary) {
  std::vector<int64_t> first(vocabulary, -1);
  for (int64_t index = 0; index < samples.size(); ++index) {
    const Sample sample = samples[index];
    for (const int32_t id : part == Part::Head ? sample.labels : sample.input_ids) {
      if (id >= 0 && first[id] < 0) first[id] = index;
    }
  }
  return first;
}

/// The used tokens whose rows in that matrix stay as they are.
std::vector<int32_t> frozen_tokens(const std::vector<int64_t>& uses, const ModelSpec& spec, Part part) {
  if (spec.decoder.tied_head) part = Part::Embedding;
  if (spec.trained.contains({{.part = part}, Role::Weight})) return {};
  const auto rows = spec.trained_tokens.find(part);
  const std::set<int32_t> trained =
      rows == spec.trained_tokens.end() ? std::set<int32_t>() : std::set(rows->second.begin(), rows->second.end());
  std::vector<int32_t> frozen;
  for (int32_t id = 0; id < std::ssize(uses); ++id) {
    if (uses[id] >= 0 && !trained.contains(id)) frozen.push_back(id);
  }
  return frozen;
}

std::vector<int32_t> unlearned_among(std::vector<int32_t> tokens, const StoredTensor& matrix,
                                     const TokenizerFiles& files, bool seeks_twins) {
  std::set<int32_t> unlearned;
  std::ranges::set_intersection(tokens, files.new_tokens(), std::inserter(unlearned, unlearned.end()));
  for (const int32_t id : zero_rows(matrix, tokens)) unlearned.insert(id);
  std::erase_if(tokens, [&](int32_t id) { return !seeks_twins || !files.is_added(id); });
  for (const int32_t id : rows_with_twins(matrix, tokens)) unlearned.insert(id);
  return {unlearned.begin(), unlearned.end()};
}

}  // namespace

bool train_unlearned_tokens(const Dataset& samples, RunModel& model, bool seeks_twins, const Notify& notify) {
  constexpr size_t kMostNames = 5;
  const Tokenizer& tokenizer = model.tokenizer().tokenizer();
  std::set<int32_t> added;
  for (const Part part : {Part::Embedding, Part::Head}) {
    const StoredTensor* matrix = model.weights().vocabulary_matrix(part);
    if (matrix == nullptr) continue;
    const ModelSpec spec = model.spec(DType::F32);
    const std::vector<int64_t> uses = first_uses(samples, part, spec.decoder.vocabulary);
    const std::vector<int32_t> ids =
        unlearned_among(frozen_tokens(uses, spec, part), *matrix, model.tokenizer(), seeks_twins);
    if (!model.train_rows(part, ids)) {
      refuse(
          "{}: the base model never learned the token `{}` (id {}), and this run does not train its {}; train that "
          "matrix too, or use a format without the token, or a model that has it, such as the instruct version",
          samples.origin(uses[ids.front()]).text(), tokenizer.token(ids.front()), ids.front(),
          part == Part::Head ? "head" : "embedding");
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

}  // namespace burnish
