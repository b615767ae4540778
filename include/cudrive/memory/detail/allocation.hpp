#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/last_resort.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory/memory_kind.hpp>

#include <cstddef>
#include <limits>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// Where one allocation of a kind comes from, and how it goes back. Each kind defines:
///
///     allocating                             what an error says was being done
///     allocate(bytes, home, site, from...)   gives the memory
///     free(memory, bytes, context)           a release job calls it, once no work uses the memory
///     free_in_stream_order(memory, bytes, uses)   optional; true if it spared that job
template <memory_kind Kind>
class memory_source;

/// The untyped body of a buffer: memory that is released after all the work that uses it.
template <class Source>
class allocation {
public:
    allocation() = default;

    template <class... From>
    allocation(const stream_ref& home, std::size_t count, std::size_t element_size,
               std::source_location where, const From&... from)
        : uses_{home}, bytes_{count * element_size} {
        const stream_operation op{home, Source::allocating, where};
        stream_uses::refuse_per_thread(home, op);
        if (count > max_bytes / element_size) {
            op.refuse(std::errc::value_too_large, "the size of ", count, " elements of ",
                      element_size, " bytes overflows");
        }
        if (count > 0) data_ = source_.allocate(bytes_, home, op, from...);
    }

    allocation(allocation&& other) noexcept
        : uses_{std::move(other.uses_)},
          bytes_{std::exchange(other.bytes_, 0)},
          data_{std::exchange(other.data_, nullptr)},
          source_{std::exchange(other.source_, {})} {}

    allocation& operator=(allocation other) noexcept {
        std::swap(uses_, other.uses_);
        std::swap(bytes_, other.bytes_);
        std::swap(data_, other.data_);
        std::swap(source_, other.source_);
        return *this;
    }

    ~allocation() {
        const auto& home = uses_.home();
        if (data_ == nullptr || !home || !home->context->status().intact()) return;
        reporting_errors([&] {
            if constexpr (requires { &Source::free_in_stream_order; }) {
                if (source_.free_in_stream_order(data_, bytes_, uses_)) return;
            }
            release_queues::of(*home->context->device)
                .releases.submit(make_job<retirement>(*home, *this));
        });
    }

    [[nodiscard]] void* data() const noexcept { return data_; }
    [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
    [[nodiscard]] const stream_uses& uses() const noexcept { return uses_; }
    [[nodiscard]] const Source& source() const noexcept { return source_; }

private:
    static constexpr std::size_t max_bytes = std::numeric_limits<std::ptrdiff_t>::max();

    struct retirement final : release_after_uses, last_resort {
        retirement(const stream_ref& home, allocation& dropped) noexcept
            : context{home.context},
              data{dropped.data_},
              bytes{dropped.bytes_},
              source{std::exchange(dropped.source_, {})} {
            follow(dropped.uses_);
        }

        void release() override { source.free(data, bytes, *context); }

        context_state* context;
        void* data;
        std::size_t bytes;
        Source source;
    };

    stream_uses uses_;
    std::size_t bytes_ = 0;
    void* data_ = nullptr;
    Source source_;
};

}  // namespace cudrive::inline v2::detail
