/// The C and C++ headers that device code commonly includes, and that NVRTC lacks. They are thin:
/// NVRTC has the functions of C built in, and NVIDIA's `cuda/std` does the rest.
#pragma once

#include <cudrive/core/error.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace cudrive::inline v2::detail {

template <class = void>
class standard_headers {
public:
    /// Their texts, by name.
    using table = std::map<std::string, std::string, std::less<>>;

    /// `release` is NVRTC's, as `CUDA_VERSION` counts.
    static const table& all(int release) {
        static const table* const made = new table{standard_headers{release}.table_};
        return *made;
    }

private:
    explicit standard_headers(int release) {
        add_c_headers();
        add_math();
        add_cpp_headers();
        // The toolkit's own declares host functions, which NVRTC refuses.
        add("cuda.h",
            concat("#include <stdint.h>\n#include <stdlib.h>\n#define CUDA_VERSION ", release, R"(
typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
typedef struct CUtensorMap_st { alignas()",
                   release < 13000 ? 64 : 128, ") cuuint64_t opaque[16]; } CUtensorMap;\n"));
        table_["cudrive/device_sender.hpp"] =
#include <cudrive/jit/detail/generated/device_sender.inc>
            ;
        // These are for the host. A source may include them, and use nothing.
        each_word("cublas_v2.h cublasLt.h nccl.h", [&](std::string_view name) {
            add(std::string{name}, "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n");
        });
        each_word(
            "chrono ctime ctype.h errno.h exception fstream iomanip iosfwd "
            "iostream map memory memory.h mutex numeric ostream random set sstream stdarg.h "
            "stdexcept string thread time.h unistd.h unordered_map vector",
            [&](std::string_view name) { add(std::string{name}, "namespace std {}\n"); });
    }

    template <class Visit>
    static void each_word(std::string_view list, Visit visit) {
        for (std::size_t end = 0; !list.empty(); list.remove_prefix(std::min(end + 1, list.size())))
            visit(list.substr(0, end = std::min(list.find(' '), list.size())));
    }

    /// Gives `std` these names, each with each of the `endings`. A using-directive would bring in
    /// the functions of `<cuda/std/cmath>` too, which are ambiguous with the global ones.
    static std::string in_std(std::string_view names, std::string_view from = "",
                              std::initializer_list<std::string_view> endings = {""}) {
        std::string text = "namespace std {\n";
        each_word(names, [&](std::string_view name) {
            for (const std::string_view ending : endings)
                text += concat("using ", from, "::", name, ending, ";\n");
        });
        return text + "}\n";
    }

    static std::string since(int standard, const std::string& text) {
        return concat("#if __cplusplus >= 20", standard, "00L\n", text, "#endif\n");
    }

    /// Defines each "NAME=value", unless `cuda/std` has.
    static std::string macros(std::string_view list) {
        std::string text;
        each_word(list, [&](std::string_view macro) {
            const std::string_view name = macro.substr(0, macro.find('='));
            text += concat("#ifndef ", name, "\n#define ", name, " ", macro.substr(name.size() + 1),
                           "\n#endif\n");
        });
        return text;
    }

    void add(std::string name, const std::string& text) {
        table_[std::move(name)] = "#pragma once\n" + text;
    }

    /// Adds `<name.h>`, and `<cname>` as the same.
    void add_c(std::string_view name, const std::string& text) {
        add(concat(name, ".h"), text);
        add(concat("c", name), concat("#include <", name, ".h>\n"));
    }

    void add_c_headers() {
        std::string integers = "intptr_t uintptr_t intmax_t uintmax_t";
        each_word("int uint int_least uint_least int_fast uint_fast", [&](std::string_view kind) {
            for (const int bits : {8, 16, 32, 64}) integers += concat(" ", kind, bits, "_t");
        });
        add_c("stdint",
              "#include <cuda/std/cstdint>\n" + in_std(integers) + macros("SIZE_MAX=UINT64_MAX"));
        add_c(
            "inttypes",
            "#include <stdint.h>\n" +
                macros(
                    R"(PRId32="d" PRIu32="u" PRIx32="x" PRId64="lld" PRIu64="llu" PRIx64="llx")"));
        // The `offsetof` of `cuda/std` is not a constant.
        add_c("stddef", R"(#include <cuda/std/cstddef>
#undef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
typedef decltype(nullptr) nullptr_t;
)" + in_std("size_t ptrdiff_t nullptr_t") +
                            in_std("max_align_t", "cuda::std") +
                            since(17, in_std("byte", "cuda::std")));
        add_c("stdio", in_std("size_t printf"));
        add_c("stdlib", in_std("size_t malloc free abs labs llabs") +
                            macros("EXIT_SUCCESS=0 EXIT_FAILURE=1"));
        add_c("string", in_std("size_t memcpy memset"));
        add_c("stdbool", "");
        add_c("assert", "");
        add_c("limits", "#include <cuda/std/climits>\n");
        add_c(
            "float",
            "#include <cuda/std/cfloat>\n" +
                macros(
                    "FLT_RADIX=2 FLT_MANT_DIG=24 FLT_DIG=6 FLT_MIN_EXP=(-125) FLT_MAX_EXP=128 "
                    "FLT_MIN_10_EXP=(-37) FLT_MAX_10_EXP=38 FLT_EPSILON=0x1p-23F FLT_MIN=0x1p-126F "
                    "FLT_MAX=0x1.fffffep127F DBL_MANT_DIG=53 DBL_DIG=15 DBL_MIN_EXP=(-1021) "
                    "DBL_MAX_EXP=1024 "
                    "DBL_MIN_10_EXP=(-307) DBL_MAX_10_EXP=308 DBL_EPSILON=0x1p-52 "
                    "DBL_MIN=0x1p-1022 "
                    "DBL_MAX=0x1.fffffffffffffp1023"));
    }

