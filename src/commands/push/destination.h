#pragma once

#include <set>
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

  /// `source` is a hash of the trained weights that the files were made from. Burnish's own card gives way to one that
  /// was edited on the Hub, and that of GGUF files to the card of safetensors.
  PushResult upload(std::vector<UploadFile> files, const std::string& card, const std::string& source);

 private:
  void check_weights(const RunConfig& config);
  /// Null if the repository lacks the file, or it is not JSON.
  Json read_json(const std::string& file);
  /// Notes the source of new GGUF files, and removes Burnish's own of any other.
  void track_gguf_files(const std::string& source, std::vector<UploadFile>& files, std::set<std::string>& removed);
  bool takes_card(const std::string& card);

  Content content_;
  Observer& observer_;
  std::string message_;
  HubSettings settings_;
  HubRepository repository_;
};

}  // namespace burnish
