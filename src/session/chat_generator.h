#pragma once

#include <memory>
#include <string>
#include <vector>

#include "session/chat_model.h"

namespace burnish {

struct ChatMessage {
  Json json;                           ///< With text as its content.
  std::vector<ImageContent> images{};  ///< They go before that.
};
using ChatMessages = std::vector<ChatMessage>;

/// One model's side of a conversation. The model must be loaded, and outlive this, as must the options.
class ChatGenerator {
 public:
  ChatGenerator(ChatModel& model, bool adapters_off, const ChatOptions& options, ChatMessages history);

  /// Refuses options that have no place in the model's prompts.
  static void check_options(ChatModel& model, const ChatOptions& options);
  static void check_takes_images(const ChatModel& model, const ChatOptions& options);

  /// `messages` are a question, or the results of the last answer's calls. It leaves out the oldest turns, with a
  /// notice, if the context is too full.
  std::unique_ptr<Continuation> start_answer(const ChatMessages& messages, uint64_t number, const Notify& notify);

  /// Adds both to the conversation, and returns the answer with its calls.
  Answer remember(const ChatMessages& messages, const Continuation& answer);
  void forget() { history_.clear(); }
  const ChatMessages& history() const { return history_; }

  /// Those of the last answer.
  size_t open_calls() const;

 private:
  ImagePrompt encode(const ChatMessages& messages) const;

  ChatModel& model_;
  const ChatOptions& options_;
  Json tools_;
  Generator generator_;
  ChatMessages history_;
  size_t left_out_ = 0;  ///< Of the history's messages, by the answer that was started last.
};

/// The results of an answer's calls, in their order.
ChatMessages tool_messages(std::span<const std::string> results);

}  // namespace burnish
