// Spans, copies and fills.
#include <cudrive/gpu.hpp>

#include "support/rig.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {
namespace copy_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

template <class From, class To>
concept copies = requires(const stream& s, From from, To to) { cudrive::copy(s, from, to); };

static_assert(copies<const pinned_buffer<int>&, device_span<int>>);
static_assert(!copies<std::vector<int>&, device_buffer<int>&>);
static_assert(!copies<device_buffer<int>&, device_buffer<float>&>);
static_assert(!copies<device_buffer<int>&, const device_buffer<int>&>);
static_assert(std::ranges::contiguous_range<pinned_span<int>>);
static_assert(!std::ranges::range<device_buffer<int>>);
static_assert(!std::is_copy_constructible_v<device_buffer<int>>);

DRIVER_TEST("data goes round through buffers and parts of them") {
    const test::rig r;
    pinned_buffer<int> in{r.stream, 6};
    pinned_buffer<int> out{r.stream, 6};
    device_buffer<int> a{r.stream, 6};
    device_buffer<int> b{r.stream, 6};
    std::iota(in.begin(), in.end(), 0);
    copy(r.stream, in, a);
    const device_span<const int> all = a;
    copy(r.stream, all.first(2), b.subspan(4));
    copy(r.stream, all.subspan(2), b.first(4));
    copy(r.stream, b, out);
    copy(r.stream, out.subspan(0, 1), in.subspan(5));
    r.stream.synchronize();
    CHECK(std::ranges::equal(out, std::array{2, 3, 4, 5, 0, 1}));
    CHECK(in[5] == 2);
}

DRIVER_TEST("copy_blocking takes any contiguous host range") {
    const test::rig r;
    device_buffer<char> text{r.stream, 3};
    char plain[3]{};  // NOLINT(*-avoid-c-arrays)
    copy_blocking(r.stream, std::string{"abc"}, text);
    copy_blocking(r.stream, text, plain);
    CHECK(std::string(plain, 3) == "abc");

    std::array<char, 4> wider{};
    copy_blocking(r.stream, text.subspan(1), std::span{wider}.first(2));
    CHECK(std::string{wider.data()} == "bc");
}

DRIVER_TEST("copy_blocking reads host memory after the earlier work") {
    const test::rig r;
    std::array value{0};
    device_buffer<int> there{r.stream, 1};
    launch(r.stream, r.run.dawdle, {}, 5'000'000ULL);
    host_call(r.stream, [&] { std::atomic_ref{value[0]}.store(9); });
    copy_blocking(r.stream, value, there);
    CHECK(test::contents(r.stream, there) == std::vector{9});
}

DRIVER_TEST("bad sizes are refused by name") {
    const test::rig r;
    device_buffer<int> three{r.stream, 3};
    pinned_buffer<int> four{r.stream, 4};
    std::vector<int> five(5);
    CHECK(mentions(error_from([&] { copy(r.stream, three, four); }),
                   "the source has 3 elements and the destination has 4"));
    CHECK(mentions(error_from([&] { copy_blocking(r.stream, five, three); }), "has 5 elements"));
    CHECK(mentions(error_from([&] { copy(r.stream, three.subspan(1), three.subspan(0, 2)); }),
                   "overlap"));
    CHECK(mentions(error_from([&] { (void)three.subspan(2, 2); }), "2 elements at offset 2"));
    CHECK(mentions(error_from([&] { (void)three.subspan(4); }), "from a span of 3"));

    constexpr std::size_t too_many = (std::numeric_limits<std::size_t>::max() / 8) + 2;
    CHECK(mentions(error_from([&] { device_buffer<double>{r.stream, too_many}; }), "overflows"));
    CHECK(mentions(error_from([&] { pinned_buffer<double>{r.stream, too_many}; }), "overflows"));
}

DRIVER_TEST("empty buffers take no memory, and copy and fill") {
    const test::rig r;
    device_buffer<int> none{r.stream, 0};
    pinned_buffer<int> unset;
    copy(r.stream, none, unset);
    fill(r.stream, none, 1);
    CHECK(test::contents(r.stream, none).empty());
    CHECK(none.data() == nullptr);
    CHECK(none.stream() == r.stream);
    CHECK(mentions(error_from([&] { (void)unset.stream(); }), "no stream"));
}

template <class T>
void check_fill(const stream& on, const T& value) {
    for (const std::size_t count : {1U, 2U, 1000U}) {
        device_buffer<T> buffer{on, count + 2};
        fill(on, buffer, T{});
        fill(on, buffer.subspan(1, count), value);
        std::vector<T> expected(count + 2, value);
        expected.front() = expected.back() = T{};
        CHECK(test::contents(on, buffer) == expected);
    }
}

DRIVER_TEST("fill sets exactly its range, for elements of any size") {
    const test::rig r;
    check_fill<char>(r.stream, 'x');
    check_fill<short>(r.stream, -300);
    check_fill(r.stream, 1.5F);
    check_fill(r.stream, 3.14159);
    check_fill(r.stream, -1LL);
    check_fill(r.stream, std::array<char, 3>{1, 2, 3});
    check_fill(r.stream, std::array<short, 5>{1, 2, 3, 4, 5});

    using quad = std::array<char, 4>;
    device_buffer<char> bytes{r.stream, 10};
    fill(r.stream, bytes, '.');
    fill(r.stream, device_span<quad>{reinterpret_cast<quad*>(bytes.data() + 1), 2},
         quad{'a', 'b', 'c', 'd'});
    CHECK(std::ranges::equal(test::contents(r.stream, bytes), std::string{".abcdabcd."}));
}

}  // namespace copy_test
}  // namespace
