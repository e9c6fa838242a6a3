// Runs small kernels from hipRTC, with each construct that MIGraphX's own have used. With no
// argument it checks their results, and prints what differs. With one, it runs that kernel alone.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

// Its own header needs HIP's compiler.
hipError_t hipExtModuleLaunchKernel(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned,
                                    unsigned, std::size_t, hipStream_t, void**, void**,
                                    hipEvent_t = nullptr, hipEvent_t = nullptr, unsigned = 0);

// Inputs come from memory, so that no compiler works out the results.
static const char source[] = R"(
#define KERNEL(name) extern "C" __global__ void name(const double* in, double* out)
#define LANE int(threadIdx.x)
using f16   = _Float16;
using f16x2 = f16 __attribute__((ext_vector_type(2)));

// Gives each lane a row of results.
template <class... Ts>
__device__ void put(double* out, Ts... results)
{
    out += (blockIdx.x * blockDim.x + LANE) * sizeof...(Ts);
    ((*out++ = double(results)), ...);
}

KERNEL(places)
{
    const int at = 3 * (blockIdx.x * __ockl_get_enqueued_local_size(0) + LANE);
    out[at]      = __ockl_get_local_size(0);
    out[at + 1]  = __lane_id();
    out[at + 2]  = __popcll(__ballot(1));
}

#define MOVED(control, rows, banks, zeroes) __builtin_amdgcn_update_dpp(-1, LANE, control, rows, banks, zeroes)

KERNEL(exchanges)
{
    put(out, MOVED(0x111, 15, 15, false), MOVED(0x112, 15, 15, true), MOVED(0x114, 1, 12, false),
        MOVED(0x1b, 15, 15, false), __builtin_amdgcn_mov_dpp(LANE, 0x128, 15, 15, false),
        __builtin_amdgcn_ds_swizzle(LANE, 0x1e0), __builtin_amdgcn_ds_swizzle(LANE, 0x101f),
        __shfl(LANE, 7, 8), __shfl_xor(double(LANE), WAVE / 2), __shfl_up(LANE, 3, 16),
        __builtin_amdgcn_readfirstlane(LANE), __popcll(__ballot(LANE % 4 == 0)));
}

#define STEP(name, how) "s_nop 1\n" name " %0 %0 %0 " how "\n"
#define IN_ROWS(name) \
    STEP(name, "row_shr:1") STEP(name, "row_shr:2") STEP(name, "row_shr:4 bank_mask:0xe") STEP(name, "row_shr:8 bank_mask:0xc")
#if WAVE == 64
#define STEPS(name) IN_ROWS(name) STEP(name, "row_bcast:15 row_mask:0xa") STEP(name, "row_bcast:31 row_mask:0xc")
#else
#define STEPS IN_ROWS
#endif
#define SCANNED(type, name, first) [](type x) { asm volatile(STEPS(name) : "=v"(x) : "0"(x)); return x; }(first)

KERNEL(assembly)
{
    put(out, SCANNED(float, "v_add_f32", LANE), SCANNED(f16, "v_add_f16", LANE),
        SCANNED(int, "v_add_u32", -LANE), SCANNED(float, "v_mul_f32", 2), SCANNED(f16, "v_mul_f16", -1),
        SCANNED(int, "v_max_i32", 3 - LANE), SCANNED(unsigned, "v_max_u32", 3 - LANE),
        SCANNED(int, "v_min_i32", 3 - LANE), SCANNED(f16, "v_min_f16", 3 - LANE),
        SCANNED(float, "v_max_f32", LANE % 2 == 0 ? LANE : __builtin_nanf("")));
}

KERNEL(divergence)
{
    const int branch = LANE % 4 == 0 ? __popcll(__ballot(1)) : -__shfl_xor(LANE, 2);
    int rounds       = 0;
    for(int round = 0; round < LANE % 4; round++)
        if((LANE + round) % 2 != 0)
            rounds += __popcll(__ballot(1));
    put(out, branch, rounds, __popcll(__ballot(1)));
}

