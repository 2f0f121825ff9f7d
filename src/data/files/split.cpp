#include "data/files/split.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

#include "core/error.h"
#include "core/random.h"

namespace burnish {
namespace {

using Bound = SplitPart::Bound;

[[noreturn]] void refuse_split(const DatasetOptions& dataset) {
  refuse("{}: `split: {}` is not understood; write it like train, train[:500], train[10%:20%] or train+test",
         dataset.source, dataset.split);
}

std::optional<Bound> parse_bound(std::string text, const DatasetOptions& dataset) {
  std::erase(text, '_');
  if (text.empty()) return std::nullopt;
  Bound bound{.is_percent = text.ends_with('%')};
  if (bound.is_percent) text.pop_back();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bound.value);
  if (error != std::errc{} || end != text.data() + text.size()) refuse_split(dataset);
  if (bound.is_percent && (bound.value < -100 || bound.value > 100)) refuse_split(dataset);
  return bound;
}

SplitPart parse_part(const std::string& text, const DatasetOptions& dataset) {
  const size_t open = text.find('[');
  SplitPart part{.text = text, .name = text.substr(0, open)};
  if (open == std::string::npos) return part;
  const size_t colon = text.find(':', open);
  if (colon == std::string::npos || !text.ends_with(']')) refuse_split(dataset);
  part.first = parse_bound(text.substr(open + 1, colon - open - 1), dataset);
  part.end = parse_bound(text.substr(colon + 1, text.size() - colon - 2), dataset);
  return part;
}

bool needs_total(const std::optional<Bound>& bound) { return bound && (bound->is_percent || bound->value < 0); }

int64_t row_at(Bound bound, int64_t total) {
  // Ties go to even, as in Python.
  const int64_t row = bound.is_percent ? std::llrint(static_cast<double>(bound.value * total) / 100) : bound.value;
  return std::clamp<int64_t>(bound.value < 0 ? total + row : row, 0, total);
}

}  // namespace

std::vector<SplitPart> parse_split(const DatasetOptions& dataset) {
  std::string text = dataset.split;
  std::erase(text, ' ');
  if (text.empty()) return {SplitPart{}};
  std::vector<SplitPart> parts;
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find('+', begin), text.size());
    if (end == begin) refuse_split(dataset);
    parts.push_back(parse_part(text.substr(begin, end - begin), dataset));
  }
  return parts;
}

RowSelection::RowSelection(const SplitPart& part, const DatasetOptions& dataset,
                           const std::function<int64_t()>& count_rows) {
  const bool counts = needs_total(part.first) || needs_total(part.end) || dataset.shards > 1;
  const int64_t total = counts ? count_rows() : INT64_MAX;
  first_ = part.first ? row_at(*part.first, total) : 0;
  end_ = part.end ? row_at(*part.end, total) : total;
  if (dataset.shards == 1 || first_ >= end_) return;
  const std::vector<int64_t> order = random_permutation(random_key(0, RandomUse::DataSplit), end_ - first_);
  in_shard_.resize(order.size());
  for (size_t i = dataset.shards_idx; i < order.size(); i += dataset.shards) in_shard_[order[i]] = true;
}

}  // namespace burnish
