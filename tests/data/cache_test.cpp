#include <sys/stat.h>

#include "data/data_fixture.h"
#include "platform/files.h"
#include "platform/saving.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

constexpr std::string_view kChat =
    R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})";

class Cache : public DataTest {
 protected:
  Cache() { storage.cache = folder.path() / "cache"; }

  size_t entries() const { return names_in_folder(storage.cache).size(); }
  fs::path entry() const { return storage.cache / names_in_folder(storage.cache).at(0); }

  static ino_t inode_of(const fs::path& path) {
    struct stat status{};
    EXPECT_EQ(::stat(path.c_str(), &status), 0);
    return status.st_ino;
  }

  static ChatFormat chat_with(const std::string& start) {
    return {.chat_template =
                TemplateSource{"t", start + "{% for m in messages %}{{ m.role }}:{{ m.content }}<eos>{% endfor %}"}};
  }
};

TEST_F(Cache, ServesMovedDataWithItsAuditAndNotices) {
  const std::string_view rows = "A title\ninstruction,output\ncafé,a\nq,\n";
  const LoadedData first = load(rows, InstructionFormat{}, "old.csv");
  fs::create_hard_link(entry(), folder.path() / "first");  // So that a new file cannot get its number.
  options.threads = 2;
  const LoadedData second = load(rows, InstructionFormat{}, "new.csv");
  ASSERT_EQ(entries(), 1);
  EXPECT_EQ(inode_of(entry()), inode_of(folder.path() / "first"));
  EXPECT_EQ(show(second), (Texts{"<bos>café «a<eos>»"}));
  EXPECT_EQ(show(first), show(second));
  EXPECT_NE(second.audit.summary().find("new.csv:4"), std::string::npos);
  EXPECT_TRUE(noticed("new.csv:2: this line is the header"));
}

TEST_F(Cache, OneChangedByteOrSettingMisses) {
  size_t expected = 0;
  const auto misses = [&](std::string_view rows, const RowFormat& format) {
    load(rows, format);
    return entries() == ++expected;
  };
  EXPECT_TRUE(misses(kChat, chat_with("1")));
  EXPECT_TRUE(misses(std::string(kChat) + " ", chat_with("1")));
  EXPECT_TRUE(misses(kChat, chat_with("2")));
  use_tokenizer({"<bos>", "<eos>", "<start_of_turn>", "<end_of_turN>"}, true);
  EXPECT_TRUE(misses(kChat, chat_with("2")));
  for (const char* start : {"3", "4"}) {
    folder.write("model/chat_template.jinja", chat_with(start).chat_template->text);
    EXPECT_TRUE(misses(kChat, ChatFormat{}));
  }
  EXPECT_TRUE(misses(kChat, ChatFormat{.train_on_eos = TrainOnEnd::None}));
  options.train_on_inputs = true;
  EXPECT_TRUE(misses(kChat, ChatFormat{}));
  options.sequence_len = 100;
  EXPECT_TRUE(misses(kChat, ChatFormat{}));
}

TEST_F(Cache, TheDateCountsOnlyForATemplateThatPrintsIt) {
  for (const int64_t day : {0, 1}) {
    options.template_time = day * 86400;
    load(kChat, chat_with(""));
    EXPECT_TRUE(show(kChat, chat_with("{{ strftime_now('%d') }}")).starts_with(fmt::format("<bos>0{}", day + 1)));
  }
  EXPECT_EQ(entries(), 3);
}

TEST_F(Cache, AnyCutOrFlippedByteIsFoundAndRebuilt) {
  const std::string_view rows = R"({"instruction": "q", "output": "a"})";
  load(rows, InstructionFormat{});
  const std::string whole = read_file(entry());
  for (size_t at = 0; at < whole.size(); at += 7) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {whole.substr(0, at), flipped}) {
      folder.write(entry(), damaged);
      ASSERT_EQ(show(rows, InstructionFormat{}), "<bos>q «a<eos>»");
      ASSERT_TRUE(noticed("is damaged"));
      ASSERT_EQ(read_file(entry()), whole);
    }
  }
}

TEST_F(Cache, IsItsOwnersAlone) {
  const auto is_private = [](const fs::path& path) {
    return (fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all)) == fs::perms::none;
  };
  const mode_t mask = ::umask(0);
  load(R"({"text": "a"})", CompletionFormat{});
  const fs::path first = entry();
  EXPECT_TRUE(is_private(storage.cache) && is_private(first));
  fs::permissions(first, fs::perms::all);  // As an earlier version left it.
  load(R"({"text": "b"})", CompletionFormat{});
  EXPECT_TRUE(is_private(first));
  ::umask(mask);
}

TEST_F(Cache, RefusedDataLeavesNoEntry) {
  EXPECT_TRUE(refuses("{\"text\": \"a\"}\n{}", CompletionFormat{}, {"rows.jsonl:2"}));
  EXPECT_EQ(entries(), 0);
}

TEST_F(Cache, AFolderThatCannotBeWrittenIsANotice) {
  storage.cache = folder.write("a-file", "") / "cache";
  EXPECT_EQ(show(R"({"text": "a"})", CompletionFormat{}), "«<bos>a<eos>»");
  EXPECT_TRUE(noticed("`dataset_prepared_path`"));
}

TEST_F(Cache, RemovesOnlyItsOwnOldFiles) {
  const auto aged = [&](const std::string& name, int days) {
    fs::path path = folder.write(storage.cache / name, "");
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::days(days));
    return path;
  };
  const std::vector kept = {aged(std::string(32, 'a') + ".samples", 13), aged("mine.samples", 99),
                            aged(".saving-00000001", 0)};
  const std::vector gone = {aged(std::string(32, 'b') + ".samples", 15), aged(".saving-00000002", 2)};
  load(R"({"text": "a"})", CompletionFormat{});
  for (const fs::path& path : kept) EXPECT_TRUE(path_exists(path)) << path;
  for (const fs::path& path : gone) EXPECT_FALSE(path_exists(path)) << path;
}

}  // namespace
}  // namespace burnish
