#pragma once

#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/detail/stream_table.hpp>
#include <cudrive/lifetime/fence.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <cuda.h>

#include <source_location>

namespace cudrive::inline v2::detail {

/// What the copies of a `stream` share.
class stream_state final : public resource {
public:
    stream_state(context_state& home, CUstream handle, bool borrowed)
        : resource{*home.device, release_mode::at_once},
          line{make_ref<timeline>(home, handle, borrowed)},
          table_{&stream_table::of(home)} {
        line->owner = this;
    }

    ~stream_state() override {
        if (!process::self().threads_lost()) table_->remove(*line);
    }

    /// A new stream, which does not synchronise with the legacy one.
    static ref<stream_state> create(context_state& home, int priority, std::source_location where) {
        const auto op = operation::inside(home, "creating a stream", where);
        CUstream handle = nullptr;
        op.call(cu::StreamCreateWithPriority, &handle, CU_STREAM_NON_BLOCKING, priority);
        ref<stream_state> made;
        const scope_fail undo{[&] {
            if (!made) cu::StreamDestroy(handle);
        }};
        made = make_ref<stream_state>(home, handle, false);
        op.call(cu::StreamGetId, handle, &made->line->id);
        made->table_->add(*made->line);
        return made;
    }

    static ref<stream_state> borrow(context_state& home, CUstream handle) {
        if (ref<counted> known = stream_table::of(home).find(handle, home)) {
            return ref<stream_state>::adopt(static_cast<stream_state*>(known.release()));
        }
        auto made = make_ref<stream_state>(home, handle, true);
        made->table_->add(*made->line);
        return made;
    }

    const ref<timeline> line;

private:
    // Those that it has used cannot ask a stream that is gone, so it leaves them its last marker.
    readiness poll() noexcept override {
        line->close();
        return line->unique() ? readiness::ready : last_work_.poll(*line);
    }

    void release() override {
        line->finish();
        if (line->borrowed) return;
        operation{*line->context().device, "destroying a stream"}.call(cu::StreamDestroy,
                                                                       line->handle());
    }

    stream_table* table_;
    fence last_work_;
};

}  // namespace cudrive::inline v2::detail
