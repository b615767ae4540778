#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/file.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/text.hpp>
#include <cudrive/jit/compile_options.hpp>
#include <cudrive/jit/detail/cache_entry.hpp>
#include <cudrive/jit/detail/command_line.hpp>
#include <cudrive/jit/detail/file_names.hpp>
#include <cudrive/jit/detail/include_scanner.hpp>
#include <cudrive/jit/detail/nvrtc_program.hpp>
#include <cudrive/jit/detail/standard_headers.hpp>
#include <cudrive/jit/detail/toolkit_headers.hpp>
#include <cudrive/jit/installation.hpp>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Follows a source's includes as NVRTC will: headers in memory by their exact names, then for a
/// quoted name the includer's folder, then the search path. Our standard headers come between the
/// user's folders and the toolkit's. It yields the cache's key.
template <class Deferred = void>
class header_survey {
public:
    /// With `only_headers`, the key leaves out the source after its first directives, and so is the
    /// same for the variants of a kernel.
    header_survey(const jit::header& outermost, const jit::compile_options& how,
                  const command_line<Deferred>& line, const toolkit_headers<Deferred>& toolkit,
                  std::source_location where, bool only_headers = false)
        : how_{&how},
          line_{&line},
          toolkit_{&toolkit},
          where_{where},
          cacheable_{how.cache && line.cacheable} {
        for (const std::string& folder : line.folders) {
            search_path_.push_back({folder, toolkit.owns(folder)});
        }
        for (const std::string& folder : toolkit.folders) {
            search_path_.push_back({folder, true});
        }
        key_.add("compiled").add(toolkit.compiler).add_all(toolkit.folders);
        key_.add_all(line.flags).add_all(line.folders).add_all(line.pre_includes);
        if (!only_headers) key_.add_all(how.name_expressions);
        key_.add(little_endian(static_cast<unsigned>(how.output)));

        const bool renamed = !how.name.empty() && how.name != outermost.name;
        texts_.push_back({outermost.name, (renamed ? naming(how.name) : "") + outermost.text});
        for (const jit::header& each : how.headers) {
            if (!in_memory_.insert(each.name).second) {
                refuse(std::errc::invalid_argument, where, "two headers are named '", each.name,
                       "'");
            }
            texts_.push_back(
                {each.name,
                 clean_source(each.text, concat("the header '", each.name, "'"), where)});
        }
        key_.add(little_endian(texts_.size()));
        for (const text& each : texts_) {
            const bool cut = only_headers && &each == &texts_.front();
            const std::size_t length =
                cut ? include_scanner<Deferred>::scan(each.content).preamble : std::string::npos;
            key_.add(each.path).add(std::string_view{each.content}.substr(0, length));
        }

        for (const std::string& name : line.pre_includes) pre_includes_.push_back(find(name, ""));
        do {
            for (; scanned_ < texts_.size(); ++scanned_) scan(texts_[scanned_]);
            find_what_the_toolkit_seeks();
        } while (scanned_ < texts_.size());
        if (line.records_working_folder || needs_cleaning_) key_.add(resolved("."));
        if (!toolkit_reach_.state.empty()) key_.add(toolkit_reach_.state);
    }

    /// Whether the key covers all that the result depends on.
    [[nodiscard]] bool cacheable() const noexcept { return cacheable_; }

    [[nodiscard]] std::string key() const { return key_.key(); }

    /// Whether no file was touched between the two surveys, even to be put back as it was.
    [[nodiscard]] bool untouched_since(const header_survey& earlier) const {
        return cacheable_ && stamps_ == earlier.stamps_;
    }

    [[nodiscard]] bool same_as(const header_survey& earlier) const {
        return untouched_since(earlier) && key() == earlier.key();
    }

    /// NVRTC misreads some files, and some names. If one is reached, all the user's files are
    /// handed over in memory, cleaned, and each `#include` is pointed at the file's full path.
    /// Those of standard headers are pointed at ours: under their own names, ours would hide the
    /// toolkit's files of the same names from each other.
    [[nodiscard]] nvrtc_input input() const {
        nvrtc_input made{.flags = line_->flags};
        for (const place& each : search_path_)
            made.flags.push_back("--include-path=" + readable_folder(each.folder));
        for (std::size_t i = 0; i < pre_includes_.size(); ++i) {
            const bool redirect = pre_includes_[i] != nullptr && is_handed_over(*pre_includes_[i]);
            made.flags.push_back("--pre-include=" + (redirect ? name_in_memory(*pre_includes_[i])
                                                              : line_->pre_includes[i]));
        }
        for (const text& each : texts_) {
            if (!is_handed_over(each)) continue;
            jit::header given{each.path, redirected(each)};
            if (each.on_disk || &each == &texts_.front()) given.name = name_in_memory(each);
            if (would_be_garbled(each.path) || each.path.starts_with('-') || has_quote(each.path)) {
                given.text.insert(0, naming(each.path));
            }
            if (&each == &texts_.front()) {
                made.source = std::move(given);
            } else {
                made.headers.push_back(std::move(given));
            }
        }
        if (has_c_linkage_) made.kernels = kernels_;
        return made;
    }

private:
    struct place {
        std::string folder;
        bool toolkit;
    };

