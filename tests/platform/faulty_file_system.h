#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "platform/file_system.h"

namespace burnish {

/// Works on a real folder, fails when told to, and knows which of its changes a power cut could undo.
class FaultyFileSystem final : public FileSystem {
 public:
  enum class Fault {
    Error,  ///< One operation fails, as on a full disk.
    Death,  ///< That operation and all later ones do nothing, as when the process is killed.
  };

  /// What `root` holds counts as synced. `failing` counts operations from 0.
  FaultyFileSystem(std::filesystem::path root, int64_t failing, Fault fault);

  bool has_failed() const { return operations_ > failing_; }

  /// Makes the folder what a disk might hold after a power cut: all that was synced, and of the rest a choice that
  /// depends on `seed`. Seed 0 keeps nothing else.
  void cut_power(uint64_t seed);

  std::unique_ptr<OutputFile> create(const std::filesystem::path& path) override;
  void make_folder(const std::filesystem::path& path) override;
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override;
  void remove(const std::filesystem::path& path) override;
  void sync_folder(const std::filesystem::path& path) override;

 private:
  class File;

  struct Node {
    bool is_folder = false;
    std::string content;
    size_t synced_size = 0;
    std::map<std::filesystem::path, Node*> children;
  };

  /// Points a name at a node, or at nothing.
  struct Link {
    Node* folder;
    std::filesystem::path name;
    Node* target;
  };

  /// Reaches the disk wholly or not at all.
  struct Change {
    std::vector<Link> links;
    bool synced = false;
  };

  void count_operation();
  Node* add_node(const std::filesystem::path& path, bool is_folder);
  Node* node_at(const std::filesystem::path& path);
  Link link(const std::filesystem::path& path, Node* target);
  void record(const std::vector<Link>& links);
  void write_out(const Node& node, const std::filesystem::path& path, uint64_t seed);

  std::filesystem::path root_;
  int64_t failing_;
  Fault fault_;
  int64_t operations_ = 0;
  std::vector<std::unique_ptr<Node>> nodes_;  ///< The first is the root.
  std::vector<Change> changes_;
};

}  // namespace burnish
