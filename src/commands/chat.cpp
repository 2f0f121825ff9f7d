#include "burnish/chat.h"

#include <algorithm>
#include <array>
#include <deque>

#include "core/error.h"
#include "generate/answer_options.h"
#include "io/notices.h"
#include "session/chat_generator.h"

namespace burnish {

class Chat::State {
 public:
  State(const ConfigSource& source, ChatOptions options, Observer& observer)
      : options_(std::move(options)),
        observer_(observer),
        models_(source, options_.models, {options_.context}, observer) {
    for (ChatModel* model : models()) ChatGenerator::check_options(*model, options_);
    if (!options_.images.empty()) see_images();
    for (const std::filesystem::path& image : options_.images) shown_.push_back(read_image(image));
    load();
    observer.on_status(fmt::format("Asking {}{}, using {}", compares() ? models_.base_name() + " and " : "",
                                   models_.asked().model.source().description(),
                                   models_.asked().compute.description()));
  }

  void show(const std::filesystem::path& path) {
    if (models_.asked().processor) return shown_.push_back(read_image(path));
    bool reloads = false;
    try {
      see_images();
      ImageContent image = read_image(path);
      observer_.on_status("Loading the model again, with its vision tower");
      reloads = true;
      load();
      shown_.push_back(std::move(image));
    } catch (const Error&) {
      models_.forget_images();
      if (reloads) load();
      throw;
    }
  }

  std::vector<Answer> ask(const std::string& question, const Listener& listener) {
    std::vector<Answer> answers = answer({{chat_message("user", question), shown_}}, 0, listener);
    shown_.clear();
    return answers;
  }

  /// The messages may be the `results` of so many calls. A base that made other calls then says nothing.
  std::vector<Answer> answer(const ChatMessages& messages, size_t results, const Listener& listener) {
    std::vector<std::unique_ptr<Continuation>> growing(generators_.size());
    bool is_wanted = true;
    for (size_t i = 0; i < growing.size(); ++i) {
      if (results == 0 || generators_[i].open_calls() == results) {
        growing[i] = generators_[i].start_answer(messages, asked_, notices_to(observer_));
      } else if (listener) {
        is_wanted = listener({i, "", true});
      }
    }
    ++asked_;
    const auto grows = [](const auto& answer) { return answer && !answer->has_ended(); };
    while (is_wanted && std::ranges::any_of(growing, grows)) {
      for (size_t i = 0; i < growing.size() && is_wanted; ++i) {
        if (!grows(growing[i])) continue;
        const std::string text = growing[i]->advance();
        is_wanted = !listener || listener({i, text, growing[i]->has_ended()});
      }
    }
    std::vector<Answer> answers(growing.size());
    for (size_t i = 0; i < growing.size(); ++i) {
      if (growing[i]) answers[i] = generators_[i].remember(messages, *growing[i]);
    }
    return answers;
  }

  void check_results(size_t results) const {
    if (const size_t calls = generators_.back().open_calls(); results == 0 || calls != results)
      refuse("the last answer made {} tool calls, so it cannot take {} results", calls, results);
  }

  void restart() {
    for (ChatGenerator& generator : generators_) generator.forget();
    shown_.clear();
  }

 private:
  bool compares() const { return options_.models == ChatOptions::Models::Both; }

  std::vector<ChatModel*> models() {
    std::vector<ChatModel*> all = {&models_.asked(), models_.separate_base()};
    std::erase(all, nullptr);
    return all;
  }

  void see_images() {
    models_.see_images();
    for (const ChatModel* model : models()) ChatGenerator::check_takes_images(*model, options_);
  }

  /// Refuses an image that is broken, or that has no room beside those that wait for the next question.
  ImageContent read_image(const std::filesystem::path& path) {
    const ChatModel& model = models_.asked();
    const ImageReference reference(path.native());
    const ImageAccess access{.allows_urls = model.model.run_config().data.allow_image_urls,
                             .how_to_allow_urls = "download it, or set `allow_image_urls: true`"};
    ImageContent image{reference.read(access), reference.name()};
    const ImageProcessor& processor = model.processor.value();
    int64_t tokens = processor.grid(verify_image(image.bytes, image.name), image.name).tokens();
    for (const auto& [bytes, name] : shown_) tokens += processor.grid(image_size(bytes, name), name).tokens();
    check_images_fit(tokens, tokens, model.context);
    return image;
  }

  /// The conversations go on, if there are any.
  void load() {
    for (size_t i = 0; i < generators_.size(); ++i) histories_[i] = generators_[i].history();
    generators_.clear();
    for (ChatModel* model : models()) model->session.reset();
    ChatModel& model = models_.asked();
    ChatModel* base = models_.separate_base();
    model.load(compares() && base == nullptr ? 2 : 1, {}, observer_);
    if (base != nullptr) base->load(1, {}, observer_);
    if (compares())
      generators_.emplace_back(base != nullptr ? *base : model, base == nullptr, options_, std::move(histories_[0]));
    generators_.emplace_back(model, false, options_, std::move(histories_[generators_.size()]));
  }

  ChatOptions options_;
  Observer& observer_;
  AskedModels models_;
  std::deque<ChatGenerator> generators_;
  std::array<ChatMessages, 2> histories_;  ///< The generators', while the models are loaded again.
  std::vector<ImageContent> shown_;        ///< For the next question.
  uint64_t asked_ = 0;
};

Chat::Chat(const ConfigSource& source, const ChatOptions& options, Observer& observer) {
  check_answer_options(options.answer);
  state_ = std::make_unique<State>(source, options, observer);
}

Chat::~Chat() = default;

void Chat::show(const std::filesystem::path& image) { state_->show(image); }

std::vector<Answer> Chat::ask(const std::string& question, const Listener& listener) {
  return state_->ask(question, listener);
}

std::vector<Answer> Chat::give_results(std::span<const std::string> results, const Listener& listener) {
  state_->check_results(results.size());
  return state_->answer(tool_messages(results), results.size(), listener);
}

void Chat::restart() { state_->restart(); }

}  // namespace burnish
