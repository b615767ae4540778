#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// A header that a text names.
struct header_mention {
    std::string name;
    bool quoted = false;
    bool included = false;  ///< by `#include`, and not merely asked about
    std::size_t begin = 0;  ///< where the name is in the text, with its delimiters
    std::size_t end = 0;
};

struct scanned_text {
    std::vector<header_mention> mentions;
    /// It has something whose outcome the text does not tell: `#include MACRO`, or `__TIME__`.
    bool unpredictable = false;
    bool computes_includes = false;            ///< it has `#include MACRO`
    std::size_t preamble = std::string::npos;  ///< the length of the directives that it begins with
    bool has_c_linkage = false;                ///< it has `extern "`
    std::vector<std::string>
        kernels;  ///< its `__global__` functions outside namespaces, and perhaps other names
};

/// Finds the headers that a text may reach. It evaluates no conditions, so it finds those of every
/// branch. Lines must end in line feeds.
template <class = void>
class include_scanner {
public:
    [[nodiscard]] static scanned_text scan(std::string_view text) {
        include_scanner scanner{text};
        while (scanner.at_ < scanner.text_.size()) scanner.step();
        return std::move(scanner.found_);
    }

private:
    static constexpr auto npos = std::string::npos;

    explicit include_scanner(std::string_view text) {
        // Trigraphs for '#' and '\', which count before C++17.
        found_.unpredictable = text.find("?\?=") != npos || text.find("?\?/") != npos;
        for (auto splice = text.find("\\\n"); splice != npos; splice = text.find("\\\n")) {
            text_ += text.substr(0, splice);
            splices_.push_back(text_.size());
            text.remove_prefix(splice + 2);
        }
        text_ += text;
    }

    static bool is_digit(char c) noexcept { return c >= '0' && c <= '9'; }

    static bool in_word(char c) noexcept {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' ||
               c == '$' || static_cast<unsigned char>(c) > 127;
    }

    [[nodiscard]] char peek(std::size_t ahead = 0) const noexcept {
        return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\n';
    }

    void skip_past(std::string_view ending, std::size_t from) noexcept {
        const auto found = text_.find(ending, from);
        at_ = found == npos ? text_.size() : found + ending.size();
    }

    /// Spaces and comments, up to the end of the line.
    void skip_blanks() noexcept {
        for (;;) {
            const char c = peek();
            if (c == ' ' || c == '\t' || c == '\f' || c == '\v' || c == '\r') {
                ++at_;
            } else if (c == '/' && peek(1) == '*') {
                skip_past("*/", at_ + 2);
            } else if (c == '/' && peek(1) == '/') {
                at_ = std::min(text_.find('\n', at_), text_.size());
            } else {
                return;
            }
        }
    }

    /// A lone apostrophe, as in prose under `#if 0`, ends with its line.
    void skip_literal() noexcept {
        const char quote = text_[at_++];
        while (peek() != quote && peek() != '\n') at_ += peek() == '\\' ? 2U : 1U;
        if (peek() == quote) ++at_;
    }

    /// An identifier, or a number with its digit separators.
    std::string_view word() noexcept {
        const std::size_t begin = at_;
        const bool number = is_digit(peek());
        while (in_word(peek()) ||
               (number && (peek() == '.' || (peek() == '\'' && in_word(peek(1)))))) {
            ++at_;
        }
        return std::string_view{text_}.substr(begin, at_ - begin);
    }

    void step() {
        skip_blanks();
        const char c = peek();
        const bool first = std::exchange(line_start_, c == '\n');
        const bool begins_directive = first && (c == '#' || (c == '%' && peek(1) == ':'));
        if (first && c != '\n' && !begins_directive)
            found_.preamble = std::min(found_.preamble, before_splicing(at_));
        if (begins_directive) {
            at_ += c == '#' ? 1U : 2U;
            directive();
        } else if (c == '"' || c == '\'') {
            skip_literal();
        } else if (in_word(c)) {
            identifier(word());
        } else {
            if (c == '\n') in_macro_ = false;
            if (c == '{' && (names_namespace_ || namespace_depth_ > 0)) ++namespace_depth_;
            if (c == '}' && namespace_depth_ > 0) --namespace_depth_;
            if (c == '{' || c == ';') {
                kernel_depth_ = -1;
                names_namespace_ = false;
            }
            if (kernel_depth_ >= 0 && (c == '(' || c == ')')) kernel_depth_ += c == '(' ? 1 : -1;
            ++at_;
        }
    }

    void directive() {
        skip_blanks();
        const std::string_view name = word();
        if (name == "include") {
            header_name(true);
        } else if (name == "include_next" || name == "embed") {
            found_.unpredictable = true;
        } else if (name == "define") {
            in_macro_ = true;
            skip_blanks();
            word();
        }
    }

    void identifier(std::string_view name) {
        if (peek() == '"' &&
            (name == "R" || name == "LR" || name == "uR" || name == "UR" || name == "u8R")) {
            const auto open = text_.find_first_of("( \n", at_);
            if (open != npos && text_[open] == '(') {
                skip_past(')' + text_.substr(at_ + 1, open - at_ - 1) + '"', open);
            }
        } else if (name == "__DATE__" || name == "__TIME__" || name == "__TIMESTAMP__" ||
                   name == "__has_include_next" || name == "__has_embed") {
            found_.unpredictable = true;
        } else if (name.starts_with("__has_include") || name.ends_with("_HAS_INCLUDE")) {
            // In a macro, the answer depends on the file that expands it.
            if (in_macro_) found_.unpredictable = true;
            skip_blanks();
            if (peek() != '(') return;
            ++at_;
            header_name(false);
        } else if (name == "__global__") {
            kernel_depth_ = in_macro_ || namespace_depth_ > 0 ? -1 : 0;
        } else if (name == "namespace") {
            names_namespace_ = true;
        } else if (name == "extern") {
            skip_blanks();
            found_.has_c_linkage = found_.has_c_linkage || peek() == '"';
        } else if (kernel_depth_ == 0 && !name.starts_with("__") && name != "noexcept" &&
                   name != "requires") {
            const std::size_t next = text_.find_first_not_of(" \t\n", at_);
            if (next != npos && text_[next] == '(') found_.kernels.emplace_back(name);
        }
    }

    void header_name(bool included) {
        skip_blanks();
        const bool quoted = peek() == '"';
        const auto last = text_.find_first_of(quoted ? "\"\n" : ">\n", at_ + 1);
        if ((!quoted && peek() != '<') || last == npos || text_[last] == '\n') {
            found_.unpredictable = true;
            if (included) found_.computes_includes = true;
            return;
        }
        found_.mentions.push_back({text_.substr(at_ + 1, last - at_ - 1), quoted, included,
                                   before_splicing(at_), before_splicing(last) + 1});
        at_ = last + 1;
    }

    [[nodiscard]] std::size_t before_splicing(std::size_t offset) const noexcept {
        const auto passed = std::upper_bound(splices_.begin(), splices_.end(), offset);
        return offset + (2 * static_cast<std::size_t>(passed - splices_.begin()));
    }

    std::string text_;  ///< with continued lines joined
    std::vector<std::size_t> splices_;
    std::size_t at_ = 0;
    bool line_start_ = true;
    bool in_macro_ = false;
    bool names_namespace_ = false;
    int namespace_depth_ = 0;  ///< of braces, from the outermost namespace on
    int kernel_depth_ =
        -1;  ///< of parentheses since `__global__`; negative outside such a declaration
    scanned_text found_;
};

}  // namespace cudrive::inline v2::detail
