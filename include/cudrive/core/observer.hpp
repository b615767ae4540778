#pragma once

#include <cudrive/core/intrusive_list.hpp>

namespace cudrive::inline v2::detail {

/// A wait that is listed with what it depends on, and looks again when that changes.
class observer : public list_hook<observer> {
public:
    /// Runs on any thread, under the lock of that list.
    virtual void changed() noexcept = 0;

protected:
    ~observer() = default;
};

}  // namespace cudrive::inline v2::detail
