// What the pages share.
#pragma once

#include <string>
#include <string_view>

namespace burnish::report {

std::string escaped(std::string_view text);
std::string card(std::string_view html);

/// It loads nothing and has no script. Above 0, a browser reloads it after so many seconds.
std::string whole_page(std::string_view title, std::string_view body, int refresh_seconds = 0);

/// Whether whole_page wrote this.
bool is_html_page(std::string_view text);

}  // namespace burnish::report
