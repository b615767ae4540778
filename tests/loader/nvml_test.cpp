#include <cudrive/api/nvml.hpp>
#include <cudrive/core/health_types.hpp>
#include <cudrive/notify/detail/nvml_calls.hpp>

#include "loader/fakes.hpp"
#include "loader/race.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>

namespace {
namespace nvml_test {

#if CUDRIVE_HAS_NVML

namespace api = cudrive::api;
namespace ours = cudrive::detail::nvml;

/// What one of our types stands for in nvml.h.
template <class Ours>
struct theirs : std::type_identity<Ours> {};
template <class Ours>
struct theirs<Ours*> : std::type_identity<typename theirs<Ours>::type*> {};
template <class Result, class... Args>
struct theirs<Result(Args...)>
    : std::type_identity<typename theirs<Result>::type(typename theirs<Args>::type...)> {};

#define STANDS_FOR(own, real)                       \
    template <>                                     \
    struct theirs<own> : std::type_identity<real> { \
        static_assert(sizeof(own) == sizeof(real)); \
    };
// NOLINTBEGIN(bugprone-sizeof-expression): two of them are handles
STANDS_FOR(ours::result, nvmlReturn_t)
STANDS_FOR(ours::clock, nvmlClockType_t)
STANDS_FOR(ours::sensor, nvmlTemperatureSensors_t)
STANDS_FOR(ours::ecc_error, nvmlMemoryErrorType_t)
STANDS_FOR(ours::ecc_period, nvmlEccCounterType_t)
STANDS_FOR(ours::device, nvmlDevice_t)
STANDS_FOR(ours::event_set, nvmlEventSet_t)
STANDS_FOR(ours::utilization, nvmlUtilization_t)
STANDS_FOR(ours::memory, nvmlMemory_v2_t)
STANDS_FOR(ours::event, nvmlEventData_t)
STANDS_FOR(int, nvmlPstates_t)
// NOLINTEND(bugprone-sizeof-expression)
#undef STANDS_FOR

template <class Ours, class Real>
bool same_function(const api::entry_point<Ours>& own, const api::entry_point<Real>& real) {
    static_assert(std::is_same_v<typename theirs<Ours>::type, Real>);
    return std::string{own.name()} == real.name();
}

template <class Ours, class Real>
constexpr bool same(Ours own, Real real) {
    return static_cast<std::uint64_t>(own) == static_cast<std::uint64_t>(real);
}

using cudrive::health_event_kind;
using cudrive::throttle_reason;

static_assert(same(ours::result::success, NVML_SUCCESS));
static_assert(same(ours::result::uninitialized, NVML_ERROR_UNINITIALIZED));
static_assert(same(ours::result::invalid_argument, NVML_ERROR_INVALID_ARGUMENT));
static_assert(same(ours::result::not_supported, NVML_ERROR_NOT_SUPPORTED));
static_assert(same(ours::result::not_found, NVML_ERROR_NOT_FOUND));
static_assert(same(ours::result::timeout, NVML_ERROR_TIMEOUT));
static_assert(same(ours::result::library_not_found, NVML_ERROR_LIBRARY_NOT_FOUND));
static_assert(same(ours::result::function_not_found, NVML_ERROR_FUNCTION_NOT_FOUND));
static_assert(same(ours::result::gpu_is_lost, NVML_ERROR_GPU_IS_LOST));
static_assert(same(ours::result::reset_required, NVML_ERROR_RESET_REQUIRED));
static_assert(same(ours::result::out_of_memory, NVML_ERROR_MEMORY));
static_assert(same(ours::clock::sm, NVML_CLOCK_SM));
static_assert(same(ours::clock::memory, NVML_CLOCK_MEM));
static_assert(same(ours::sensor::die, NVML_TEMPERATURE_GPU));
static_assert(same(ours::ecc_error::corrected, NVML_MEMORY_ERROR_TYPE_CORRECTED));
static_assert(same(ours::ecc_error::uncorrected, NVML_MEMORY_ERROR_TYPE_UNCORRECTED));
static_assert(same(ours::ecc_period::since_driver_load, NVML_VOLATILE_ECC));
static_assert(same(ours::unknown_performance_state, NVML_PSTATE_UNKNOWN));
static_assert(same(ours::memory{}.version, nvmlMemory_v2));

static_assert(offsetof(ours::utilization, memory) == offsetof(nvmlUtilization_t, memory));
static_assert(offsetof(ours::memory, total) == offsetof(nvmlMemory_v2_t, total));
static_assert(offsetof(ours::memory, free) == offsetof(nvmlMemory_v2_t, free));
static_assert(offsetof(ours::memory, used) == offsetof(nvmlMemory_v2_t, used));
static_assert(offsetof(ours::event, kind) == offsetof(nvmlEventData_t, eventType));
static_assert(offsetof(ours::event, xid) == offsetof(nvmlEventData_t, eventData));

static_assert(same(health_event_kind::corrected_ecc_error, nvmlEventTypeSingleBitEccError));
static_assert(same(health_event_kind::uncorrected_ecc_error, nvmlEventTypeDoubleBitEccError));
static_assert(same(health_event_kind::performance_state_change, nvmlEventTypePState));
static_assert(same(health_event_kind::xid_error, nvmlEventTypeXidCriticalError));
static_assert(same(health_event_kind::clock_change, nvmlEventTypeClock));
static_assert(same(health_event_kind::power_source_change, nvmlEventTypePowerSourceChange));

static_assert(same(throttle_reason::idle, nvmlClocksThrottleReasonGpuIdle));
static_assert(same(throttle_reason::application_clocks,
                   nvmlClocksThrottleReasonApplicationsClocksSetting));
static_assert(same(throttle_reason::power_cap, nvmlClocksThrottleReasonSwPowerCap));
static_assert(same(throttle_reason::hardware_slowdown, nvmlClocksThrottleReasonHwSlowdown));
static_assert(same(throttle_reason::sync_boost, nvmlClocksThrottleReasonSyncBoost));
static_assert(same(throttle_reason::software_thermal, nvmlClocksThrottleReasonSwThermalSlowdown));
static_assert(same(throttle_reason::hardware_thermal, nvmlClocksThrottleReasonHwThermalSlowdown));
static_assert(same(throttle_reason::power_brake, nvmlClocksThrottleReasonHwPowerBrakeSlowdown));
static_assert(same(throttle_reason::display_clock, nvmlClocksThrottleReasonDisplayClockSetting));

TEST_CASE("nvml: the functions of health.hpp are those of nvml.h"){
#define COMPARE(name, ...) CHECK(same_function(ours::name, api::nvml##name));
    CUDRIVE_DETAIL_NVML_CALLS(COMPARE)
#undef COMPARE
}

test::isolation with_nvml_file(const std::string& file) {
    return {.env = {"CUDRIVE_NVML_LIBRARY=" + file}, .own_driver = true};
}

TEST_CASE("nvml: 64 racing first calls succeed, and it opens once") {
    const std::string file = test::setting("FAKE_COMPILERS_FILE");
    if (test::isolated(with_nvml_file(file))) return;
    CHECK(dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr);
    CHECK(test::race([](int /*i*/) { return api::nvmlInit() == NVML_SUCCESS; }) == test::racers);

    void* fake = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
    REQUIRE(fake != nullptr);
    CHECK(reinterpret_cast<int (*)()>(dlsym(fake, "fake_version_calls"))() == 1);
    CHECK(api::nvmlInit.library().version == test::fake_compilers_major * 1000);
    CHECK(api::nvmlShutdown() == NVML_ERROR_FUNCTION_NOT_FOUND);
}

TEST_CASE("nvml: without the library, raw calls fail and say why") {
    if (test::isolated(with_nvml_file("/nowhere/lib.so"))) return;
    CHECK(api::nvmlInit() == NVML_ERROR_LIBRARY_NOT_FOUND);
    CHECK(test::mentions(api::nvmlErrorString(NVML_SUCCESS), "not available"));
    CHECK(test::mentions(api::nvmlInit.why_unavailable(), "CUDRIVE_NVML_LIBRARY"));
    CHECK(std::string{api::nvmlDeviceGetPciInfo.name()} == "nvmlDeviceGetPciInfo_v3");
}

GPU_TEST("nvml: every function of nvml.h binds on the real library") {
    if (api::nvmlInit.failure() == cudrive::loader_errc::library_not_found)
        return test::skip("NVML is not installed");
    const api::library_info library = api::nvmlInit.library();
    MESSAGE(library.path, " gave version ", library.version, " as it opened");
    int version = 0;
    REQUIRE(api::nvmlInit() == NVML_SUCCESS);
    REQUIRE(api::nvmlSystemGetCudaDriverVersion(&version) == NVML_SUCCESS);
    CHECK(api::nvmlShutdown() == NVML_SUCCESS);
    if (version < CUDA_VERSION) return test::skip("NVML is older than the header");

#define CUDRIVE_FUNCTION(name) &api::name,
    for (const auto* function : std::initializer_list<const api::entry_point_base*>{
#include <cudrive/api/generated/nvml.inc>
         }) {
        CHECK(function->why_unavailable() == "");
    }
#undef CUDRIVE_FUNCTION
}

#else

TEST_CASE("nvml: the raw layer, and the declarations of health.hpp against nvml.h") {
    test::skip("this build has no nvml.h");
}

#endif

}  // namespace nvml_test
}  // namespace
