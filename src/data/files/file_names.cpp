#include "data/files/file_names.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "data/files/file_kind.h"
#include "data/files/letter_case.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::pair<std::string_view, std::string_view> kSplitWords[] = {
    {"train", "train"},      {"training", "train"}, {"validation", "validation"},
    {"valid", "validation"}, {"dev", "validation"}, {"val", "validation"},
    {"test", "test"},        {"testing", "test"},   {"eval", "test"},
    {"evaluation", "test"}};

/// Whether one word runs on across two characters: both are letters, or both digits.
bool are_joined(unsigned char left, unsigned char right) {
  const auto is_letter = [](unsigned char byte) { return byte >= 0x80 || std::isalpha(byte) != 0; };
  return (is_letter(left) && is_letter(right)) || (std::isdigit(left) != 0 && std::isdigit(right) != 0);
}

/// Whether `words` are the name of the file's folder, or stand whole in its own name.
bool says(const fs::path& file, const std::string& words) {
  if (lower_case(file.parent_path().filename().native()) == words) return true;
  const std::string name = " " + lower_case(fs::path(without_compression(file)).stem().native()) + " ";
  for (size_t at = name.find(words, 1); at != std::string::npos; at = name.find(words, at + 1)) {
    if (!are_joined(name[at - 1], words.front()) && !are_joined(words.back(), name[at + words.size()])) return true;
  }
  return false;
}

std::string suggested_split(const fs::path& file) {
  const std::string split = split_by_words(file.filename().native());
  return split.empty() ? split_for_word(lower_case(file.parent_path().filename().native())) : split;
}

}  // namespace

std::string listed(const FileNames& names) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) text += (i > 0 ? ", " : "") + names[i];
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

std::string split_for_word(std::string_view word) {
  for (const auto& [start, split] : kSplitWords) {
    if (!word.starts_with(start)) continue;
    const std::string_view rest = word.substr(start.size());
    if (rest.empty() || rest == "s" || rest == "set" || rest == "data") return std::string(split);
  }
  return "";
}

std::string split_by_words(std::string_view name) {
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of("/-._ 0123456789", begin), name.size());
    if (std::string split = split_for_word(lower_case(name.substr(begin, end - begin))); !split.empty()) return split;
  }
  return "";
}

FileNames files_named_after(FileNames files, const std::string& split) {
  const std::string words = lower_case(split);
  const std::string usual = split_for_word(words);
  if (!usual.empty()) std::erase_if(files, [&](const std::string& file) { return suggested_split(file) != usual; });
  if (usual == words) return files;
  FileNames exact = files;
  std::erase_if(exact, [&](const std::string& file) { return !says(file, words); });
  return exact.empty() && !usual.empty() ? files : exact;
}

FileNames files_of_another_use(FileNames files, bool is_for_training) {
  const size_t fitting = std::erase_if(files, [&](const std::string& file) {
    const std::string split = suggested_split(file);
    return split.empty() || (split == "train") == is_for_training;
  });
  return fitting > 0 ? files : FileNames{};
}

}  // namespace burnish
