#include <memory>
#include <new>
#include <vector>

#include <webp/decode.h>
#include <webp/demux.h>

#include "images/codecs/common.h"

namespace burnish {
namespace {

class WebpReader {
 public:
  WebpReader(std::string_view bytes, std::string_view name) : name_(name) {
    const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    file_.reset(WebPDemuxPartial(&data, &state));
    if (state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER) refuse_cut_short(name, "WebP");
    if (!file_ || state != WEBP_DEMUX_DONE) refuse_damaged(name, "WebP", "its chunks do not fit together");
  }

  ImageHeader read_header() const { return {canvas(), orientation_in(chunk("EXIF"), chunk("XMP ")), channels()}; }

  /// An animation gives its first frame, which need not fill the canvas.
  void decode(std::span<uint8_t> pixels) const {
    WebPIterator frame{};
    if (WebPDemuxGetFrame(file_.get(), 1, &frame) == 0 || frame.complete == 0) refuse_cut_short(name_, "WebP");
    const size_t pixel_bytes = channels();
    const size_t row_bytes = canvas().width * pixel_bytes;
    std::vector<uint8_t> spare(pixels.empty() ? canvas().height * row_bytes : 0);  // libwebp cannot decode to nowhere.
    if (pixels.empty()) pixels = spare;
    const std::span target = pixels.subspan(frame.y_offset * row_bytes + frame.x_offset * pixel_bytes);

    WebPDecoderConfig config{};
    WebPInitDecoderConfig(&config);
    config.output.colorspace = channels() == 4 ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = {.rgba = target.data(), .stride = static_cast<int>(row_bytes), .size = target.size()};
    const VP8StatusCode status = WebPDecode(frame.fragment.bytes, frame.fragment.size, &config);
    if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
    if (status != VP8_STATUS_OK) refuse_damaged(name_, "WebP", "its pixels cannot be decoded");
  }

 private:
  ImageSize canvas() const {
    return {static_cast<int32_t>(WebPDemuxGetI(file_.get(), WEBP_FF_CANVAS_HEIGHT)),
            static_cast<int32_t>(WebPDemuxGetI(file_.get(), WEBP_FF_CANVAS_WIDTH))};
  }

  int channels() const { return (WebPDemuxGetI(file_.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0 ? 4 : 3; }

  /// Empty if there is none.
  std::string_view chunk(const char* type) const {
    WebPChunkIterator found{};
    if (WebPDemuxGetChunk(file_.get(), type, 1, &found) == 0) return {};
    return {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
  }

  std::string_view name_;
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file_{nullptr, &WebPDemuxDelete};
};

}  // namespace

constinit const ImageCodec kWebpCodec = kCodecOf<WebpReader>;

}  // namespace burnish