    struct text {
        std::string path;
        std::string content;
        bool on_disk = false;
        std::vector<std::pair<header_mention, const text*>> includes{};
    };

    [[nodiscard]] bool is_handed_over(const text& file) const noexcept {
        return !file.on_disk || needs_cleaning_;
    }

    /// The text of our header of this name, or null. The toolkit's `cuda.h` is the better one
    /// where it compiles.
    [[nodiscard]] const std::string* standard_text(const std::string& name) const {
        const auto& all = standard_headers<Deferred>::all(nvrtc_library.version());
        const auto found = all.find(name);
        if (found == all.end() || (name == "cuda.h" && line_->takes_host_functions)) return nullptr;
        return &found->second;
    }

    static std::string in_full(const std::string& path) {
        return os::is_absolute(path) ? path : resolved(".") + '/' + path;
    }

    static std::string name_in_memory(const text& file) {
        return readable_name(file.on_disk ? in_full(file.path) : file.path, file.on_disk);
    }

    /// Line information has each file's full path.
    [[nodiscard]] bool has_quote(const std::string& path) const {
        return (line_->records_working_folder ? in_full(path) : path).find('"') !=
               std::string::npos;
    }

    /// The assembler ends a file's name at any quote, escaped or not, and reads on as PTX.
    [[nodiscard]] std::string naming(std::string path) const {
        if (line_->records_working_folder && has_quote(path)) {
            path = in_full(path);
            std::replace(path.begin(), path.end(), '"', '\'');
        }
        return line_directive(path);
    }

    [[nodiscard]] std::string redirected(const text& includer) const {
        std::string result;
        std::size_t copied = 0;
        for (const auto& [mention, file] : includer.includes) {
            if (!is_handed_over(*file)) continue;
            result.append(includer.content, copied, mention.begin - copied);
            for (std::size_t i = mention.begin; i < mention.end; ++i) {
                if (includer.content[i] == '\n') result += "\\\n";
            }
            result += concat("\"", name_in_memory(*file), "\"");
            copied = mention.end;
        }
        return result.append(includer.content, copied);
    }

    /// Whether `bytes` have more than the CRLF and missing last newline that NVRTC copes with.
    static bool would_be_misread(std::string_view bytes) noexcept {
        for (auto at = bytes.find('\r'); at != std::string_view::npos;
             at = bytes.find('\r', at + 1)) {
            if (!bytes.substr(at).starts_with("\r\n")) return true;
        }
        return bytes.starts_with("\xEF\xBB\xBF") || bytes.ends_with('\x1A') ||
               bytes.ends_with('\0');
    }

    void scan(text& includer) {
        scanned_text found = include_scanner<Deferred>::scan(includer.content);
        if (found.unpredictable) cacheable_ = false;
        has_c_linkage_ = has_c_linkage_ || found.has_c_linkage;
        kernels_.insert(found.kernels.begin(), found.kernels.end());
        std::optional<std::string> beside;
        if (line_->searches_beside_includer) beside = os::folder_of(includer.path);
        for (header_mention& mention : found.mentions) {
            const text* file =
                find(mention.name, mention.quoted ? beside : std::nullopt, mention.included);
            if (file != nullptr && mention.included) {
                if (includer.on_disk && !file->on_disk) needs_cleaning_ = true;
                includer.includes.emplace_back(std::move(mention), file);
            }
        }
    }