KERNEL(sharing)
{
    __shared__ int fixed[128], within_wave[128];
    __shared__ float unwritten[128];
    extern __shared__ int sized[];
    if(in[0] != 0)
        unwritten[LANE] = 0;
    fixed[LANE]       = LANE + blockIdx.x;
    sized[LANE]       = 2 * LANE;
    within_wave[LANE] = 3 * LANE;
    const int neighbour = within_wave[LANE ^ 1];
    __syncthreads();
    put(out, fixed[127 - LANE], sized[127 - LANE], neighbour, unwritten[LANE]);
}

// As in MIGraphX's scans, only the time that a load takes keeps a wave from overwriting too early.
KERNEL(carrying)
{
    __shared__ int latest[128];
    int total = 0;
    for(int i = LANE; i < in[0]; i += 128)
    {
        latest[LANE] = in[i + 1];
        __syncthreads();
        total += latest[0] + latest[127];
    }
    put(out, total);
}

// The same holds for its reductions, where a group has several rows.
KERNEL(reducing)
{
    __shared__ int of_waves[128 / WAVE];
    int total = 0;
    for(int i = LANE; i < in[0]; i += 128)
    {
        of_waves[LANE / WAVE] = __shfl(int(in[i + 1]), 0);
        __syncthreads();
        for(int each = 0; each < blockDim.x / WAVE; each++)
            total += of_waves[each];
    }
    put(out, total);
}

struct totals
{
    float sum, largest;
    double wide;
    f16x2 pair;
    unsigned swapped;
};

extern "C" __global__ void atomics(totals* all, f16* lone)
{
    unsafeAtomicAdd(&all->sum, 1.0F);
    unsafeAtomicMax(&all->largest, float(LANE));
    unsafeAtomicAdd(&all->wide, 0.5);
    for(unsigned seen = 0, was = 1; seen != was;)
        seen = atomicCAS(&all->swapped, was = seen, seen + 2);
#if WAVE == 64
    __builtin_amdgcn_global_atomic_fadd_v2f16(&all->pair, f16x2{1, 2});
    // This also adds zero to the two bytes after the buffer.
    __builtin_amdgcn_global_atomic_fadd_v2f16((f16x2*)lone, f16x2{1, 0});
#endif
}

#if WAVE == 64
KERNEL(eight_bits)
{
    const float x  = in[LANE];
    const int e4m3 = __builtin_amdgcn_cvt_pk_fp8_f32(__builtin_amdgcn_fmed3f(x, 240, -240), 1, 0, false);
    const int e5m2 = __builtin_amdgcn_cvt_pk_bf8_f32(x, 1, 0, false);
    float from_e4m3, from_e5m2;
    asm volatile("v_cvt_f32_fp8 %0, %1 src0_sel:BYTE_0" : "=v"(from_e4m3) : "v"(e4m3));
    asm volatile("v_cvt_f32_bf8 %0, %1 src0_sel:BYTE_0" : "=v"(from_e5m2) : "v"(e5m2));
    put(out, e4m3, from_e4m3, e5m2, from_e5m2);
}
#endif

KERNEL(numbers)
{
    const float huge = in[0], minus_one = in[1];
    const int zero   = in[2];
    const f16x2 pair = f16x2{f16(in[3]), 3} + f16x2{1, 1};
    volatile int quotients = 7 / zero + 7U % zero + int(-huge) / int(minus_one);
    put(out, int(huge), int(-huge), unsigned(minus_one), (unsigned char)minus_one, (unsigned short)minus_one,
        short(huge), short(f16(in[4])), int(huge * huge * huge * huge * zero), pair.x, pair.y, f16(huge),
        float(__bf16(float(in[3] + 9))), __builtin_nontemporal_load(in + 3));
}

struct alignas(32) record
{
    char tag;
    double values[40];
};

extern "C" __global__ void arguments(char first, record second, short third, double* out)
{
    put(out, first, second.tag, second.values[LANE], third);
}

