#include <algorithm>
#include <array>
#include <cstdio>  // jpeglib.h needs it.
#include <new>
#include <vector>

#include <jpeglib.h>
// After jpeglib.h, whose version it tests.
#include <jerror.h>

#include "core/error.h"
#include "images/codecs/common.h"

namespace burnish {
namespace {

/// Each costs a pass over all the pixels, however few bytes it has. Encoders write about ten.
constexpr int kMaxScans = 100;
/// Some cameras leave a few bytes after the pixels. With more, the decoder has lost its place among them.
constexpr int kMaxStrayBytes = 32;

/// As Pillow's, from inks that are stored inverted, as Adobe's programs do.
void cmyk_to_rgb(std::span<const uint8_t> cmyk, uint8_t* rgb) {
  for (size_t first = 0; first < cmyk.size(); first += 4) {
    const int white = cmyk[first + 3];
    for (size_t ink = 0; ink < 3; ++ink)
      *rgb++ = static_cast<uint8_t>(white - ((255 - cmyk[first + ink]) * white + 127) / 255);
  }
}

class JpegReader {
 public:
  JpegReader(std::string_view bytes, std::string_view name) : bytes_(bytes), name_(name) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = stop_unless_harmless;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  ImageHeader read_header() {
    start();
    return {{static_cast<int32_t>(jpeg_.image_height), static_cast<int32_t>(jpeg_.image_width)},
            orientation_in(exif_, xmp_)};
  }

  void decode(std::span<uint8_t> rgb) {
    start();
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    if (rgb.empty()) jpeg_.scale_denom = 8;  // Every code is still read, but a block makes one pixel.
    std::vector<uint8_t> spare_row(size_t{jpeg_.image_width} * 4);
    run([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        uint8_t* target = rgb.empty() ? nullptr : &rgb[size_t{jpeg_.output_scanline} * jpeg_.output_width * 3];
        uint8_t* row = target == nullptr || has_inks ? spare_row.data() : target;
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (target != nullptr && has_inks) cmyk_to_rgb(spare_row, target);
      }
      jpeg_finish_decompress(&jpeg_);
    });
  }

 private:
  static JpegReader& of(void* client_data) { return *static_cast<JpegReader*>(client_data); }

  [[noreturn]] static void stop(j_common_ptr jpeg) { jump_to(of(jpeg->client_data).on_fault_); }

  /// libjpeg only warns of missing or senseless data, and goes on with grey.
  static void stop_unless_harmless(j_common_ptr jpeg, int level) {
    if (level >= 0) return;  // A trace.
    switch (jpeg->err->msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL:
        return;
      case JWRN_EXTRANEOUS_DATA:
        if (of(jpeg->client_data).are_harmless(jpeg->err->msg_parm.i[0], jpeg->err->msg_parm.i[1])) return;
        break;
      default:
        break;
    }
    stop(jpeg);
  }

  /// Of the stray bytes that were just passed over, before `marker`. Webcams fill a frame up with zeros.
  bool are_harmless(int count, int marker) const {
    if (jpeg_.input_scan_number == 0 || count <= kMaxStrayBytes) return true;
    const std::string_view read = bytes_.substr(0, bytes_.size() - jpeg_.src->bytes_in_buffer);
    return marker == JPEG_EOI && read.find_last_not_of('\0') + count < read.size();
  }

  static void limit_scans(j_common_ptr jpeg) {
    if (of(jpeg->client_data).jpeg_.input_scan_number > kMaxScans) stop(jpeg);
  }

  /// Reads an APP1 segment where it lies. jpeg_save_markers would take quadratic time for many of them.
  static boolean note_metadata(j_decompress_ptr jpeg) {
    constexpr std::string_view kExif("Exif\0\0", 6);
    constexpr std::string_view kXmp = "http://ns.adobe.com/xap/1.0/";
    const std::span rest(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer);
    const size_t length = rest.size() < 2 ? 2 : std::max(2, (rest[0] << 8) | rest[1]);
    if (length > rest.size()) ERREXIT(jpeg, JERR_INPUT_EOF);
    const std::string_view segment(reinterpret_cast<const char*>(rest.data()) + 2, length - 2);
    JpegReader& reader = of(jpeg->client_data);
    if (reader.exif_.empty() && segment.starts_with(kExif)) reader.exif_ = segment;
    if (segment.starts_with(kXmp)) reader.xmp_ = segment;
    jpeg->src->skip_input_data(jpeg, static_cast<long>(length));
    return TRUE;
  }

  void start() {
    run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, note_metadata);
      jpeg_read_header(&jpeg_, TRUE);
    });
  }

  void run(const auto& calls) {
    if (ends_without_jump(on_fault_, calls)) return;
    if (jpeg_.input_scan_number > kMaxScans)
      refuse("{}: this JPEG file has more than {} scans; save it again from an image editor", name_, kMaxScans);
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (errors_.msg_code == JWRN_JPEG_EOF || errors_.msg_code == JERR_INPUT_EOF) refuse_cut_short(name_, "JPEG");
    std::array<char, JMSG_LENGTH_MAX> reason{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), reason.data());
    refuse_damaged(name_, "JPEG", reason.data());
  }

  std::string_view bytes_;
  std::string_view name_;
  std::string_view exif_;
  std::string_view xmp_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  std::jmp_buf on_fault_{};
};

}  // namespace

constinit const ImageCodec kJpegCodec = kCodecOf<JpegReader>;

}  // namespace burnish
