#include "report/html.h"

#include <fmt/core.h>

namespace burnish::report {
namespace {

constexpr std::string_view kStyle =
#include "report_style.inc"
    ;

constexpr std::string_view kOpening = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="Burnish">
)";

}  // namespace

std::string escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "<>&\"'";
  std::string html;
  for (const char c : text)
    html += kSpecial.find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", static_cast<int>(c));
  return html;
}

std::string card(std::string_view html) { return fmt::format("<div class=\"card\">{}</div>\n", html); }

std::string whole_page(std::string_view title, std::string_view body, int refresh_seconds) {
  std::string html(kOpening);
  html += R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";
  if (refresh_seconds > 0) html += fmt::format("<meta http-equiv=\"refresh\" content=\"{}\">\n", refresh_seconds);
  return html + fmt::format("<title>{}</title>\n<style>\n{}</style></head>\n<body>\n{}</body></html>\n", escaped(title),
                            kStyle, body);
}

bool is_html_page(std::string_view text) { return text.starts_with(kOpening); }

}  // namespace burnish::report
