#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "burnish/generation.h"
#include "execute/executor.h"
#include "generate/page_pool.h"

namespace burnish {

/// Continues many texts at once, in the order in which they were added. Each step is one pass, which gives every
/// running text its next token, and takes in as much of the waiting prompts as there is room for. If the pages run out,
/// the youngest text waits again, and later recomputes what is no longer cached.
///
/// A pass takes an image whole, so no piece of a prompt and no shared start ends within one.
///
/// What it does depends only on the calls that it gets, never on time. It is good only as long as the weights do not
/// change, and its memory stays on the executor's arena until the caller's scope ends.
class Generator {
 public:
  using Id = uint64_t;

  struct Request {
    std::vector<int32_t> prompt;  ///< It must leave room for a token.
    int64_t max_new_tokens = 1;
    std::vector<int32_t> stop_tokens{};
    Sampling sampling{};
    uint64_t key = 0;  ///< A token's draw follows from this and its position alone.
    /// The prompt's. They must have been verified: one that cannot be decoded leaves the generator unusable.
    OwnedImages images{};
  };

  struct Token {
    Id text = 0;
    int32_t id = 0;
    float log_prob = 0;                      ///< As in op::ChooseTokens.
    std::optional<Answer::Ending> ending{};  ///< If it is the last.
  };

  /// Without `sizes`, it has those of the executor's plan.
  explicit Generator(Executor& executor, bool adapters_off = false, std::optional<GenerationSizes> sizes = {});

  const GenerationSizes& sizes() const { return runner_.sizes(); }
  /// The texts that have not ended.
  int64_t unfinished() const { return std::ssize(texts_); }
  /// All that passes have taken in.
  int64_t computed_tokens() const { return computed_tokens_; }

  /// Ids count from 0. It refuses an image that is larger than the plan's largest.
  Id add(Request request);
  /// No more of the text's tokens will come. It may have ended already.
  void cancel(Id id);

  /// The tokens of one pass, at most one for each text. There may be none. A GPU is kept a pass ahead of them.
  std::vector<Token> step();

 private:
  struct Text {
    Id id = 0;
    Request request;
    std::vector<int32_t> tokens;  ///< Those that the host knows.
    int64_t length = 0;           ///< With those that passes in the queue will choose.
    int64_t prompt_size = 0;
    int64_t limit = 0;

    // While it runs:
    std::optional<int32_t> slot{};
    PagePool::Chain chain{};
    int64_t computed = 0;
    bool is_long = false;
    int64_t snapshot_at = 0;  ///< A pass ends after so many tokens, so that the recurrent state there can be kept.

    Images images() const { return request.images.view(); }
  };

  /// A recurrent state cannot be rewound, so a text can share pages only as far as there is a copy of one.
  struct Snapshot {
    PagePool::Prefix prefix = 0;
    int32_t slot = 0;
  };

  struct QueuedPass {
    GenerationRunner::Pending choices;
    std::vector<Id> drawing;
  };

  struct Schedule {
    std::vector<GenerationRunner::Piece> pieces;
    std::vector<Id> drawing;
    std::vector<const Text*> snapshots;
    int64_t room = 0;  ///< In tokens.
    bool defers_image = false;
  };

  bool is_long(const Text& text) const { return text.length > runner_.longest_short(); }
  void leave(Text& text);
  void make_room_for_running();
  bool admit(Text& text);
  void publish(Text& text);
  std::vector<PagePool::Published> shared_start(const Text& text) const;
  int64_t snapshot_point(const Text& text) const;
  void add_piece(Text& text, int64_t most, Schedule& schedule);
  void continue_running(Schedule& schedule);
  bool start_pass();
  void read_ahead();
  std::vector<Token> finish_pass();

  GenerationRunner runner_;
  PagePool pool_;
  std::map<Id, Text> texts_;
  std::vector<Text*> running_;  ///< The oldest first, as in the next.
  std::deque<Text*> waiting_;
  std::vector<int32_t> free_slots_;
  std::vector<Snapshot> snapshots_;  ///< The longest unused first.
  std::deque<QueuedPass> queue_;
  Id next_id_ = 0;
  int64_t computed_tokens_ = 0;
  bool images_have_moved_ = false;  ///< Some were added or computed since it last read ahead.
};

/// The key of the draws for the answer with this number.
uint64_t key_of_answer(uint64_t seed, uint64_t number);

}  // namespace burnish
