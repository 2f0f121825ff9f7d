#pragma once

#include <optional>
#include <string>
#include <vector>

#include "burnish/chat.h"
#include "data/conversation.h"
#include "data/image_tokens.h"
#include "generate/continuation.h"
#include "generate/tool_calls.h"
#include "results/prompting/prompting.h"
#include "session/run_model.h"

namespace burnish {

struct ContextChoice {
  int64_t context = 0;       ///< As in ChatOptions.
  bool is_for_rows = false;  ///< Rows of data, to be scored. Then a context of 0 stands for the model's limit.
};

/// A model that is opened for generation. Its weights come with `load`.
struct ChatModel {
  ChatModel(const RunConfig& given, bool is_result, const ContextChoice& choice, Observer& observer);

  /// Whether turning the adapters off gives the base model.
  bool holds_base() const;
  /// For a base that is to be compared with a result: it gets the thinking mode that the config's data is trained in.
  void think_as_in_training(Observer& observer);
  /// The next `load` brings the vision tower, or leaves it out. The first changes nothing if it refuses.
  void see_images();
  void forget_images(std::optional<Diagnostic> cause = {});
  /// Refuses with that cause.
  void check_sees_images() const;
  /// Unless the demand states its largest image, a model that sees gets room for any that fits in its context.
  void load(int generators, GenerationDemand demand, Observer& observer);

  AnswerRules rules(const AnswerOptions& options);

  /// Reads the `messages`, `tools` and `chat_template_kwargs` of a request, in any spelling that training data may
  /// have.
  Conversation read_chat(const JsonField& request);
  /// The prompt for the next answer. Refuses a chat whose tools or questions the template would leave out.
  std::string render(const Conversation& chat) const;
  /// Refuses a broken image. Threads may call it at once.
  ImagePrompt encode(std::string text, std::vector<ImageContent> images);
  /// The answer's calls of the chat's tools, or else its whole reply.
  CallingReply reply_of(const Continuation& answer, const Json& tools);

  Compute compute;
  RunModel model;
  Prompting prompting;
  std::vector<int32_t> stop_tokens;
  int64_t context;
  std::optional<ImageProcessor> processor;  ///< If it sees images.
  std::optional<Diagnostic> blindness;      ///< Or else why not.
  std::optional<Session> session;
};

/// The models that a command asks: a config's result, its base, or both.
class AskedModels {
 public:
  AskedModels(const ConfigSource& source, ChatOptions::Models models, const ContextChoice& choice, Observer& observer);

  /// As ChatModel's, for both. The base may become separate.
  void see_images();
  void forget_images();

  ChatModel& asked() { return *asked_; }
  /// Null unless both are asked, and the base is not just the other with its adapters off.
  ChatModel* separate_base() { return base_ ? &*base_ : nullptr; }
  const std::string& base_name() const { return base_config_.base_model; }
  bool has_result() const { return has_result_; }

 private:
  void open_base_if_separate();

  ContextChoice choice_;
  Observer& observer_;
  bool compares_;
  RunConfig base_config_;
  std::optional<ChatModel> asked_;
  std::optional<ChatModel> base_;
  bool has_result_ = false;
};

}  // namespace burnish
