// Limits, refusals and references. tests/python/test_image_pixels.py compares the pixels with transformers'.
#include <filesystem>
#include <memory>
#include <string>

#include <gtest/gtest.h>

#include "images/held_images.h"
#include "images/reference.h"
#include "io/base64.h"
#include "io/fetch.h"
#include "io/loopback_server.h"
#include "platform/files.h"
#include "support/testing.h"

namespace burnish {
namespace {

using namespace std::string_literals;

/// Each is 24 x 16 pixels as it is stored.
std::string seed(std::string_view name) { return read_file(std::filesystem::path(BURNISH_IMAGE_SEEDS) / name); }

TEST(ImageFile, CutAnywhereIsRefused) {
  for (const auto& entry : std::filesystem::directory_iterator(BURNISH_IMAGE_SEEDS)) {
    const std::string bytes = read_file(entry.path());
    for (size_t size = 12; size < bytes.size(); ++size) {
      const std::string cut = bytes.substr(0, size);
      ASSERT_TRUE(is_refused([&] { verify_image(cut, "cat"); }, {"cat: ", "cut short"})) << entry.path() << size;
      ASSERT_TRUE(is_refused([&] { decode_image(cut, "cat"); }, {"cat: ", "cut short"})) << entry.path() << size;
    }
  }
}

TEST(ImageFile, DamageAmongThePixelsIsFoundByVerifying) {
  std::string png = seed("palette.png");
  png[png.find("IDAT") + 20] ^= 1;
  std::string jpeg = seed("plain.jpg");
  jpeg.erase(jpeg.size() - 40, 38);
  std::string overlong = seed("plain.jpg");
  overlong.insert(overlong.size() - 100, 200, '\0');
  for (const std::string& bytes : {png, jpeg, overlong}) {
    EXPECT_EQ(image_size(bytes, "cat"), (ImageSize{16, 24}));
    EXPECT_TRUE(is_refused([&] { verify_image(bytes, "cat"); }, {"cat: ", "damaged"}));
  }
}

TEST(ImageFile, LimitsHoldBeforeDecoding) {
  std::string vast = seed("plain.jpg");
  vast.replace(vast.find("\xff\xc0") + 5, 4, "\xea\x60\xc3\x50");
  EXPECT_TRUE(is_refused([&] { decode_image(vast, "cat"); }, {"cat: has 50000 x 60000 pixels", "smaller"}));

  std::string heavy = seed("plain.jpg");
  heavy.resize(kMaxImageBytes);
  EXPECT_EQ(verify_image(heavy, "cat"), (ImageSize{16, 24}));
  EXPECT_TRUE(is_refused([&] { image_size(heavy + '\0', "cat"); }, {"cat: is larger than 64 MiB"}));

  std::string slow = seed("progressive.jpg");
  const size_t first = slow.find("\xff\xda");
  const size_t end = slow.find("\xff\xc4", first);
  std::string scan = slow.substr(first, end - first);
  scan[13] = '\0';  // It gives all its bits at once, so it may come again.
  slow.resize(first);
  for (int i = 0; i < 101; ++i) slow += scan;
  EXPECT_TRUE(is_refused([&] { verify_image(slow + "\xff\xd9", "cat"); }, {"more than 100 scans"}));
}

TEST(ImageFile, WhatIsNoImageIsCalledWhatItIs) {
  const std::pair<std::string, std::string_view> cases[] = {{"", "is empty"},
                                                            {"GIF89a....", "a GIF image"},
                                                            {"II*\0...."s, "a TIFF image"},
                                                            {"....ftypheic", "a HEIC image"},
                                                            {"....ftypisom", "a video"},
                                                            {"<?xml?><svg>", "an SVG drawing"},
                                                            {"\n<!DOCTYPE html><html><svg>", "a web page"},
                                                            {"version https://git-lfs.github.com", "git lfs pull"},
                                                            {"\x89PNG\n\x1a\n", "line ends"},
                                                            {to_base64(seed("plain.jpg")), "Base64"},
                                                            {"a cat", "is not a JPEG, PNG or WebP"}};
  for (const auto& one : cases) {
    EXPECT_FALSE(starts_like_image(one.first));
    EXPECT_TRUE(is_refused([&] { image_size(one.first, "cat"); }, {"cat: ", one.second}));
  }
}

TEST(Base64, KnownValuesAndOtherSpellings) {
  EXPECT_EQ(to_base64("\xfb\xff"), "+/8=");
  EXPECT_EQ(to_base64("cats"), "Y2F0cw==");
  EXPECT_EQ(from_base64("-_8"), "\xfb\xff");
  EXPECT_EQ(from_base64("Y2F0\r\ncw==\n"), "cats");
  EXPECT_EQ(from_base64("Y2F0c"), std::nullopt);
  EXPECT_EQ(from_base64("cat.png"), std::nullopt);
}

TEST(ImageReference, EverySpellingGivesTheFile) {
  const TemporaryFolder folder;
  const std::string bytes = seed("plain.jpg");
  const std::string path = folder.write("my cat.jpg", bytes).string();
  const std::string base64 = to_base64(bytes);
  for (const std::string& text :
       {path, "my cat.jpg"s, " ./my cat.jpg\r\n"s, "file://" + path, "file://my cat.jpg"s,
        "file://localhost" + folder.path().string() + "/my%20cat.jpg", base64, "data:image/jpeg;base64," + base64,
        "DATA:image/png;charset=utf-8;BASE64," + base64.substr(0, 76) + "\n" + base64.substr(76)}) {
    EXPECT_EQ(ImageReference(text).read({.folder = folder.path()}), bytes) << text;
  }
  EXPECT_EQ(ImageReference::of_base64(base64).read({.allows_files = false}), bytes);
  EXPECT_EQ(ImageReference("/workspace/images/0001").kind(), ImageReference::Kind::File);
}

TEST(ImageReference, RefusalsNameTheCause) {
  const TemporaryFolder folder;
  folder.write("cats/cat.jpg", seed("plain.jpg"));
  std::filesystem::resize_file(folder.write("vast.jpg", ""), kMaxImageBytes + 1);
  const std::pair<std::string, std::string_view> cases[] = {{"", "empty"},
                                                            {"dog.jpg", "dog.jpg: cannot be read"},
                                                            {"cats\\cat.jpg", "with / in place of \\"},
                                                            {"cats", "not a regular file"},
                                                            {"cats/cat.jpg\0.png"s, "NUL"},
                                                            {"vast.jpg", "larger than 64 MiB"},
                                                            {"s3://bucket/cat.jpg", "download the image"},
                                                            {"data:image/png,cat", "without Base64"},
                                                            {"data:image/png;base64,b'Y2F0'", "how Python prints"},
                                                            {"data:image/png;base64,c@t", "not valid Base64"}};
  for (const auto& one : cases)
    EXPECT_TRUE(is_refused([&] { ImageReference(one.first).read({.folder = folder.path()}); }, {one.second}));
  for (const char* text : {"cats/cat.jpg", "dog.jpg", "file://cats/cat.jpg"}) {
    EXPECT_TRUE(is_refused([&] { ImageReference(text).read({.folder = folder.path(), .allows_files = false}); },
                           {"files are not read here"}));
  }
  EXPECT_EQ(ImageReference("https://me:secret@host.invalid/cat.jpg?key=secret").name(), "https://host.invalid/cat.jpg");
}

TEST(ImageReference, UrlsAreFetchedOnlyWhenAllowedAndWithinLimits) {
  const TemporaryFolder folder;
  const std::string bytes = seed("plain.jpg");
  const std::string file = folder.write("cat.jpg", bytes).string();
  LoopbackServer server([&](const ReceivedRequest& request) {
    if (request.path == "/my%20cat") return http_response(200, "", bytes);
    if (request.path == "/moved") return http_response(302, "Location: /my%20cat\r\n");
    if (request.path == "/circle") return http_response(302, "Location: /circle\r\n");
    if (request.path == "/local") return http_response(302, "Location: file://" + file + "\r\n");
    if (request.path == "/cut") return http_response(200, "", bytes).substr(0, bytes.size());
    return http_response(404);
  });
  const auto read = [&](const char* path, bool allowed = true) {
    return ImageReference(server.url() + path).read({.allows_urls = allowed, .how_to_allow_urls = "allow it"});
  };
  EXPECT_TRUE(is_refused([&] { read("/moved", false); }, {"/moved: is a URL", "allow it"}));
  EXPECT_TRUE(server.take_requests().empty());

  EXPECT_EQ(read("/my cat"), bytes);
  EXPECT_EQ(read("/moved"), bytes);
  EXPECT_TRUE(is_refused([&] { read("/gone"); }, {"/gone: ", "HTTP 404"}));
  EXPECT_TRUE(is_refused([&] { read("/circle"); }, {"more than 10 times"}));
  EXPECT_TRUE(is_refused([&] { read("/local"); }, {"cannot be fetched"}));
  EXPECT_TRUE(is_refused([&] { read("/cut"); }, {"cannot be fetched"}));
  const auto limited = [&](size_t most, int seconds) {
    return fetch(server.url() + "/moved", "cat", {most, std::chrono::seconds(seconds)});
  };
  EXPECT_EQ(limited(bytes.size(), 60), bytes);
  EXPECT_TRUE(is_refused([&] { limited(bytes.size() - 1, 60); }, {"cat: is larger"}));
  EXPECT_TRUE(is_refused([&] { limited(bytes.size(), 0); }, {"cat: did not arrive"}));
}

class Processor : public testing::Test {
 protected:
  ImageProcessor read(std::string_view type, std::string_view settings, const ImageOptions& options = {}) const {
    folder_.write("config.json", R"({"model_type": ")" + std::string(type) + "\"}");
    if (!settings.empty()) folder_.write("preprocessor_config.json", settings);
    return ImageProcessor::read(folder_.path(), options);
  }

