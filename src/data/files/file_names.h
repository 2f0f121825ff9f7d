// Lists of files, and what the words in their paths say about their splits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace burnish {

using FileNames = std::vector<std::string>;

/// "a, b, c and 4 more".
std::string listed(const FileNames& names);

/// The split that one word stands for, such as "validation" for "dev"; else empty.
std::string split_for_word(std::string_view word);

/// The split that the first telling word of a name stands for, as in "chats_train-2" or "testset"; else empty.
std::string split_by_words(std::string_view name);

/// The files whose name or folder stands for the split, in whole words. For "dev" they are those of `validation`, and
/// of these only the ones that say "dev", if any does.
FileNames files_named_after(FileNames files, const std::string& split);

/// If only some of the files are named as evaluation data, or only some as training data, those that go against
/// their use.
FileNames files_of_another_use(FileNames files, bool is_for_training);

}  // namespace burnish
