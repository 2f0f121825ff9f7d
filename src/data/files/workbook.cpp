#include "data/files/workbook.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include <pugixml.hpp>

#include "core/error.h"
#include "data/files/cell_format.h"
#include "data/files/file_names.h"
#include "data/files/row_reader.h"
#include "data/files/zip_archive.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

using Node = pugi::xml_node;
using Cells = std::map<int64_t, std::map<int64_t, std::string>>;  ///< By row and column, each counted from 1.

/// Of a workbook's XML and of the text of its cells, together. All of it is held in memory.
constexpr size_t kMostBytes = size_t{512} << 20;
constexpr int64_t kMostRows = 1 << 20;
constexpr int64_t kMostColumns = 1 << 14;

/// Some writers put a prefix before each name.
bool is_called(std::string_view name, std::string_view local) { return name.substr(name.find(':') + 1) == local; }

std::vector<Node> children(Node parent, std::string_view name) {
  std::vector<Node> found;
  for (const Node node : parent) {
    if (is_called(node.name(), name)) found.push_back(node);
  }
  return found;
}

Node child(Node parent, std::string_view name) {
  return parent.find_child([&](Node node) { return is_called(node.name(), name); });
}

/// A string's runs, without their phonetic guides. XML cannot hold control characters, so they are written _x000D_.
std::string text_of(Node string) {
  std::string escaped = child(string, "t").child_value();
  for (const Node run : children(string, "r")) escaped += child(run, "t").child_value();
  std::string text;
  for (std::string_view rest = escaped; !rest.empty();) {
    uint16_t code = 0;
    const bool is_escape = rest.starts_with("_x") && rest.size() >= 7 && rest[6] == '_' &&
                           std::from_chars(&rest[2], &rest[6], code, 16).ptr == &rest[6] && code > 0 && code < 0x80;
    text += is_escape ? static_cast<char>(code) : rest[0];
    rest.remove_prefix(is_escape ? 7 : 1);
  }
  return text;
}

struct Place {
  int64_t row = 0;
  int64_t column = 0;
};

/// "AB12".
Place place_of(std::string_view reference) {
  Place place;
  for (; !reference.empty() && reference[0] >= 'A' && reference[0] <= 'Z' && place.column <= kMostColumns;
       reference.remove_prefix(1))
    place.column = place.column * 26 + (reference[0] - 'A' + 1);
  std::from_chars(reference.data(), reference.data() + reference.size(), place.row);
  return place;
}

class Workbook final : private OutputFile {
 public:
  struct Tab {
    std::string name;
    std::string part;
    bool is_visible = true;
  };

  Workbook(const Bytes& bytes, const std::string& name) : name_(name), archive_(bytes, name) {
    if (!archive_.has("xl/workbook.xml"))
      refuse(
          "{}: is a ZIP file but no .xlsx workbook; give an archive the extension .zip, or save a spreadsheet as .xlsx "
          "or CSV",
          name);
    std::map<std::string, std::string> parts;
    for (const Node link : children(open("xl/_rels/workbook.xml.rels"), "Relationship")) {
      const std::string part =
          (std::filesystem::path("/xl") / link.attribute("Target").value()).lexically_normal().relative_path();
      const std::string type = std::filesystem::path(link.attribute("Type").value()).filename();
      parts[type == "worksheet" ? link.attribute("Id").value() : '/' + type] = part;
    }
    const Node book = open("xl/workbook.xml");
    counts_from_1904_ = child(book, "workbookPr").attribute("date1904").as_bool();
    for (const Node sheet : children(child(book, "sheets"), "sheet")) {
      const std::string id = sheet.find_attribute([](auto one) { return is_called(one.name(), "id"); }).value();
      const std::string_view state = sheet.attribute("state").as_string("visible");
      if (parts.contains(id)) tabs_.push_back({sheet.attribute("name").value(), parts[id], state == "visible"});
    }
    if (parts.contains("/sharedStrings")) {
      for (const Node string : children(open(parts["/sharedStrings"]), "si")) strings_.push_back(text_of(string));
    }
    if (parts.contains("/styles")) read_formats(open(parts["/styles"]));
  }

  const std::vector<Tab>& tabs() const { return tabs_; }

  Sheet read(const Tab& tab) {
    const Cells cells = read_cells(open(tab.part));
    int64_t width = 0;
    for (const auto& [number, row] : cells) width = std::max(width, row.rbegin()->first);
    Sheet sheet;
    int64_t line = 1;
    int64_t previous = 0;
    for (const auto& [number, row] : cells) {
      const size_t start = sheet.csv.size();
      sheet.csv.append(number - previous - 1, '\n');
      sheet.row_at_line[line + number - std::exchange(previous, number) - 1] = number;
      int64_t column = 1;
      for (const auto& [own_column, text] : row) {
        sheet.csv.append(own_column - std::exchange(column, own_column), ',');
        append_quoted(text, sheet.csv);
      }
      sheet.csv.append(width - column, ',').push_back('\n');
      line += std::ranges::count(std::string_view(sheet.csv).substr(start), '\n');
      spend(sheet.csv.size() - start);
    }
    return sheet;
  }

 private:
  static void append_quoted(std::string_view text, std::string& csv) {
    csv += '"';
    for (size_t at = 0; at < text.size(); ++at) {
      if (text.substr(at).starts_with("\r\n")) continue;
      csv.append(text[at] == '"' ? 2 : 1, text[at] == '\r' ? '\n' : text[at]);
    }
    csv += '"';
  }

  void spend(size_t bytes) {
    spent_ += bytes;
    if (spent_ > kMostBytes)
      refuse("{}: holds more than {} MiB once it is unpacked; save the sheet as CSV", name_, kMostBytes >> 20);
  }

