#include "generate/generator.h"

#include <algorithm>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/random.h"
#include "execute/passes.h"

namespace burnish {
namespace {

using op::kPageTokens;

op::Draw draw_of(const Sampling& sampling, uint64_t key) {
  return {.key = key,
          .temperature = static_cast<float>(sampling.temperature),
          .top_k = static_cast<int32_t>(sampling.top_k),
          .top_p = static_cast<float>(sampling.top_p),
          .min_p = static_cast<float>(sampling.min_p),
          .repetition_penalty = static_cast<float>(sampling.repetition_penalty)};
}

/// A text that outgrows the short rotations takes the long ones from its start, so the two kinds share nothing.
PagePool::Prefix root_of(bool is_long) { return is_long ? 1 : 0; }

/// The end of the last page, up to this length, that does not lie within an image.
int64_t shareable_length(const Images& images, int64_t length) {
  for (;;) {
    const int64_t whole_pages = length / kPageTokens * kPageTokens;
    length = images.cut_at_most(whole_pages);
    if (length == whole_pages) return length;
  }
}

/// Two texts with equal tokens are the same up to this position.
int64_t first_difference(const Images& one, const Images& other) {
  const auto [left, right] = std::ranges::mismatch(one.all, other.all, [](const auto& a, const auto& b) {
    return a.key == b.key && a.first == b.first && a.grid == b.grid;
  });
  return std::min(left == one.all.end() ? INT64_MAX : left->first, right == other.all.end() ? INT64_MAX : right->first);
}

Images images_from(const Images& images, int64_t start) {
  return {{std::ranges::lower_bound(images.all, start, {}, &PlacedImage::first), images.all.end()}, images.source};
}

/// The fewest tokens of a piece that starts there.
int64_t least_piece(const Images& images, int64_t start) {
  const Images rest = images_from(images, start);
  return !rest.empty() && rest.all.front().first == start ? rest.all.front().grid.tokens() : 1;
}

void check_images(const Images& images, int64_t length, int64_t largest) {
  int64_t free_from = 0;
  for (const PlacedImage& image : images.all) {
    if (image.first < std::exchange(free_from, image.end()) || image.end() > length)
      fail("an image's placeholders overlap another's, or lie beyond the prompt");
    if (image.grid.tokens() > largest)
      refuse("an image has {} tokens, but the memory was planned for {}; shrink it", image.grid.tokens(), largest);
  }
}

}  // namespace

Generator::Generator(Executor& executor, bool adapters_off, std::optional<GenerationSizes> sizes)
    : runner_(executor.generation_runner(adapters_off, sizes)), pool_(runner_.sizes().pages) {
  const auto texts = static_cast<int32_t>(runner_.sizes().texts);
  for (int32_t slot = texts - 1; slot >= 0; --slot) free_slots_.push_back(slot);
  for (int32_t spare = 0; spare < GenerationRunner::kSpareSlots; ++spare) snapshots_.push_back({.slot = texts + spare});
}

Generator::Id Generator::add(Request request) {
  check_sample({.input_ids = request.prompt}, sizes().longest - 1, runner_.vocabulary());
  check_images(request.images.view(), std::ssize(request.prompt),
               std::min(runner_.largest_image(), sizes().pass_tokens));
  const Id id = next_id_++;
  Text& text = texts_[id];
  text.id = id;
  text.tokens = std::move(request.prompt);
  text.length = text.prompt_size = std::ssize(text.tokens);
  text.limit = std::min(text.length + std::max<int64_t>(1, request.max_new_tokens), sizes().longest);
  text.request = std::move(request);
  waiting_.push_back(&text);
  images_have_moved_ |= !text.images().empty();
  return id;
}

void Generator::cancel(Id id) {
  const auto found = texts_.find(id);
  if (found == texts_.end()) return;
  Text& text = found->second;
  if (text.slot) {
    leave(text);
  } else {
    std::erase(waiting_, &text);
  }
  texts_.erase(found);
}

void Generator::publish(Text& text) {
  pool_.publish(text.chain, std::span(text.tokens).first(std::min(text.computed, std::ssize(text.tokens))),
                text.images());
}

// Passes in the queue may still use the slot and the pages, but whoever gets them comes later in the queue.
void Generator::leave(Text& text) {
  publish(text);
  pool_.release(text.chain);
  free_slots_.push_back(*std::exchange(text.slot, std::nullopt));
  std::erase(running_, &text);
}

void Generator::make_room_for_running() {
  const auto wait_again = [&](Text& text) {
    leave(text);
    waiting_.insert(std::ranges::upper_bound(waiting_, text.id, {}, &Text::id), &text);
  };
  for (Text* text : std::vector(running_)) {
    if (text->length == text->limit) {
      leave(*text);  // Only its last token is still to come.
    } else if (is_long(*text) != text->is_long) {
      wait_again(*text);
    }
  }
  for (size_t i = 0; i < running_.size();) {
    if (pool_.grow(running_[i]->chain, running_[i]->length)) {
      ++i;
    } else {
      wait_again(*running_.back());
    }
  }
}

/// The last token is always computed, since its logits are needed.
std::vector<PagePool::Published> Generator::shared_start(const Text& text) const {
  auto found = pool_.find(root_of(is_long(text)), std::span(text.tokens).first(text.tokens.size() - 1), text.images());
  found.resize(shareable_length(text.images(), std::ssize(found) * kPageTokens) / kPageTokens);
  while (runner_.is_recurrent() && !found.empty() &&
         std::ranges::count(snapshots_, found.back().prefix, &Snapshot::prefix) == 0) {
    found.pop_back();
  }
  return found;
}

/// Where the next text parts from this one. Without a next, a conversation may come back with the whole prompt.
int64_t Generator::snapshot_point(const Text& text) const {
  int64_t common = text.length - 1;
  if (!waiting_.empty()) {
    const std::vector<int32_t>& next = waiting_.front()->tokens;
    common = std::min({common, std::ssize(next) - 1, std::ranges::mismatch(text.tokens, next).in2 - next.begin(),
                       first_difference(text.images(), waiting_.front()->images())});
  }
  return shareable_length(text.images(), common);
}

/// For the first that waits. It leaves a page for each running text, lest this one soon have to wait again.
bool Generator::admit(Text& text) {
  if (free_slots_.empty() || std::ssize(text.tokens) < text.length) return false;
  const std::vector<PagePool::Published> shared = shared_start(text);
  const int64_t needed = ceil_div(text.length, kPageTokens) - std::ssize(shared);
  if (pool_.free_beside(shared) < needed + std::ssize(running_)) return false;

  waiting_.pop_front();
  running_.push_back(&text);
  const int32_t slot = text.slot.emplace(free_slots_.back());
  free_slots_.pop_back();
  text.is_long = is_long(text);
  text.chain = pool_.share(root_of(text.is_long), shared);
  pool_.grow(text.chain, text.length);
  text.computed = std::ssize(shared) * kPageTokens;
  runner_.write_text(slot, text.tokens);
  if (!runner_.is_recurrent()) return true;

  text.snapshot_at = snapshot_point(text);
  if (!shared.empty()) {
    const auto snapshot = std::ranges::find(snapshots_, text.chain.prefix, &Snapshot::prefix);
    runner_.copy_state(snapshot->slot, slot);
    std::rotate(snapshot, snapshot + 1, snapshots_.end());
  }
  return true;
}

// Pages are published before they are computed. A text that shares them in the same pass reads them in each layer only
// after they have been written.
void Generator::add_piece(Text& text, int64_t most, Schedule& schedule) {
  const int64_t goal = text.computed < text.snapshot_at ? text.snapshot_at : text.length;
  const int64_t reach = std::min(goal, text.computed + most);
  const int64_t end = text.images().cut_at_most(reach);
  if (end < reach) schedule.defers_image = true;
  if (end == text.computed) return;
  GenerationRunner::Piece& piece = schedule.pieces.emplace_back();
  piece = {text.slot.value(), text.computed, end - text.computed, text.is_long, text.chain.pages, {}, text.images()};
  schedule.room -= piece.count;
  computed_tokens_ += piece.count;
  images_have_moved_ |= !images_from(text.images(), text.computed).empty();
  text.computed = end;
  publish(text);
  if (end == text.snapshot_at) schedule.snapshots.push_back(&text);
  if (end < text.length) return;
  piece.draw = draw_of(text.request.sampling, random_bits(text.request.key, text.length++ - text.prompt_size));
  schedule.drawing.push_back(text.id);
}

/// Each leaves a token for those after it. But an image may need the whole pass, so the oldest that is due goes first.
void Generator::continue_running(Schedule& schedule) {
  const auto least = [](const Text* text) { return least_piece(text->images(), text->computed); };
  std::vector<Text*> order = running_;
  const auto due = std::ranges::find_if(order, [&](const Text* text) { return least(text) > 1; });
  if (due != order.end()) std::rotate(order.begin(), due, due + 1);
  int64_t later = std::ssize(order);
  for (Text* text : order)
    add_piece(*text, std::min(schedule.room, std::max(schedule.room - --later, least(text))), schedule);
}

/// The images of the next passes are decoded in threads.
void Generator::read_ahead() {
  std::vector<Images> due;
  due.reserve(texts_.size());
  for (const Text* text : running_) due.push_back(images_from(text->images(), text->computed));
  for (const Text* text : waiting_) {
    if (!text->images().empty())
      due.push_back(images_from(text->images(), std::ssize(shared_start(*text)) * kPageTokens));
  }
  runner_.read_ahead(due);
}

/// False if nothing can run until a queued pass has finished.
bool Generator::start_pass() {
  make_room_for_running();
  if (std::exchange(images_have_moved_, false)) read_ahead();
  Schedule schedule{.room = sizes().pass_tokens};
  continue_running(schedule);
  // The next text may share a snapshot, which exists only after this pass, or an image that found no room in it.
  while (!waiting_.empty() && schedule.room > 0 && schedule.snapshots.empty() && !schedule.defers_image &&
         admit(*waiting_.front()))
    add_piece(*running_.back(), schedule.room, schedule);
  if (schedule.pieces.empty()) return false;

  queue_.push_back({runner_.run(std::move(schedule.pieces)), std::move(schedule.drawing)});
  for (const Text* text : schedule.snapshots) {
    std::rotate(snapshots_.begin(), snapshots_.begin() + 1, snapshots_.end());
    snapshots_.back().prefix = text->chain.prefix;
    runner_.copy_state(text->slot.value(), snapshots_.back().slot);
  }
  return true;
}

std::vector<Generator::Token> Generator::finish_pass() {
  const QueuedPass pass = std::move(queue_.front());
  queue_.pop_front();
  const std::vector<GenerationRunner::Choice> choices = pass.choices();
  std::vector<Token> tokens;
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto found = texts_.find(pass.drawing[i]);
    if (found == texts_.end()) continue;  // It ended while this pass was in the queue.
    Text& text = found->second;
    Token& token = tokens.emplace_back(Token{text.id, choices[i].token, choices[i].log_prob});
    text.tokens.push_back(token.id);
    using enum Answer::Ending;
    if (std::ranges::count(text.request.stop_tokens, token.id) > 0) {
      token.ending = StopToken;
    } else if (std::ssize(text.tokens) == text.limit) {
      token.ending = text.limit - text.prompt_size < text.request.max_new_tokens ? FullContext : MaxNewTokens;
    }
    if (token.ending) cancel(text.id);
  }
  return tokens;
}

std::vector<Generator::Token> Generator::step() {
  const size_t ahead = start_pass() && runner_.is_queued() ? 1 : 0;
  return queue_.size() > ahead ? finish_pass() : std::vector<Token>();
}

uint64_t key_of_answer(uint64_t seed, uint64_t number) {
  return random_bits(random_key(seed, RandomUse::Sampling), number);
}

}  // namespace burnish
