#pragma once

#include <string>
#include <vector>

#include "burnish/push.h"
#include "config/run_config.h"
#include "io/hub/repository.h"

namespace burnish {

/// The repository that a config and its options name, ready to take a result.
class Destination {
 public:
  enum class Content : uint8_t { Adapter, WholeModel, Gguf };

  /// Makes the repository if need be. Refuses one to which the token may not write, one that is public against the
  /// user's wish, and one whose weights the `content` must not replace. The observer must outlive this.
  Destination(const RunConfig& config, const PushOptions& options, Content content, Observer& observer);

  const std::string& name() const { return repository_.name(); }
  const std::string& branch() const { return repository_.branch(); }
  /// "https://huggingface.co/owner/name, which is private".
  std::string description() const;

  /// Burnish's own card gives way to one that was edited on the Hub, and a GGUF file's to that of other weights.
  PushResult upload(std::vector<UploadFile> files, const std::string& card);

 private:
  void check_weights(const RunConfig& config) const;
  bool takes_card(const std::string& card);

  Content content_;
  Observer& observer_;
  std::string message_;
  HubSettings settings_;
  HubRepository repository_;
};

}  // namespace burnish
