// What one part of a data set became, in a form that is used where it lies:
//
//   tokens     each kept sample's ids, and then its labels unless they are the same; between samples, the
//              contents or the paths of images, padded to whole tokens; all padded to 8 bytes
//   records    a SampleRecord for each sample, kept or not
//   places     a PlacedImage for each image of each kept sample
//   images     an ImageRecord for each different content or path
//   notes      JSON
//   ending     the sizes of those five, and a hash of the key and of all before it
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/sample.h"
#include "io/bytes.h"
#include "io/json.h"
#include "platform/hash.h"

namespace burnish {

/// Of its ids, labels, sides and images. At 128 bits, samples with equal hashes can be taken as equal without reading
/// them.
using SampleHash = std::array<uint64_t, 2>;

struct SampleRecord {
  int64_t first = 0;  ///< The position of its ids among the tokens.
  int64_t line = 0;
  SampleHash hash{};
  int64_t rejected_length = 0;
  int32_t file = 0;
  Fate fate = Fate::Kept;
  int32_t length = 0;
  int32_t labels_after = 0;  ///< How far its labels lie behind its ids: its length, or 0.
  int32_t trained_tokens = 0;
  int32_t last_target = kMaskedLabel;
  int32_t first_image = 0;  ///< Among the places.
  int32_t images = 0;

  bool is_kept() const { return fate == Fate::Kept || fate == Fate::Truncated; }
  /// What `sequence_len` bounds: the length, or that of the longer side of a pair.
  int64_t sequence_length() const { return std::max(rejected_length, length - rejected_length); }
};

/// A row's image that has been read and found sound.
struct OpenedImage {
  PlacedImage placed;
  std::string stored;  ///< The path of its file as the row gives it, or else its content.
  bool is_file = false;
};

struct ImageRecord {
  ImageKey key{};
  int64_t first = 0;  ///< Where OpenedImage::stored lies among the tokens, and its size, in bytes.
  int64_t size = 0;
  int32_t file = 0;  ///< The data file of the first row that has it.
  int32_t is_file = 0;
  int64_t line = 0;
};

class SampleWriter {
 public:
  /// Only a reader with the same `key` accepts the result.
  SampleWriter(OutputFile& out, std::string_view key);

  /// Of a sample that is dropped, only the length and the number of images are written.
  void add(Sample sample, Fate fate, int32_t file, int64_t line);

  /// Returns its PlacedImage::entry. What is stored already is not stored again.
  int64_t add_image(const OpenedImage& image, int32_t file, int64_t line);

  void finish(const Json& notes);

 private:
  void write(std::string_view bytes);
  void flush();

  OutputFile& out_;
  Hasher hasher_;
  std::string pending_;
  int64_t tokens_ = 0;
  std::deque<SampleRecord> records_;
  std::deque<PlacedImage> places_;
  std::deque<ImageRecord> images_;
  std::map<ImageKey, int64_t> entries_;
};

class SampleFile {
 public:
  /// Reads all of `bytes` once. Null if they are damaged or were written for another key. `names` are those of the data
  /// files, which may have moved since.
  static std::shared_ptr<const SampleFile> open(const Bytes& bytes, std::string_view key,
                                                std::vector<std::string> names);

  std::span<const SampleRecord> records() const { return records_; }
  Sample sample(const SampleRecord& kept) const;
  RowOrigin origin(const SampleRecord& record) const { return {.file = names_[record.file], .line = record.line}; }
  const Json& notes() const { return notes_; }

  std::span<const ImageRecord> images() const { return images_; }
  std::string_view stored(const ImageRecord& image) const { return bytes_.view().substr(image.first, image.size); }
  RowOrigin origin(const ImageRecord& image) const { return {.file = names_[image.file], .line = image.line}; }
  /// A copy whose samples take their pixels from this source.
  std::shared_ptr<const SampleFile> with_source(std::shared_ptr<const ImageSource> source) const;

 private:
  Bytes bytes_{std::string()};
  std::vector<std::string> names_;
  std::span<const int32_t> tokens_;
  std::span<const SampleRecord> records_;
  std::span<const PlacedImage> places_;
  std::span<const ImageRecord> images_;
  std::shared_ptr<const ImageSource> source_;
  Json notes_;
};

}  // namespace burnish
