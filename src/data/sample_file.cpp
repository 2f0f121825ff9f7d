#include "data/sample_file.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"

namespace burnish {
namespace {

static_assert(std::has_unique_object_representations_v<SampleRecord>, "Padding would be written unset");
static_assert(std::has_unique_object_representations_v<PlacedImage> &&
              std::has_unique_object_representations_v<ImageRecord>);

constexpr size_t kFlushBytes = size_t{1} << 20;
constexpr size_t kHashDigits = 32;

struct Sizes {
  uint64_t tokens;
  uint64_t records;
  uint64_t places;
  uint64_t images;
  uint64_t note_bytes;
};

template <typename T>
std::string_view text_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
std::string_view text_of(const T& value) {
  return text_of(std::span(&value, 1));
}

/// Takes `count` values off the front of `bytes`, or as many as there are.
template <typename T>
std::span<const T> take(std::string_view& bytes, uint64_t count) {
  const std::span values(reinterpret_cast<const T*>(bytes.data()), std::min<uint64_t>(count, bytes.size() / sizeof(T)));
  bytes.remove_prefix(values.size_bytes());
  return values;
}

}  // namespace

SampleWriter::SampleWriter(OutputFile& out, std::string_view key) : out_(out) { hasher_.add(key); }

void SampleWriter::add(Sample sample, Fate fate, int32_t file, int64_t line) {
  if (sample.labels.size() != sample.input_ids.size()) fail("line {}: a sample needs one label for each id", line);
  SampleRecord& record = records_.emplace_back(SampleRecord{.first = tokens_,
                                                            .line = line,
                                                            .rejected_length = sample.rejected_length,
                                                            .file = file,
                                                            .fate = fate,
                                                            .length = narrow<int32_t>(sample.length()),
                                                            .images = narrow<int32_t>(sample.images.all.size())});
  if (!record.is_kept()) return;
  record.hash = hash_of_pair(text_of(sample.input_ids), text_of(sample.labels));
  record.hash[0] += sample.rejected_length;
  record.first_image = narrow<int32_t>(places_.size());
  for (const PlacedImage& image : sample.images.all) {
    record.hash = hash_of_pair(text_of(record.hash), text_of(image.key));
    places_.push_back(image);
  }
  record.trained_tokens = static_cast<int32_t>(sample.trained_tokens());
  const auto last =
      std::find_if(sample.labels.rbegin(), sample.labels.rend(), [](int32_t id) { return id != kMaskedLabel; });
  if (last != sample.labels.rend()) record.last_target = *last;
  write(text_of(sample.input_ids));
  if (!std::ranges::equal(sample.input_ids, sample.labels)) {
    write(text_of(sample.labels));
    record.labels_after = record.length;
  }
  tokens_ += record.labels_after + record.length;
}

// Each path has a record of its own, since files that are equal now may change apart.
int64_t SampleWriter::add_image(const OpenedImage& image, int32_t file, int64_t line) {
  const ImageKey& key = image.placed.key;
  const std::string place = image.is_file ? fmt::format("{} {}", file, image.stored) : "";
  const auto [entry, is_new] = entries_.try_emplace(hash_of_pair(text_of(key), place), std::ssize(images_));
  if (!is_new) return entry->second;
  constexpr int64_t kTokenBytes = sizeof(int32_t);
  const int64_t size = std::ssize(image.stored);
  images_.push_back({key, tokens_ * kTokenBytes, size, file, image.is_file ? 1 : 0, line});
  write(image.stored);
  write(std::string(round_up(size, kTokenBytes) - size, '\0'));
  tokens_ += ceil_div(size, kTokenBytes);
  return entry->second;
}

void SampleWriter::finish(const Json& notes) {
  if (tokens_ % 2 != 0) {
    write(text_of(int32_t{0}));
    ++tokens_;
  }
  for (const SampleRecord& record : records_) write(text_of(record));
  for (const PlacedImage& place : places_) write(text_of(place));
  for (const ImageRecord& image : images_) write(text_of(image));
  const std::string note_text = notes.dump();
  write(note_text);
  write(text_of(Sizes{.tokens = static_cast<uint64_t>(tokens_),
                      .records = records_.size(),
                      .places = places_.size(),
                      .images = images_.size(),
                      .note_bytes = note_text.size()}));
  flush();
  out_.write(hasher_.digest());
}

void SampleWriter::write(std::string_view bytes) {
  if (pending_.append(bytes).size() >= kFlushBytes) flush();
}

void SampleWriter::flush() {
  hasher_.add(pending_);
  out_.write(pending_);
  pending_.clear();
}

std::shared_ptr<const SampleFile> SampleFile::open(const Bytes& bytes, std::string_view key,
                                                   std::vector<std::string> names) {
  std::string_view rest = bytes.view();
  if (rest.size() < sizeof(Sizes) + kHashDigits) return nullptr;
  rest.remove_suffix(kHashDigits);
  Hasher hasher;
  hasher.add(key);
  bytes.part(0, rest.size()).scan([&](std::string_view piece) { hasher.add(piece); });
  if (!bytes.view().ends_with(hasher.digest())) return nullptr;

  Sizes sizes{};
  rest.remove_suffix(sizeof(sizes));
  std::memcpy(&sizes, rest.data() + rest.size(), sizeof(sizes));
  const auto file = std::make_shared<SampleFile>();
  file->bytes_ = bytes;
  file->names_ = std::move(names);
  file->tokens_ = take<int32_t>(rest, sizes.tokens);
  file->records_ = take<SampleRecord>(rest, sizes.records);
  file->places_ = take<PlacedImage>(rest, sizes.places);
  file->images_ = take<ImageRecord>(rest, sizes.images);
  if (rest.size() != sizes.note_bytes) return nullptr;
  file->notes_ = parse_json(rest, "the tokenised data");
  return file;
}

Sample SampleFile::sample(const SampleRecord& kept) const {
  return {.input_ids = tokens_.subspan(kept.first, kept.length),
          .labels = tokens_.subspan(kept.first + kept.labels_after, kept.length),
          .rejected_length = kept.rejected_length,
          .images = {places_.subspan(kept.first_image, kept.images), source_.get()}};
}

std::shared_ptr<const SampleFile> SampleFile::with_source(std::shared_ptr<const ImageSource> source) const {
  const auto copy = std::make_shared<SampleFile>(*this);
  copy->source_ = std::move(source);
  return copy;
}

}  // namespace burnish
