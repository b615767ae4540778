#pragma once

#include <cudrive/async/detail/promise.hpp>
#include <cudrive/core/error.hpp>

#include <exception>
#include <stop_token>

namespace cudrive::inline v2::detail {

/// The environment for tasks that can be stopped on their own, and stop with their parent too.
class child_stop {
public:
    explicit child_stop(const environment& parent)
        : env_{parent.loop, source_.get_token(), parent.context},
          link_{parent.stop, forward{&source_}} {}

    [[nodiscard]] const environment& env() const noexcept { return env_; }
    void request() noexcept { source_.request_stop(); }

private:
    struct forward {
        void operator()() const noexcept { source->request_stop(); }
        std::stop_source* source;
    };

    std::stop_source source_;
    environment env_;
    std::stop_callback<forward> link_;
};

}  // namespace cudrive::inline v2::detail
