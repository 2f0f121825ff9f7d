// manifest.json, which manifest.cpp describes.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/error.h"
#include "io/json.h"
#include "platform/saving.h"

namespace burnish {

inline constexpr std::string_view kManifestFile = "manifest.json";

inline constexpr int64_t kFormatVersion = 2;

struct Manifest {
  int64_t version = kFormatVersion;
  Json content;
  std::vector<FileDigest> files;
};

/// `fields`, between the format's version and the files' sizes and hashes.
std::string manifest_text(std::span<const FileDigest> files, const Json::Object& fields);

/// Adds that as the last file of a set.
void add_manifest(FileSet& files, const Json::Object& fields);

/// A sound manifest that only a later release can read.
class LaterFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Throws an InputError if the manifest itself is damaged or of a later version.
Manifest read_manifest(const std::filesystem::path& path);

/// Whether the folder has a manifest of Burnish's, sound or not. Other programs use that name too.
bool has_manifest(const std::filesystem::path& folder);

/// Nothing unless the folder has a sound one.
std::optional<Manifest> sound_manifest(const std::filesystem::path& folder);

/// Throws an InputError unless the file has that size and hash.
void check_digest(const std::filesystem::path& path, const FileDigest& expected);
bool matches_digest(const std::filesystem::path& path, const FileDigest& expected);

}  // namespace burnish
