#include "io/bytes.h"

#include <cerrno>
#include <cstdlib>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "platform/cut_files.h"
#include "platform/descriptor.h"
#include "platform/system.h"

namespace burnish {
namespace {

constexpr size_t kMostHeldBytes = size_t{8} << 20;

/// /tmp is often memory, and /var/tmp a disk.
std::string scratch_folder() {
  return environment_variable("TMPDIR").value_or(::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp");
}

class PlainFile final : public OutputFile {
 public:
  PlainFile(Descriptor file, const std::filesystem::path& path) : file_(std::move(file)), path_(path) {
    if (!file_) fail_to_change(path_, "created", errno);
  }

  void write(std::string_view bytes) override {
    if (!file_.write_all(bytes)) fail_to_change(path_, "written", errno);
  }
  void sync() override {}

 private:
  Descriptor file_;
  const std::filesystem::path& path_;
};

class Spool final : public OutputFile {
 public:
  void write(std::string_view bytes) override {
    held_ += bytes;
    if (held_.size() > kMostHeldBytes) flush();
  }
  void sync() override {}

  Bytes finish() {
    if (!file_) return Bytes(std::move(held_));
    flush();
    return Bytes(MappedFile(*file_, path_));
  }

 private:
  void flush() {
    if (!file_) {
      path_ = scratch_folder() + "/burnish-XXXXXX";
      file_.emplace(::mkostemp(path_.data(), O_CLOEXEC));
      if (!*file_) fail_to_change(path_, "created", errno);
      ::unlink(path_.c_str());  // Its space then comes back however the process ends.
    }
    if (!file_->write_all(held_)) fail_to_change(path_, "written", errno);
    held_.clear();
  }

  std::string held_;
  std::string path_;
  std::optional<Descriptor> file_;
};

}  // namespace

Bytes::Bytes(std::string content) : held_(std::make_shared<std::string>(std::move(content))), view_(*held_) {}

Bytes::Bytes(MappedFile file) : mapped_(std::make_shared<MappedFile>(std::move(file))), view_(mapped_->text()) {}

Bytes Bytes::of_file(const std::filesystem::path& path) {
  std::error_code error;
  const bool is_small = std::filesystem::file_size(path, error) <= kMostHeldBytes;
  if (!is_small && !std::filesystem::is_fifo(path, error)) return Bytes(MappedFile(path));
  return gather([&](OutputFile& out) { read_in_pieces(path, [&](std::string_view piece) { out.write(piece); }); });
}

void save_privately(const std::filesystem::path& path, const WriteContent& content) {
  std::string draft = path.parent_path() / ".saving-00XXXXXX";
  PlainFile file(Descriptor(::mkostemp(draft.data(), O_CLOEXEC)), path);
  try {
    content(file);
    refuse_cut_files();
    real_file_system().rename(draft, path);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

Bytes Bytes::gather(const WriteContent& content) {
  Spool spool;
  content(spool);
  return spool.finish();
}

Bytes Bytes::part(size_t first, size_t count) const {
  Bytes part = *this;
  part.view_ = view_.substr(first, count);
  return part;
}

void Bytes::scan(const std::function<void(std::string_view)>& receive) const {
  for (size_t first = 0; first < view_.size(); first += kMostHeldBytes) {
    const Bytes piece = part(first, kMostHeldBytes);
    receive(piece.view());
    piece.drop_pages();
  }
}

void Bytes::drop_pages() const {
  if (mapped_) drop_mapped_pages(std::as_bytes(std::span(view_)));
}

}  // namespace burnish