    // `<cuda/std/cmath>` takes a second to compile, and has the same functions under other names.
    void add_math() {
        constexpr std::string_view unary =
            "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs "
            "floor "
            "lgamma log log10 log1p log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma "
            "trunc";
        constexpr std::string_view binary =
            "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder";
        constexpr std::string_view others =
            "fma frexp ilogb ldexp llrint llround lrint lround modf nan remquo scalbln scalbn";
        // Where they can be constants these two are not macros, since `cuda/std` may define them
        // later, and would warn.
        std::string text = R"(#if !defined INFINITY && defined __has_builtin
#if __has_builtin(__builtin_bit_cast)
#define CUDRIVE_HAS_INFINITY
constexpr float INFINITY = __builtin_bit_cast(float, 0x7F800000);
constexpr float NAN = __builtin_bit_cast(float, 0x7FC00000);
#endif
#endif
#if !defined INFINITY && !defined CUDRIVE_HAS_INFINITY
#include <cuda/std/cmath>
#endif
)" + macros("HUGE_VALF=INFINITY HUGE_VAL=((double)INFINITY) M_E=2.718281828459045 "
            "M_LOG2E=1.4426950408889634 M_LOG10E=0.4342944819032518 M_LN2=0.6931471805599453 "
            "M_LN10=2.302585092994046 M_PI=3.141592653589793 M_PI_2=1.5707963267948966 "
            "M_PI_4=0.7853981633974483 M_1_PI=0.3183098861837907 M_2_PI=0.6366197723675814 "
            "M_2_SQRTPI=1.1283791670955126 M_SQRT2=1.4142135623730951 "
            "M_SQRT1_2=0.7071067811865476");
        // An integer argument counts as a double.
        each_word(unary, [&](std::string_view name) {
            text += concat("template <class _Int, class = decltype(_Int{} % 1)> __device__ double ",
                           name, "(_Int __x) { return ::", name, "((double)__x); }\n");
        });
        // Two floats give a float, and any other numbers a double. NVRTC's own `pow(float, int)`
        // does not, so `std` gets only these.
        text += R"(namespace cudrive_math {
