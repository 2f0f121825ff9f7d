#pragma once

#include <semaphore>
#include <string>

#include "commands/serve/request.h"

namespace burnish::serve {

inline constexpr size_t kMostImages = 64;
/// These two are for all of a request's images together.
inline constexpr size_t kMostImageBytes = size_t{32} << 20;
inline constexpr int64_t kMostImagePixels = kMaxImagePixels;

/// Opens the images of requests, on the threads of their clients. So a broken one fails only its own request, and a
/// slow one holds up no answer. It never reads a file of this machine.
class ImageReader {
 public:
  /// The model must outlive it.
  ImageReader(ChatModel& model, bool allows_urls) : model_(model), allows_urls_(allows_urls) {}

  /// Gives the request its prompt. The model must see images.
  void open(CompletionRequest& request);

 private:
  /// A lock that a few may hold at once. Verifying a file may take several bytes for each of its pixels.
  struct Turns {
    std::counting_semaphore<> free{4};

    void lock() { free.acquire(); }
    void unlock() { free.release(); }
  };

  std::vector<ImageContent> read(const std::vector<GivenImage>& given) const;

  ChatModel& model_;
  bool allows_urls_;
  Turns turns_;
};

}  // namespace burnish::serve
