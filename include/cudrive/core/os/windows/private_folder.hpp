#pragma once

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/os/windows/calls.hpp>
#include <cudrive/core/os/windows/file.hpp>
#include <cudrive/core/os/windows/path.hpp>
#include <cudrive/core/os/windows/text.hpp>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::os {

namespace win32 {

using account = fixed_text<255>;

/// A SID as text, such as "S-1-5-18".
inline account account_of(void* sid) noexcept {
    account result;
    if (char* text = nullptr; account_text(sid, &text) != 0) {
        result.append(text);
        free_local(text);
    }
    return result;
}

inline account this_user() noexcept {
    constexpr u32 to_query = 8;
    constexpr int its_user = 1;
    void* token = nullptr;
    if (open_token(this_process(), to_query, &token) == 0) return {};
    std::array<void*, 16> user{};  // the first points to the SID, which follows
    u32 size = sizeof user;
    const bool known = token_property(token, its_user, user.data(), size, &size) != 0;
    close(token);
    return known ? account_of(user[0]) : account{};
}

/// The user; the system and the administrators, who can do anything anyway; or a file's owner.
inline bool is_trusted(void* sid, const account& user) noexcept {
    const account who = account_of(sid);
    const std::string_view text = who.view();
    return !who.empty() && (text == user.view() || text == "S-1-5-18" || text == "S-1-5-32-544" ||
                            text == "S-1-3-0" || text == "S-1-3-4");
}

inline bool is_private(void* folder) noexcept {
    constexpr int of_a_file = 1;
    constexpr u32 owner_and_rules = 5;
    constexpr u32 any_change = 0x500D'0156;  // to write, add or remove, or to change these rights
    constexpr int denial = 1;
    void* owner = nullptr;
    void* rules = nullptr;
    void* descriptor = nullptr;
    if (get_security(folder, of_a_file, owner_and_rules, &owner, nullptr, &rules, nullptr,
                     &descriptor) != 0) {
        return false;
    }
    const account user = this_user();
    bool safe = rules != nullptr && is_trusted(owner, user);  // without rules, all is allowed
    access_rule* rule = nullptr;
    for (u32 i = 0; safe && get_rule(rules, i, &rule) != 0; ++i) {
        safe = rule->kind == denial || (rule->rights & any_change) == 0 ||
               is_trusted(&rule->account, user);
    }
    free_local(descriptor);
    return safe;
}

}  // namespace win32

inline void make_private_folder(const std::string& path) noexcept {
    // It inherits nothing, and it and all within it are for the user and the system.
    fixed_text<511> rules;
    rules.append("D:P(A;OICI;FA;;;", win32::this_user().view(), ")(A;OICI;FA;;;SY)");
    win32::security wanted;
    if (win32::parse_security(rules.c_str(), 1, &wanted.descriptor, nullptr) == 0) return;
    win32::make_folder(win32::system_path(path.c_str()).data(), &wanted);
    win32::free_local(wanted.descriptor);
}

/// Its files go by their paths. That is safe because nobody can rename it while it is open.
class private_folder {
public:
    private_folder() = default;

    explicit private_folder(const std::string& path) {
        if (!exists(path.c_str())) make_private_folder(path);
        enter(real_path(path.c_str()).c_str());
    }

    private_folder(const private_folder& parent, const std::string& name) {
        const std::string path = parent.path_of(name);
        if (!exists(path.c_str())) make_private_folder(path);
        enter(path);
    }

    explicit operator bool() const noexcept { return static_cast<bool>(self_); }

    [[nodiscard]] std::string own_path() const { return path_; }

    [[nodiscard]] file open(const std::string& name, opening how) const {
        return {path_of(name), how, win32::link_itself};
    }

    void remove(const std::string& name) const { win32::remove(system_path_of(name).data()); }

    /// It fails while the file to be replaced is open.
    [[nodiscard]] bool move(const std::string& name, const private_folder& to,
                            const std::string& new_name) const {
        constexpr win32::u32 replacing = 1;
        return win32::move(system_path_of(name).data(), to.system_path_of(new_name).data(),
                           replacing) != 0;
    }

    void touch(const std::string& name) const {
        constexpr win32::u32 to_set_dates = 0x100;
        const file target{win32::open(system_path_of(name).data(), to_set_dates, win32::share_all,
                                      nullptr, win32::open_existing, win32::link_itself, nullptr)};
        win32::u64 now = 0;
        win32::time_now(&now);
        win32::set_dates(target.native(), nullptr, &now, &now);
    }

    template <class = void>
    [[nodiscard]] std::vector<std::pair<std::string, file_status>> files() const {
        std::vector<std::pair<std::string, file_status>> all;
        win32::listed_file each;
        void* first = win32::list_first(system_path_of("*").data(), &each);
        if (!win32::is_valid(first)) return all;
        const std::unique_ptr<void, decltype(&win32::close_list)> list{first, win32::close_list};
        do {
            if ((each.attributes & (win32::folder_attribute | win32::link_attribute)) != 0)
                continue;
            all.emplace_back(win32::narrowed(each.name.data()).view(),
                             file_status{.kind = file_kind::regular,
                                         .size = each.size.high_first(),
                                         .modified = file::time_from(each.written.low_first())});
        } while (win32::list_next(list.get(), &each) != 0);
        return all;
    }

private:
    void enter(const std::string& path) {
        file folder{win32::open(win32::system_path(path.c_str()).data(), win32::reading,
                                win32::share_all_but_removal, nullptr, win32::open_existing,
                                win32::folders_too | win32::link_itself, nullptr)};
        win32::file_facts facts;
        if (win32::get_facts(folder.native(), &facts) == 0 ||
            (facts.attributes & win32::folder_attribute) == 0 ||
            (facts.attributes & win32::link_attribute) != 0 ||
            !win32::is_private(folder.native())) {
            return;
        }
        path_ = path;
        self_ = std::move(folder);
    }

    /// Empty, which names nothing, unless the folder is open.
    [[nodiscard]] std::string path_of(const std::string& name) const {
        return self_ ? path_ + '/' + name : std::string{};
    }

    [[nodiscard]] win32::wide_text system_path_of(const std::string& name) const {
        return win32::system_path(path_of(name).c_str());
    }

    std::string path_;
    file self_;
};

}  // namespace cudrive::inline v2::detail::os
