#include "report/html_page.h"

#include <fmt/core.h>

#include "report/chart.h"
#include "report/html.h"

namespace burnish::report {
namespace {

struct Chart {
  std::string_view title;
  std::string_view name;  ///< The tag after "train/" or "eval/".
};

constexpr Chart kCharts[] = {{"Loss", "loss"},
                             {"Reward", "reward"},
                             {"Groups of equal rewards", "frac_reward_zero_std"},
                             {"Completion length", "completions/mean_length"},
                             {"Truncated completions", "completions/clipped_ratio"},
                             {"Entropy", "entropy"},
                             {"KL from the reference", "kl"},
                             {"KL from the teacher", "teacher_kl"},
                             {"Exact match", "exact_match"},
                             {"Number match", "number_match"},
                             {"Valid JSON", "json_valid"},
                             {"Macro F1", "macro_f1"},
                             {"Reward margin", "rewards/margins"},
                             {"Reward accuracy", "rewards/accuracies"},
                             {"Learning rate", "learning_rate"},
                             {"Gradient norm", "grad_norm"},
                             {"Tokens a second", "tokens_per_second"}};

std::string preformatted(std::string_view html) { return fmt::format("<pre>\n{}</pre>", html); }

std::string header(const RunView& run) {
  std::string html = fmt::format(
      R"(<h1>{}</h1><p class="faint">{}</p><p id="state">{}</p><div class="bar"><span class="first" style="width:{:.1f}%"></span></div>)",
      escaped(run.title), escaped(run.base_model), escaped(run.state),
      100.0 * static_cast<double>(run.step) / static_cast<double>(run.total_steps));
  html += R"(<div class="grid headlines">)";
  for (const auto& [name, value] : run.headlines)
    html += card(fmt::format(R"(<span class="faint">{}</span><b>{}</b>)", escaped(name), escaped(value)));
  return html + "</div>\n";
}

std::string charts(const RunView& run) {
  std::string html = R"(<div class="grid">)";
  for (const auto& [title, name] : kCharts) {
    std::vector<ChartLine> lines;
    for (const auto& [prefix, style] : {std::pair{"train", "first"}, {"eval", "second"}}) {
      const auto found = run.curves.find(fmt::format("{}/{}", prefix, name));
      if (found != run.curves.end()) lines.push_back({style, &found->second});
    }
    if (lines.empty()) continue;
    const std::string_view legend =
        lines.back().style == "second"
            ? R"(: <span class="first">training</span>, <span class="second">evaluation</span>)"
            : "";
    html +=
        card(fmt::format("<h3>{}{}</h3>{}", title, legend, draw_chart(lines, static_cast<double>(run.total_steps))));
  }
  return html + "</div>\n";
}

std::string memory_and_settings(const RunView& run) {
  std::string bar;
  std::string parts;
  for (size_t i = 0; i < run.memory.size(); ++i) {
    const auto& [name, share, size] = run.memory[i];
    bar += fmt::format(R"(<span class="part{}" style="width:{:.2f}%"></span>)", i, 100 * share);
    parts += fmt::format(R"(<tr><th><span class="part{}">&#9632;</span> {}<td>{})", i, escaped(name), escaped(size));
  }
  std::string settings;
  for (const auto& [name, value] : run.settings)
    settings += fmt::format("<tr><th>{}<td>{}", escaped(name), escaped(value));
  return fmt::format(
      "<h2>Memory</h2>{}<h2>Settings</h2>{}",
      card(fmt::format(R"(<p>{}</p><div class="bar">{}</div><table>{}</table>)", escaped(run.plan), bar, parts)),
      card(fmt::format("<table>{}</table>", settings)));
}

std::string notices(const RunView& run) {
  if (run.notices.empty()) return {};
  std::string html = "<h2>Notices</h2>";
  if (!run.quotes_data) return html + card("The log has notices. They may quote the data, so they are not shown here.");
  for (const std::string& notice : run.notices) html += card(preformatted(escaped(notice)));
  return html;
}

std::string data(const RunView& run) {
  if (!run.quotes_data) return {};
  std::string html = "<h2>Data</h2>" + card(preformatted(escaped(run.data_names + '\n' + run.audit)));
  html += R"(<h2>Samples</h2><p class="faint">What the model reads, with the <mark>trained tokens</mark> marked.</p>)";
  for (const Example& example : run.examples) {
    std::string text;
    for (const Example::Piece& piece : example.pieces)
      text += piece.trained ? "<mark>" + escaped(piece.text) + "</mark>" : escaped(piece.text);
    html += card(fmt::format("<h3>{}</h3>{}", escaped(example.origin), preformatted(text)));
  }
  return html;
}

}  // namespace

std::string html_page(const RunView& run) {
  const std::string body = header(run) + charts(run) + notices(run) + memory_and_settings(run) + data(run);
  return whole_page(run.title, body, run.is_running ? kRefreshSeconds : 0);
}

}  // namespace burnish::report