    /// Adds the outcome of one look-up to the key. Null unless it is a file of the user's, or a
    /// standard header that is `included`.
    const text* find(const std::string& name, const std::optional<std::string>& beside,
                     bool included = true) {
        if (in_memory_.contains(name)) return nullptr;
        key_.add(name);
        const text* file = nullptr;
        const std::string* ours = included ? standard_text(name) : nullptr;
        if (os::is_absolute(name)) {
            if (look_at(name, false, file)) return file;
        } else {
            if (beside && look_at(*beside + name, false, file)) return file;
            for (const place& each : search_path_) {
                if (each.toolkit && ours != nullptr) continue;
                if (look_at(each.folder + '/' + name, each.toolkit, file)) return file;
            }
        }
        if (ours != nullptr) {
            const text*& made = standard_[name];
            if (made == nullptr) {
                key_.add(*ours);
                made = &texts_.emplace_back(text{"cudrive/std/" + name, *ours});
            }
            return made;
        }
        key_.add("");
        return nullptr;
    }

    /// Whether the search ends at `path`.
    bool look_at(const std::string& path, bool toolkit, const text*& file) {
        const auto status = os::status_of(path);
        if (!status) {
            const std::error_code why = os::last_error();
            cacheable_ &=
                why == std::errc::no_such_file_or_directory || why == std::errc::not_a_directory;
            return false;
        }
        if (status->kind == os::file_kind::folder) return false;
        key_.add(path);
        if (toolkit) {
            key_.add(size_and_date(*status));
            if (std::count(toolkit_roots_.begin(), toolkit_roots_.end(), path) == 0) {
                toolkit_roots_.push_back(path);
            }
            return true;
        }

        // Through a link in another folder, the same file has other neighbours.
        const auto [known, added] =
            files_.try_emplace({id_of(concat(os::folder_of(path), ".")), status->id}, nullptr);
        if (added) known->second = read(path, *status);
        file = known->second;
        key_.add(file != nullptr ? file->path : "");
        return true;
    }

    const text* read(const std::string& path, const os::file_status& status) {
        if (status.kind != os::file_kind::regular || !os::file{path, os::opening::read}) {
            cacheable_ = false;
            return nullptr;
        }
        stamps_ +=
            concat(status.id.second, " ", status.changed.first, ".", status.changed.second, " ");
        try {
            const std::string bytes = read_file(path, where_);
            key_.add(bytes);
            needs_cleaning_ = needs_cleaning_ || would_be_misread(bytes) ||
                              would_be_garbled(path) ||
                              (line_->records_working_folder && has_quote(path));
            return &texts_.emplace_back(text{path, clean_source(bytes, "this file", where_), true});
        } catch (const error& refusal) {
            // It is an error only if the preprocessor does reach the file.
            needs_cleaning_ = true;
            std::string why = refusal.what();
            std::replace(why.begin(), why.end(), '\n', ' ');
            return &texts_.emplace_back(
                text{path, concat("#error ", why.substr(0, why.rfind(" [")), "\n"), true});
        }
    }

    /// The user's folders are searched for the toolkit's own includes too.
    void find_what_the_toolkit_seeks() {
        if (!cacheable_ || toolkit_roots_.size() == roots_followed_) return;
        roots_followed_ = toolkit_roots_.size();
        toolkit_reach_ = toolkit_->reach_of(toolkit_roots_, how_->stop, where_);
        for (const place& each : search_path_) {
            if (each.toolkit) continue;
            // The list leaves out what a header finds beside itself.
            if (!line_->searches_beside_includer) cacheable_ = false;
            std::string absent;  // names are sorted, so one miss of "cuda/" rules out hundreds
            for (const std::string& name : toolkit_reach_.names) {
                if (!absent.empty() && name.starts_with(absent)) continue;
                const std::string top = name.substr(0, name.find('/') + 1);
                const text* file = nullptr;
                if (!top.empty() && id_of(each.folder + '/' + top) == os::file_id{}) {
                    absent = top;
                } else if (name == top) {
                    cacheable_ = false;
                } else {
                    look_at(each.folder + '/' + name, false, file);
                }
            }
        }
    }

    const jit::compile_options* how_;
    const command_line<Deferred>* line_;
    const toolkit_headers<Deferred>* toolkit_;
    std::source_location where_;
    bool cacheable_;
    bool needs_cleaning_ = false;

    std::vector<place> search_path_;
    std::deque<text> texts_;  ///< the source, the headers in memory, then those that are reached
    std::set<std::string> in_memory_;
    std::map<std::string, const text*> standard_;
    std::set<std::string> kernels_;
    bool has_c_linkage_ = false;
    std::size_t scanned_ = 0;
    std::map<std::pair<os::file_id, os::file_id>, const text*> files_;
    std::vector<const text*> pre_includes_;
    std::vector<std::string> toolkit_roots_;
    std::size_t roots_followed_ = 0;
    toolkit_reach toolkit_reach_;
    key_builder key_;
    std::string stamps_;
};

}  // namespace cudrive::inline v2::detail