template <class T>
__device__ void put_math(double* out, T x)
{
    put(out, sin(x), cos(x), tan(x), log(x), sqrt(x), rsqrt(x), erf(x), tanh(x), asinh(x), atan(x),
        exp(1 / x), pow(x, T(0.75)), fmod(x, T(7)), remainder(x, T(7)), nearbyint(x), acos(1 / x));
}

KERNEL(math_of_doubles) { put_math(out, in[LANE]); }
KERNEL(math_of_floats) { put_math(out, float(in[LANE])); }

KERNEL(math_of_halves)
{
    const __half x = float(in[LANE]);
    const auto two = h2exp(__half2{x, x});
    put(out, float(hsin(x)), float(hcos(x)), float(hlog(x)), float(hsqrt(x)), float(hrsqrt(x)),
        float(hfloor(x)), __high2float(two));
}

__device__ void print_digits(int number)
{
    if(number > 9)
        print_digits(number / 10);
    printf("%c", '0' + number % 10);
}

KERNEL(printing)
{
    print_digits(in[0]);
    printf(" %li %.*s %5.2f 100%%\n", long(-in[0]), 3, "textual", in[0]);
}

KERNEL(uncovered)
{
    if(in[0] == 1)
        out[0] = __builtin_amdgcn_s_getreg(1);
    if(in[0] == 2)
        asm volatile("s_sleep 1");
    out[1] = 1;
}

KERNEL(asserting)
{
    if(in[0] != 0)
        printf("the check failed\n"), abort();
}

KERNEL(reading) { out[0] = in[int(in[0])]; }
KERNEL(writing) { out[int(in[0])] = 1; }

KERNEL(racing)
{
    __shared__ double first;
    if(LANE == 0)
        first = 1;
    put(out, ((volatile double&)first));
}
)";

using doubles = std::vector<double>;

static hipModule_t module;
static int wave, failures = 0;

static void require(int status)
{
    if(status != 0)
        std::printf("a call failed with %d\n", status), std::exit(2);
}

static std::string compiled()
{
    hipDeviceProp_t device;
    require(hipGetDeviceProperties(&device, 0));
    wave                   = device.warpSize;
    const std::string arch = std::string{"--offload-arch="} + device.gcnArchName;
    const std::string size = "-DWAVE=" + std::to_string(wave);
    const char* options[]  = {arch.c_str(), size.c_str(), "-std=c++17", "-O1", "-fno-offload-uniform-block"};
    const std::string text = std::string{"extern \"C\" __device__ size_t __ockl_get_enqueued_local_size(unsigned);"} + source;
    hiprtcProgram program;
    require(hiprtcCreateProgram(&program, text.c_str(), "kernels.cpp", 0, nullptr, nullptr));
    std::size_t bytes = 0;
    if(hiprtcCompileProgram(program, std::size(options), options) != HIPRTC_SUCCESS)
    {
        require(hiprtcGetProgramLogSize(program, &bytes));
        std::string log(bytes, ' ');
        require(hiprtcGetProgramLog(program, log.data()));
        std::puts(log.c_str()), std::exit(2);
    }
    require(hiprtcGetCodeSize(program, &bytes));
    std::string code(bytes, ' ');
    require(hiprtcGetCode(program, code.data()));
    return code;
}

template <class T>
static T* on_device(const T* values, std::size_t count)
{
    T* buffer = nullptr;
    require(hipMalloc(&buffer, count * sizeof(T)));
    if(values != nullptr)
        require(hipMemcpy(buffer, values, count * sizeof(T), hipMemcpyHostToDevice));
    return buffer;
}

template <class T>
static std::vector<T> on_host(const T* buffer, std::size_t count)
{
    std::vector<T> values(count);
    require(hipMemcpy(values.data(), buffer, count * sizeof(T), hipMemcpyDeviceToHost));
    return values;
}

