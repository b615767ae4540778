/// The name of an `extern "C"` kernel says nothing of its parameters. So the compiler is made to
/// leave their types in the image, where kernel/detail/signatures.hpp finds them.
#pragma once

#include <cudrive/core/error.hpp>

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>

namespace cudrive::inline v2::detail {

/// The file that the compiler's messages give for a probe.
inline constexpr std::string_view probe_file = "<signatures>";

/// Code to follow a source. For each of `names` that is one function, it defines a byte whose
/// symbol has that name and the function's type. The others need not exist. tools/cudrive-embed
/// writes the same. The warnings that it turns off are for deprecated kernels.
template <class = void>
std::string signature_probe(const std::set<std::string>& names) {
    if (names.empty()) return {};
    std::string text = concat("\n\n#line 1 \"", probe_file, R"("
#pragma nv_diag_suppress 1215, 1444
namespace cudrive_absent { struct cudrive_none; }
namespace cudrive_probe {
using namespace cudrive_absent;
template <class _Any, class... _Ps> __device__ auto cudrive_type(_Any, void (*__f)(_Ps...)) -> decltype(__f);
}
)");
    std::size_t count = 0;
    for (const std::string& name : names) {
        const std::string probe = concat("cudrive_", ++count);
        text += concat("namespace cudrive_absent { __device__ int (", name,
                       ")(cudrive_none*); }\n"
                       "namespace cudrive_probe { template <class _Any> __device__ auto ",
                       probe, "(_Any __any, int) -> decltype(cudrive_type(__any, &", name,
                       ")); __device__ void ", probe,
                       "(int, long); }\n"
                       "namespace cudrive_kernel { template <class> __device__ char ",
                       name, "; template __device__ char ", name,
                       "<decltype(cudrive_probe::", probe, "(0, 0))>; }\n");
    }
    return text;
}

/// The declarations in `ptx` of the `extern "C"` kernels that are not among the `probed`, such as
/// those that macros name. They tell less, but still integers from floating-point numbers.
template <class = void>
std::string c_entries(std::string_view ptx, const std::set<std::string>& probed) {
    constexpr std::string_view start = ".entry ";
    std::string found;
    for (auto at = ptx.find(start); at != std::string_view::npos; at = ptx.find(start, at)) {
        const std::string_view entry =
            ptx.substr(at, std::min(ptx.find(')', at), ptx.size()) - at + 1);
        const std::string name{entry.substr(start.size(), entry.find('(') - start.size())};
        if (!name.starts_with("_Z") && !probed.contains(name)) found += entry;
        at += entry.size();
    }
    return found;
}

}  // namespace cudrive::inline v2::detail
