/// Has stdexec's stop requests end cudrive's waits and tasks, all of which are senders already.
/// Include it in every file that uses one as a sender, or awaits one in a coroutine of stdexec's.
#pragma once

#include <cudrive/async/detail/promise.hpp>

#include <stdexec/execution.hpp>

#include <concepts>
#include <memory>
#include <stop_token>
#include <utility>

namespace cudrive::inline v2::detail {

template <class Promise>
using stdexec_stop_token = stdexec::stop_token_of_t<stdexec::env_of_t<Promise&>>;

template <class Promise>
    requires(!std::derived_from<Promise, promise_base> &&
             !stdexec::unstoppable_token<stdexec_stop_token<Promise>>)
struct foreign_stop<Promise> final : stop_link {
    explicit foreign_stop(Promise& of)
        : callback_{stdexec::get_stop_token(stdexec::get_env(of)), pass_on{source}} {}

private:
    struct pass_on {
        // Stopping may end the wait, and so destroy this.
        void operator()() const noexcept { std::stop_source{to}.request_stop(); }
        std::stop_source to;
    };

    stdexec::stop_callback_for_t<stdexec_stop_token<Promise>, pass_on> callback_;
};

}  // namespace cudrive::inline v2::detail
