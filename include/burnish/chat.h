#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/generation.h"
#include "burnish/observer.h"

namespace burnish {

struct ChatOptions {
  enum class Models : uint8_t { Tuned, Base, Both };

  Models models = Models::Tuned;
  std::string system{};
  bool raw = false;     ///< Continue each text as it is, without a template or a history.
  int64_t context = 0;  ///< The most tokens in a conversation. 0 for 4,096 or `sequence_len`, within the model's limit.
  AnswerOptions answer{};
  std::filesystem::path tools{};                ///< A JSON list of function schemas, as OpenAI's.
  std::vector<std::filesystem::path> images{};  ///< JPEG, PNG or WebP files that go with the first question.
};

/// A conversation with the model that a config trains. docs/inference.md says which model that is, and how it is asked.
class Chat {
 public:
  /// Loads the weights. The observer must outlive this.
  Chat(const ConfigSource& source, const ChatOptions& options, Observer& observer);
  ~Chat();

  struct Piece {
    size_t model = 0;       ///< With two, the base is 0.
    std::string_view text;  ///< May be empty.
    bool is_last = false;
  };
  /// Hears from each model in turn, once for each token. It returns false to cut the answers short.
  using Listener = std::function<bool(const Piece&)>;

  /// Reads a JPEG, PNG or WebP file, which goes with the next question, before its text. If no image came with the
  /// options, the first loads the model again, with its vision tower. After an InputError, the chat is as it was.
  void show(const std::filesystem::path& image);

  /// One answer from each model, which remembers only its own. After an InputError, the conversation is as it was.
  std::vector<Answer> ask(const std::string& question, const Listener& listener = {});

  /// The same, after one result for each of the last answer's tool calls.
  std::vector<Answer> give_results(std::span<const std::string> results, const Listener& listener = {});

  /// Forgets all questions, images and answers.
  void restart();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace burnish