// The arguments are packed, as MIGraphX passes them. The grid is in lanes.
template <class Arguments>
static void launch(const std::string& name, int lanes, int group, Arguments arguments)
{
    hipFunction_t kernel;
    require(hipModuleGetFunction(&kernel, module, name.c_str()));
    std::size_t size = sizeof arguments;
    void* extra[]    = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &arguments, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
    require(hipExtModuleLaunchKernel(kernel, lanes, 1, 1, group, 1, 1, group * sizeof(int), nullptr, nullptr, extra));
}

static double* run(const std::string& name, int lanes, int group, const doubles& in, std::size_t results)
{
    double* out = on_device<double>(nullptr, results);
    launch(name, lanes, group, std::pair{on_device(in.data(), in.size()), out});
    return out;
}

static void compare(const std::string& what, const doubles& found, const doubles& wanted, double tolerance = 0)
{
    for(std::size_t i = 0; i < wanted.size(); i++)
    {
        const bool is_near = std::fabs(found[i] - wanted[i]) < tolerance * std::fabs(wanted[i]);
        if(found[i] != wanted[i] and not is_near and not(std::isnan(found[i]) and std::isnan(wanted[i])))
            if(failures++ < 30)
                std::printf("%s: result %zu is %.17g, not %.17g\n", what.c_str(), i, found[i], wanted[i]);
    }
}

static void check(const std::string& name, int lanes, int group, const doubles& in,
                  const std::function<doubles(int)>& row_of, double tolerance = 0)
{
    const std::size_t width = row_of(0).size();
    const auto found        = on_host(run(name, lanes, group, in, lanes * width), lanes * width);
    for(int lane = 0; lane < lanes; lane++)
        compare(name + ", lane " + std::to_string(lane), {&found[lane * width], &found[lane * width] + width},
                row_of(lane), tolerance);
}

template <class... Ts>
static doubles row(Ts... values)
{
    return {double(values)...};
}

static void check_lanes()
{
    // The last group is partial, and so is the last wave of each.
    check("places", 270, 100, {0}, [](int i) {
        const int size = i < 200 ? 100 : 70, local = i % 100;
        return row(size, local % wave, std::min(wave, size - local / wave * wave));
    });
    check("exchanges", 128, 128, {0}, [](int i) {
        const int column = i % 16;
        return row(column < 1 ? -1 : i - 1, column < 2 ? 0 : i - 2, i % wave < 16 and column >= 8 ? i - 4 : -1,
                   i ^ 3, i ^ 8, i / 32 * 32 + 15, i ^ 4, i | 7, i ^ wave / 2, column < 3 ? i : i - 3,
                   i / wave * wave, wave / 4);
    });
    // The steps give each lane the total so far, of its wave if that has 64 lanes, or else of its row.
    check("assembly", 64, 64, {0}, [](int i) {
        const int first = wave == 64 ? 0 : i / 16 * 16, count = i - first + 1, sum = (first + i) * count / 2;
        return row(sum, sum, -sum, std::ldexp(1, count), count % 2 == 0 ? 1 : -1, 3 - first,
                   unsigned(3 - (i < 4 ? 0 : std::max(first, 4))), 3 - i, 3 - i, i / 2 * 2);
    });
    // Of each four lanes, the second and the fourth vote in round 0, the third in 1, the fourth in 2.
    check("divergence", 128, 128, {0}, [](int i) {
        const int branches[] = {wave / 4, -(i ^ 2), 0, -(i ^ 2)}, quarters[] = {0, 2, 1, 3};
        return row(branches[i % 4], quarters[i % 4] * wave / 4, wave);
    });
}