  void write(std::string_view bytes) override {
    spend(bytes.size());
    xml_ += bytes;
  }
  void sync() override {}

  /// The root of a part, which lives until the next call.
  Node open(const std::string& part) {
    document_.reset();
    xml_.clear();
    archive_.extract(part, *this);
    const auto result =
        document_.load_buffer_inplace(xml_.data(), xml_.size(), pugi::parse_default | pugi::parse_ws_pcdata_single);
    if (!result) refuse("{}: its part {} is not valid XML ({}); save it again", name_, part, result.description());
    return document_.document_element();
  }

  void read_formats(Node styles) {
    std::map<int, CellFormat> custom;
    for (const Node format : children(child(styles, "numFmts"), "numFmt")) {
      const int id = format.attribute("numFmtId").as_int();
      custom[id] = {id, format.attribute("formatCode").value()};
    }
    for (const Node style : children(child(styles, "cellXfs"), "xf")) {
      const int id = style.attribute("numFmtId").as_int();
      formats_.push_back(custom.contains(id) ? custom[id] : CellFormat(id, ""));
    }
  }

  std::string value_of(Node cell, int64_t row) const {
    const std::string_view type = cell.attribute("t").as_string("n");
    const pugi::xml_text value = child(cell, "v").text();
    if (type == "inlineStr") return text_of(child(cell, "is"));
    if (value.empty() && type != "str" && !child(cell, "f").empty())
      refuse("{}:{}: a formula has no stored result; open the workbook in a spreadsheet program and save it", name_,
             row);
    if (value.empty() || type == "e") return "";  // An error, such as #N/A, is nobody's answer.
    if (type == "s" && value.as_ullong() >= strings_.size())
      refuse("{}:{}: a cell's text is missing; save the workbook again", name_, row);
    if (type == "s") return strings_[value.as_ullong()];
    if (type == "b") return value.as_bool() ? "TRUE" : "FALSE";
    if (type != "n") return value.get();
    const size_t style = cell.attribute("s").as_uint();
    double number = 0;
    std::from_chars(value.get(), value.get() + std::string_view(value.get()).size(), number);
    return (style < formats_.size() ? formats_[style] : CellFormat()).text_of(number, counts_from_1904_);
  }

  void put(Cells& cells, Place place, std::string text) {
    constexpr size_t kBytesOfEntry = 64;
    if (place.row < 1 || place.row > kMostRows || place.column < 1 || place.column > kMostColumns)
      refuse("{}: a cell lies outside its sheet; save the workbook again", name_);
    spend(text.size() + kBytesOfEntry);
    cells[place.row][place.column] = std::move(text);
  }

  Cells read_cells(Node sheet) {
    Cells cells;
    Place place;
    for (const Node row : children(child(sheet, "sheetData"), "row")) {
      place = {.row = row.attribute("r").as_int(static_cast<int>(place.row % (2 * kMostRows)) + 1)};
      for (const Node cell : children(row, "c")) {
        place.column = cell.attribute("r").empty() ? place.column + 1 : place_of(cell.attribute("r").value()).column;
        if (std::string text = value_of(cell, place.row); !text.empty()) put(cells, place, std::move(text));
      }
    }
    // A cell that is merged with those below it stands for each of their rows.
    for (const Node merge : children(child(sheet, "mergeCells"), "mergeCell")) {
      const std::string_view range = merge.attribute("ref").value();
      const Place first = place_of(range);
      const int64_t last = place_of(range.substr(range.find(':') + 1)).row;
      if (!cells.contains(first.row) || !cells[first.row].contains(first.column)) continue;
      const std::string text = cells[first.row][first.column];
      for (auto row = cells.upper_bound(first.row); row != cells.end() && row->first <= last; ++row)
        put(cells, {row->first, first.column}, text);
    }
    return cells;
  }

  std::string name_;
  ZipArchive archive_;
  std::string xml_;
  pugi::xml_document document_;
  size_t spent_ = 0;
  bool counts_from_1904_ = false;
  std::vector<Tab> tabs_;
  std::vector<std::string> strings_;
  std::vector<CellFormat> formats_;
};

}  // namespace

Sheet read_sheet(const Bytes& workbook, const std::string& name, const std::string& sheet,
                 const std::vector<std::string>& wanted) {
  Workbook book(workbook, name);
  FileNames all;
  FileNames candidates;
  Sheet best;
  int best_rank = 0;
  for (const Workbook::Tab& tab : book.tabs()) {
    all.push_back(tab.name);
    if (sheet.empty() ? !tab.is_visible : tab.name != sheet) continue;
    Sheet one = book.read(tab);
    if (!tokenizer::is_valid_utf8(one.csv)) refuse("{}: a cell is not valid text; save the workbook again", name);
    if (!sheet.empty()) return one;
    const TableHeader header = find_table_header(one.csv, wanted);
    const int rank = header.wanted_columns > 0 ? 3 : header.columns > 1 ? 2 : one.csv.empty() ? 0 : 1;
    if (rank > best_rank) {
      best_rank = rank;
      best = std::move(one);
      candidates.clear();
    }
    if (rank == best_rank && rank > 0) candidates.push_back(tab.name);
  }
  if (!sheet.empty()) refuse("{}: has no sheet `{}`; set the data set's `name` to one of {}", name, sheet, listed(all));
  if (candidates.size() > 1)
    refuse("{}: has data on the sheets {}; set the data set's `name` to one, or to a list of them", name,
           listed(candidates));
  return best;
}

}  // namespace burnish
