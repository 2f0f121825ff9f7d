#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "platform/files.h"

namespace burnish {

/// A file for a repository's top folder. One from the disk stays as it was opened, whatever becomes of its name.
class UploadFile {
 public:
  UploadFile(std::string_view name, std::string text) : name_(name), text_(std::move(text)) {}
  explicit UploadFile(const std::filesystem::path& path) : name_(path.filename()), mapped_(path) {}

  const std::string& name() const { return name_; }
  std::string_view content() const { return mapped_ ? mapped_->text() : text_; }
  int64_t size() const { return std::ssize(content()); }

  /// Gives back the memory of some of `content` that has been read.
  void release(std::string_view piece) const {
    if (mapped_) drop_mapped_pages(std::as_bytes(std::span(piece)));
  }

  void read(const std::function<void(std::string_view)>& receive) const {
    constexpr size_t kPieceBytes = size_t{8} << 20;
    for (size_t first = 0; first < content().size(); first += kPieceBytes) {
      receive(content().substr(first, kPieceBytes));
      release(content().substr(first, kPieceBytes));
    }
  }

 private:
  std::string name_;
  std::string text_;
  std::optional<MappedFile> mapped_;
};

}  // namespace burnish