  ImageProcessor qwen(const ImageOptions& options = {}) const {
    return read("qwen3_5", R"({"patch_size": 16, "size": {"shortest_edge": 65536, "longest_edge": 16777216}})",
                options);
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Processor, WhatWouldGiveOtherPixelsIsRefused) {
  EXPECT_TRUE(is_refused([&] { read("gemma4", ""); }, {"has no preprocessor_config.json"}));
  EXPECT_TRUE(is_refused([&] { read("llama", "{}"); }, {"of type `llama`"}));
  EXPECT_TRUE(is_refused([&] { read("gemma4", R"({"do_center_crop": true})"); }, {"`do_center_crop`"}));
  EXPECT_TRUE(is_refused([&] { read("gemma4", R"({"max_soft_tokens": 100})"); }, {"70, 140"}));
  EXPECT_TRUE(is_refused([&] { read("gemma4", R"({"image_std": 0, "do_normalize": true})"); }, {"`image_std`"}));
  EXPECT_TRUE(is_refused([&] { read("qwen3_vl", R"({"image_processor_type": "Other"})"); }, {"Qwen2VL"}));
  EXPECT_TRUE(is_refused([&] { qwen({R"({"max_pixel": 9})"}); }, {"`max_pixel`", "max_pixels"}));
  EXPECT_TRUE(is_refused([&] { qwen({R"({"do_resize": false})"}); }, {"must be true"}));
  EXPECT_TRUE(is_refused([&] { qwen({R"({"resample": 0})"}); }, {"`resample`"}));
  EXPECT_TRUE(is_refused([&] { qwen({.size = ImageSize{9000, 9000}}); }, {"image_size", "8192"}));
  EXPECT_TRUE(is_refused([&] { qwen().grid({1, 201}, "cat"); }, {"cat: ", "200 times"}));
}

TEST_F(Processor, KeysFollowTheBytesAndWhatTheSettingsBecome) {
  EXPECT_EQ(qwen().key("cat"), qwen({R"({"min_pixels": 65536})"}).key("cat"));
  EXPECT_NE(qwen().key("cat"), qwen().key("dog"));
  EXPECT_NE(qwen().key("cat"), qwen({R"({"min_pixels": 4096})"}).key("cat"));
  EXPECT_NE(qwen({.size = ImageSize{64, 64}}).key("cat"),
            qwen({.size = ImageSize{64, 64}, .keeps_shape = true}).key("cat"));
}

TEST_F(Processor, HeldImagesFillTheirUprightGrids) {
  const auto held = std::make_shared<HeldImages>(qwen());
  const PlacedImage wide = held->add(seed("plain.jpg"), "wide");
  const PlacedImage tall = held->add(seed("turned.jpg"), "tall");
  EXPECT_EQ(wide.grid, (ImageGrid{7, 10}));
  EXPECT_EQ(tall.grid, (ImageGrid{10, 7}));
  EXPECT_EQ(held->pixels(wide).width, 320);
  EXPECT_EQ(held->pixels(tall).height, 320);
}

}  // namespace
}  // namespace burnish
