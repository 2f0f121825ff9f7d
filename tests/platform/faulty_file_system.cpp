#include "platform/faulty_file_system.h"

#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "platform/files.h"

namespace burnish {

namespace fs = std::filesystem;

class FaultyFileSystem::File final : public OutputFile {
 public:
  File(FaultyFileSystem& owner, Node& node, const fs::path& path)
      : owner_(owner), node_(node), file_(real_file_system().create(path)) {}

  /// In two operations, so that a write can stop half way.
  void write(std::string_view bytes) override {
    for (const std::string_view half : {bytes.substr(0, bytes.size() / 2), bytes.substr(bytes.size() / 2)}) {
      owner_.count_operation();
      file_->write(half);
      node_.content += half;
    }
  }

  void sync() override {
    owner_.count_operation();
    node_.synced_size = node_.content.size();
  }

 private:
  FaultyFileSystem& owner_;
  Node& node_;
  std::unique_ptr<OutputFile> file_;
};

FaultyFileSystem::FaultyFileSystem(fs::path root, int64_t failing, Fault fault)
    : root_(std::move(root)), failing_(failing), fault_(fault) {
  nodes_.push_back(std::make_unique<Node>(Node{.is_folder = true}));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root_)) {
    Node* node = add_node(entry.path(), entry.is_directory());
    if (!node->is_folder) node->content = read_file(entry.path());
    node->synced_size = node->content.size();
    changes_.back().synced = true;
  }
}

void FaultyFileSystem::cut_power(uint64_t seed) {
  for (const auto& node : nodes_) node->children.clear();
  for (size_t i = 0; i < changes_.size(); ++i) {
    if (!changes_[i].synced && (seed == 0 || random_bits(seed, i) % 2 == 0)) continue;
    for (const Link& link : changes_[i].links) link.folder->children[link.name] = link.target;
  }
  fs::remove_all(root_);
  write_out(*nodes_.front(), root_, seed);
}

std::unique_ptr<OutputFile> FaultyFileSystem::create(const fs::path& path) {
  count_operation();
  Node* node = node_at(path);
  if (node == nullptr) node = add_node(path, false);
  *node = {};
  return std::make_unique<File>(*this, *node, path);
}

void FaultyFileSystem::make_folder(const fs::path& path) {
  count_operation();
  if (fs::create_directory(path)) add_node(path, true);
}

void FaultyFileSystem::rename(const fs::path& from, const fs::path& to) {
  count_operation();
  fs::rename(from, to);
  record({link(to, node_at(from)), link(from, nullptr)});
}

void FaultyFileSystem::remove(const fs::path& path) {
  count_operation();
  if (fs::remove_all(path) > 0) record({link(path, nullptr)});
}

void FaultyFileSystem::sync_folder(const fs::path& path) {
  count_operation();
  const Node* folder = node_at(path);
  for (Change& change : changes_) {
    for (const Link& link : change.links) change.synced |= link.folder == folder;
  }
}

void FaultyFileSystem::count_operation() {
  const int64_t index = operations_++;
  if (index == failing_ || (index > failing_ && fault_ == Fault::Death)) fail("operation {} failed", index);
}

FaultyFileSystem::Node* FaultyFileSystem::add_node(const fs::path& path, bool is_folder) {
  Node* node = nodes_.emplace_back(std::make_unique<Node>(Node{.is_folder = is_folder})).get();
  record({link(path, node)});
  return node;
}

FaultyFileSystem::Node* FaultyFileSystem::node_at(const fs::path& path) {
  return path == root_ ? nodes_.front().get() : node_at(path.parent_path())->children[path.filename()];
}

FaultyFileSystem::Link FaultyFileSystem::link(const fs::path& path, Node* target) {
  return {.folder = node_at(path.parent_path()), .name = path.filename(), .target = target};
}

void FaultyFileSystem::record(const std::vector<Link>& links) {
  for (const Link& link : links) link.folder->children[link.name] = link.target;
  changes_.push_back({.links = links});
}

void FaultyFileSystem::write_out(const Node& node, const fs::path& path, uint64_t seed) {
  if (!node.is_folder) {
    const size_t lucky = seed % (node.content.size() - node.synced_size + 1);
    real_file_system().create(path)->write(node.content.substr(0, node.synced_size + lucky));
    return;
  }
  fs::create_directory(path);
  for (const auto& [name, child] : node.children) {
    if (child != nullptr) write_out(*child, path / name, seed);
  }
}

}  // namespace burnish
