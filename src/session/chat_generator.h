#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "burnish/chat.h"
#include "generate/continuation.h"
#include "results/prompting/prompting.h"
#include "session/run_model.h"

namespace burnish {

/// A model that is opened for generation. Its weights come with `load`.
struct ChatModel {
  ChatModel(const RunConfig& given, bool is_result, const ChatOptions& options, Observer& observer);

  /// Whether turning the adapters off gives the base model.
  bool holds_base() const;
  void load(int generators, Observer& observer);

  Compute compute;
  RunModel model;
  Prompting prompting;
  std::vector<int32_t> stop_tokens;
  int64_t context;
  std::optional<Session> session;
};

/// One model's side of a conversation. The model must be loaded, and outlive this, as must the options.
class ChatGenerator {
 public:
  ChatGenerator(ChatModel& model, bool adapters_off, const ChatOptions& options);

  /// Leaves out the oldest turns, with a notice, if the context is too full.
  Continuation start_answer(const std::string& question, uint64_t number, const Notify& notify);

  void remember(const std::string& question, const std::string& reply);
  void forget() { history_.clear(); }

 private:
  std::vector<int32_t> encode(const std::string& question, size_t first_message) const;

  ChatModel& model_;
  const ChatOptions& options_;
  Generator generator_;
  Json::Array history_;
  size_t left_out_ = 0;  ///< Of the history's messages, by the answer that was started last.
};

}  // namespace burnish
