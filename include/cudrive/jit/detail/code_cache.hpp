#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/immortal.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/jit/cache_limits.hpp>
#include <cudrive/jit/detail/cache_entry.hpp>
#include <cudrive/jit/detail/disk_cache.hpp>
#include <cudrive/jit/detail/memory_cache.hpp>

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <source_location>
#include <stop_token>
#include <string>
#include <utility>

namespace cudrive::inline v2::detail {

struct cache_product {
    shared_code content;
    bool matches_key = true;  ///< false if its inputs changed while it was being made
};

/// Memory, then disk, then the work itself, which one thread does for all that want the same key.
/// The lock is never held across that work or the disk.
template <class Deferred = void>
class code_cache : immovable {
public:
    struct answer {
        shared_code content;
        bool hit;
    };

    static code_cache& self(std::source_location where) {
        process::self().require_running(where);
        process::self().watch();
        static immortal<code_cache> instance;
        return *instance;
    }

    /// `make` returns a `cache_product`. If it throws, a thread that was waiting takes over: the
    /// failure may be a stop request that is not its own.
    template <class Make>
    answer get(const std::string& key, const std::stop_token& stop, std::source_location where,
               const Make& make) {
        std::unique_lock lock{mutex_};
        for (;;) {
            if (shared_code known = memory_.find(key)) return {std::move(known), true};
            const auto running = jobs_.find(key);
            if (running == jobs_.end()) break;
            const std::shared_ptr<const job> other = running->second;
            if (!job_ended_.wait(lock, stop, [&] { return other->ended; })) throw cancelled{where};
            if (other->result) return {other->result, true};
        }
        const auto mine = std::make_shared<job>();
        jobs_.emplace(key, mine);
        lock.unlock();

        const scope_exit end_job{[&] {
            const std::lock_guard ending{mutex_};
            mine->ended = true;
            jobs_.erase(key);
            job_ended_.notify_all();
        }};
        const disk_cache<Deferred> files = disk();
        shared_code content = files.load(key);
        const bool hit = content != nullptr;
        if (!hit) {
            cache_product made = make();
            if (!made.matches_key) return {std::move(made.content), false};
            content = std::move(made.content);
            files.store(key, *content);
        }
        const std::lock_guard publishing{mutex_};
        mine->result = content;
        memory_.add(key, content, limits_.memory_bytes);
        return {std::move(content), hit};
    }

    jit::cache_limits exchange_limits(const jit::cache_limits& limits) {
        const std::lock_guard lock{mutex_};
        memory_.shrink_to(limits.memory_bytes);
        return std::exchange(limits_, limits);
    }

    [[nodiscard]] jit::cache_limits limits() {
        const std::lock_guard lock{mutex_};
        return limits_;
    }

    /// Says how much of the disk's limit goes to files other than entries.
    void set_aside(std::size_t bytes) {
        const std::lock_guard lock{mutex_};
        set_aside_ = bytes;
    }

    void set_folder(std::string path) {
        const std::lock_guard lock{mutex_};
        folder_ = path.empty() ? default_cache_folder() : std::move(path);
    }

    [[nodiscard]] std::string folder() {
        const std::lock_guard lock{mutex_};
        return folder_;
    }

    /// Opened for each use, so that the folder can be deleted under a running program.
    [[nodiscard]] disk_cache<Deferred> disk() {
        std::unique_lock lock{mutex_};
        const std::string path = folder_;
        const auto max_bytes = limits_.disk_bytes - std::min(set_aside_, limits_.disk_bytes / 2);
        lock.unlock();
        return {path, max_bytes};
    }

private:
    struct job {
        shared_code result;
        bool ended = false;
    };

    std::mutex mutex_;
    std::condition_variable_any job_ended_;
    std::map<std::string, std::shared_ptr<job>> jobs_;
    memory_cache<Deferred> memory_;
    jit::cache_limits limits_;
    std::size_t set_aside_ = 0;
    std::string folder_ = default_cache_folder();
};

}  // namespace cudrive::inline v2::detail