static void check_memory()
{
    check("sharing", 512, 128, {0}, [](int i) {
        const int lane = i % 128;
        return row(127 - lane + i / 128, 2 * (127 - lane), 3 * (lane ^ 1), NAN);
    });
    doubles counted{384};
    for(int i = 0; i < 384; i++)
        counted.push_back(i);
    check("carrying", 128, 128, counted, [](int) { return row(127 + (128 + 255) + (256 + 383)); });
    check("reducing", 128, 128, counted, [](int) { return row((384 - wave) * (384 / wave) / 2); });
    check("uncovered", 1, 1, {0}, [](int) { return row(NAN, 1); });

    struct totals
    {
        float sum, largest;
        double wide;
        unsigned pair, swapped;
    } const zeros      = {};
    const short none   = 0;
    const auto buffers = std::pair{on_device(&zeros, 1), on_device(&none, 1)};
    launch("atomics", 1024, 64, buffers);
    const auto all = on_host(buffers.first, 1)[0];
    compare("atomics", row(all.sum, all.largest, all.wide, all.swapped), row(1024, 63, 512, 2048));
    if(wave == 64)
        compare("atomic halves", row(all.pair, on_host(buffers.second, 1)[0]), row(0x68006400, 0x6400));

    struct
    {
        char first = 1;
        struct alignas(32)
        {
            char tag          = 2;
            double values[40] = {3, 4};
        } second;
        short third = -5;
        double* out = on_device<double>(nullptr, 8);
    } const arguments;
    launch("arguments", 2, 2, arguments);
    compare("arguments", on_host(arguments.out, 8), row(1, 2, 3, -5, 1, 2, 4, -5));
}

static void check_numbers()
{
    // What does not fit is converted as by the instruction that LLVM chooses for the device.
    check("numbers", 1, 1, {1e20, -1, 0, 2048, 40000}, [](int) {
        return row(INT32_MAX, INT32_MIN, 0, 255, 0, -1, INT16_MAX, 0, 2048, 4, INFINITY, 2064, 2048);
    });
    const std::vector<doubles> eight_bits{{0x4040, 1, 0x4040, 1},
                                          {0x40c2, -1.25, 0x40c1, -1.25},
                                          {0x407f, 240, 0x4068, 1024},
                                          {0x4000, 0, 0x4000, 0}};
    if(wave == 64)
        check("eight_bits", 4, 4, {1.0625, -1.1875, 1000, -0.0}, [&](int i) { return eight_bits[i]; });

    const doubles in{1.5, 2.5, 1000, 0x1.8p31, 0x1.234p70, 0x1.234p120, 1e200, 1.7e308};
    const auto math = [&](int i) {
        const double x = in[i];
        return row(sin(x), cos(x), tan(x), log(x), sqrt(x), 1 / sqrt(x), erf(x), tanh(x), asinh(x), atan(x),
                   exp(1 / x), pow(x, 0.75), fmod(x, 7), remainder(x, 7), nearbyint(x), acos(1 / x));
    };
    check("math_of_doubles", 8, 8, in, math, 1e-15);
    check("math_of_floats", 6, 6, in, math, 5e-7);
    const auto of_half = [&](int i) {
        const double x = in[i];
        return row(sin(x), cos(x), log(x), sqrt(x), 1 / sqrt(x), floor(x), exp(x));
    };
    check("math_of_halves", 2, 2, in, of_half, 2e-3);
}

int main(int count, char** words)
{
    std::string code       = compiled();
    const std::string name = count > 1 ? words[1] : "";
    if(name == "machine_code")
        for(auto at = code.find(".llvmbc"); at != std::string::npos; at = code.find(".llvmbc"))
            code[at] = '_';
    require(hipModuleLoadData(&module, code.data()));
    if(name.empty())
    {
        check_lanes();
        check_memory();
        check_numbers();
        run("printing", 1, 1, {123}, 1);
    }
    else if(name == "racing")
        check(name, 128, 128, {0}, [](int) { return row(1); });
    else if(name == "unread")
        run("uncovered", 1, 1, {1}, 2);
    else // with an input that ends at a page, and an output that ends just short of one
        on_host(run(name == "machine_code" ? "places" : name, 1, 1, {std::atof(words[2]), 0}, 3), 3);
    std::printf("%d wrong\n", failures);
    return failures != 0;
}