__device__ float real(float);
__device__ double real(double);
template <class _Int, class = decltype(_Int{} % 1)> __device__ double real(_Int);
)";
        each_word(binary, [&](std::string_view name) {
            text += concat(
                "template <class _A, class _B, class _R = decltype(cudrive_math::real(_A{}) + "
                "cudrive_math::real(_B{}))> __device__ _R ",
                name, "(_A __a, _B __b) { return ::", name, "(_R(__a), _R(__b)); }\n");
        });
        text += "}\n" + in_std(binary, "cudrive_math") + in_std(binary, "", {"f"});
        each_word(binary, [&](std::string_view name) {
            text += concat("using cudrive_math::", name, ";\n");
        });
        add_c("math", text + in_std("abs isfinite isinf isnan signbit") +
                          in_std(concat(unary, " ", others), "", {"", "f"}));
    }

    void add_cpp(std::string_view name, const std::string& text) {
        add(std::string{name},
            concat("#include <stddef.h>\n#include <cuda/std/", name, ">\n", text));
    }

    static std::string take(std::string_view names,
                            std::initializer_list<std::string_view> endings = {""}) {
        return in_std(names, "cuda::std", endings);
    }

    // NVRTC has `move`, `forward` and `initializer_list` built in, and `cuda/std` gives `std` its
    // `tuple_size` and `tuple_element`.
    void add_cpp_headers() {
        constexpr std::string_view questions =
            "is_void is_null_pointer is_integral is_floating_point is_array is_enum is_union "
            "is_class is_function "
            "is_pointer is_reference is_lvalue_reference is_rvalue_reference is_arithmetic "
            "is_fundamental "
            "is_scalar is_object is_const is_volatile is_trivial is_trivially_copyable "
            "is_standard_layout is_empty "
            "is_signed is_unsigned is_same is_base_of is_convertible is_constructible "
            "is_default_constructible "
            "is_copy_constructible is_move_constructible is_assignable is_copy_assignable "
            "is_move_assignable "
            "is_destructible is_trivially_constructible is_trivially_destructible alignment_of "
            "rank extent";
        constexpr std::string_view changes =
            "remove_cv remove_const remove_volatile add_cv add_const add_volatile remove_reference "
            "add_lvalue_reference add_rvalue_reference remove_pointer add_pointer make_signed "
            "make_unsigned "
            "remove_extent remove_all_extents decay enable_if conditional common_type "
            "underlying_type";
        add_cpp("type_traits",
                take("integral_constant true_type false_type declval") + take(questions) +
                    take(changes, {"", "_t"}) +
                    since(17, take(questions, {"_v"}) + take("bool_constant void_t") +
                                  take("invoke_result", {"", "_t"}) +
                                  take("conjunction disjunction negation is_invocable is_aggregate",
                                       {"", "_v"})) +
                    since(20, take("remove_cvref type_identity", {"", "_t"})));
        add_cpp("utility", "#include <type_traits>\n" +
                               take("pair make_pair get swap exchange integer_sequence "
                                    "index_sequence make_integer_sequence "
                                    "make_index_sequence index_sequence_for") +
                               since(17, take("as_const")));
        add_cpp(
            "tuple",
            "#include <utility>\n" +
                take("tuple make_tuple tie get ignore forward_as_tuple tuple_cat tuple_element_t") +
                since(17, take("apply tuple_size_v")));
        add_cpp("array", "#include <utility>\n" + take("array get"));
        add_cpp("limits", take("numeric_limits"));
        add_cpp("initializer_list", "");
        add_cpp("functional",
                take("plus minus multiplies divides modulus negate equal_to not_equal_to less "
                     "less_equal greater "
                     "greater_equal logical_and logical_or logical_not bit_and bit_or bit_xor "
                     "reference_wrapper ref cref") +
                    since(17, take("invoke")));
        std::string complex =
            "#include <math.h>\n" + take("complex real imag arg norm conj proj polar");
        each_word(
            "abs exp log log10 pow sqrt sin cos tan sinh cosh tanh", [&](std::string_view name) {
                complex += concat(
                    "namespace std { template <class _Z, class... _More, class = typename "
                    "_Z::value_type> "
                    "__device__ auto ",
                    name, "(const _Z& __z, const _More&... __more) { return cuda::std::", name,
                    "(__z, __more...); } }\n");
            });
        add_cpp("complex", complex);
        // It has had three homes, and the oldest has little.
        const std::string more = take(
            "minmax min_element max_element all_of any_of none_of for_each find find_if count "
            "count_if equal copy "
            "copy_n fill fill_n transform reverse lower_bound upper_bound binary_search");
        add("algorithm",
            concat(
                "#include <utility>\n"
                "#if __has_include(<cuda/std/algorithm>)\n#include <cuda/std/algorithm>\n",
                more,
                "#elif __has_include(<cuda/std/__algorithm_>)\n#include <cuda/std/__algorithm_>\n",
                more, "#else\n#include <cuda/std/array>\n#endif\n", take("min max"),
                since(17, take("clamp"))));
    }

    table table_;
};

}  // namespace cudrive::inline v2::detail
