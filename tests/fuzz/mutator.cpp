#include "fuzz/mutator.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

#include "core/error.h"
#include "platform/files.h"
#include "support/dice.h"

namespace burnish {
namespace {

bool is_word_byte(unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; }

void edit(std::string& text, const std::string& other, const std::string& word, Dice& dice) {
  const size_t at = dice.below(text.size() + 1);
  const size_t size = 1 + dice.below(12);
  switch (dice.below(6)) {
    case 0:
      text.replace(at, 1, 1, static_cast<char>(dice.below(256)));
      break;
    case 1:
      text.erase(at, size);
      break;
    case 2:
      text.insert(at, other, dice.below(other.size() + 1), size);
      break;
    case 3:
      text.insert(at, word);
      break;
    default:  // In place of a name or a number, a word often leaves the syntax whole.
      const auto end = std::find_if_not(text.begin() + static_cast<ptrdiff_t>(at), text.end(), is_word_byte);
      text.replace(std::find_if_not(std::reverse_iterator(end), text.rend(), is_word_byte).base(), end, word);
  }
}

}  // namespace

std::vector<std::string> read_seeds(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) files.insert(entry.path());
  std::vector<std::string> seeds(files.size());
  std::ranges::transform(files, seeds.begin(), read_file);
  return seeds;
}

std::vector<std::string> read_dictionary(const std::filesystem::path& file) {
  std::vector<std::string> words;
  std::istringstream lines(read_file(file));
  for (std::string line; std::getline(lines, line);) {
    if (line.size() < 3 || !line.starts_with('"') || !line.ends_with('"'))
      fail("{}: `{}` is no word", file.string(), line);
    std::string& word = words.emplace_back();
    for (size_t at = 1; at + 1 < line.size(); ++at) {
      const bool is_escaped = line[at] == '\\';
      if (is_escaped) ++at;
      if (is_escaped && line[at] == 'x') {
        word += static_cast<char>(std::stoi(line.substr(at + 1, 2), nullptr, 16));
        at += 2;
      } else {
        word += line[at];
      }
    }
  }
  return words;
}

std::string mutate(const std::vector<std::string>& seeds, const std::vector<std::string>& words, uint64_t key) {
  Dice dice(key);
  std::string text = dice.pick(seeds);
  do {
    const std::string& other = dice.pick(seeds);
    edit(text, other, dice.pick(words), dice);
  } while (dice.one_in(3));
  return text;
}

}  // namespace burnish
