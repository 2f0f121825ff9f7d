#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/bytes.h"

namespace burnish {

inline bool is_zip(std::string_view bytes) { return bytes.starts_with("PK\3\4"); }

/// The members of a ZIP file. They are only ever read into memory or a scratch file, so their names lead nowhere.
class ZipArchive {
 public:
  /// Refuses a file that is damaged. `name` starts each message.
  ZipArchive(Bytes bytes, std::string name);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  /// Sorted, and without folders.
  std::vector<std::string> members() const;
  bool has(const std::string& member) const { return places_.contains(member); }

  /// Returns its size. Refuses a member that is missing, damaged or encrypted.
  size_t extract(const std::string& member, OutputFile& out);

 private:
  struct Stream;

  [[noreturn]] void refuse_damaged() const;

  Bytes bytes_;
  std::string name_;
  uint64_t position_ = 0;
  std::unique_ptr<void, int (*)(void*)> file_;
  std::map<std::string, std::pair<uint64_t, uint64_t>> places_;
};

}  // namespace burnish
