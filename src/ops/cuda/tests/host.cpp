// Runs CUDA kernels on the host. The tests put the kernels' source in place of the marker below.
//
// Each thread of a block is a fibre, which runs until it must wait at a barrier or a shuffle. So a
// missing barrier shows as a wrong result, and one that some threads never reach as a deadlock.

#define _XOPEN_SOURCE 700
// It would take a jump to another fibre's stack for an error.
#undef _FORTIFY_SOURCE
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct Dimensions {
    unsigned x, y, z;
};
struct uint2 {
    unsigned x, y;
};
struct uint4 {
    unsigned x, y, z, w;
};
struct float4 {
    float x, y, z, w;
};
static Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace host {

struct Barrier {
    unsigned arrived, round;
};

struct Fibre {
    jmp_buf place;
    std::vector<char> stack;
    bool is_done;
};

static std::vector<Fibre> fibres(1024);
static jmp_buf scheduler;
static Barrier of_block, of_warps[32];
static unsigned exchanged[2][1024];
static std::function<void()> kernel;
static bool has_moved;

// Unlike `swapcontext`, this makes no system call.
static void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static void wait(Barrier& barrier, unsigned threads) {
    has_moved = true;
    const unsigned round = barrier.round;
    if (++barrier.arrived == threads) barrier = Barrier{0, round + 1};
    // The last to arrive yields too, so that the scheduler alone decides who goes on first.
    do jump(fibres[threadIdx.x].place, scheduler);
    while (barrier.round == round);
}

static void run_threads() {
    for (;;) {
        jump(fibres[threadIdx.x].place, scheduler);
        kernel();
        fibres[threadIdx.x].is_done = has_moved = true;
    }
}

static void start(Fibre& fibre) {
    ucontext_t context;
    getcontext(&context);
    fibre.stack.resize(64 << 10);
    context.uc_stack.ss_sp = fibre.stack.data();
    context.uc_stack.ss_size = fibre.stack.size();
    makecontext(&context, run_threads, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

static bool run_block(bool is_reversed) {
    of_block = Barrier{};
    for (Barrier& barrier : of_warps) barrier = Barrier{};
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
        // A fibre is used again unless it is stuck in an earlier kernel.
        if (!fibres[threadIdx.x].is_done) start(fibres[threadIdx.x]);
        fibres[threadIdx.x].is_done = false;
    }
    for (unsigned running = blockDim.x; running > 0;) {
        has_moved = false;
        for (unsigned turn = 0; turn < blockDim.x; turn++) {
            threadIdx.x = is_reversed ? blockDim.x - 1 - turn : turn;
            if (fibres[threadIdx.x].is_done) continue;
            jump(scheduler, fibres[threadIdx.x].place);
            running -= fibres[threadIdx.x].is_done;
        }
        if (!has_moved) return false;
    }
    return true;
}

template <class To, class From>
static To reinterpret(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

template <class... Parameters, size_t... Indices>
static void call(void (*function)(Parameters...), void** arguments, std::index_sequence<Indices...>) {
    function(*static_cast<Parameters*>(arguments[Indices])...);
}

// Takes its arguments as `cuLaunchKernel` does. Returns what went wrong, if anything.
template <class... Parameters>
static const char* launch(void (*function)(Parameters...), Dimensions grid, unsigned threads, void** arguments,
                          const size_t* sizes, size_t count) {
    if (std::vector<size_t>(sizes, sizes + count) != std::vector<size_t>{sizeof(Parameters)...}) {
        return "its arguments do not fit its parameters";
    }
    if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535 || !threads || threads > 1024) {
        return "CUDA has no such grid";
    }
    kernel = [=] { call(function, arguments, std::index_sequence_for<Parameters...>{}); };
    gridDim = grid;
    blockDim = Dimensions{threads, 1, 1};
    bool is_reversed = false;
    for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++)
                if (!run_block(is_reversed = !is_reversed)) return "its threads wait for each other for ever";
    return nullptr;
}

}  // namespace host

static float __uint_as_float(unsigned bits) { return host::reinterpret<float>(bits); }
static unsigned __float_as_uint(float value) { return host::reinterpret<unsigned>(value); }
static void __syncthreads() { host::wait(host::of_block, blockDim.x); }

template <class Value>
static Value __shfl_xor_sync(unsigned, Value value, int mask) {
    // Two buffers take turns, so that the next shuffle cannot overwrite what this one has yet to read.
    host::Barrier& barrier = host::of_warps[threadIdx.x / 32];
    unsigned* exchanged = host::exchanged[barrier.round % 2];
    exchanged[threadIdx.x] = host::reinterpret<unsigned>(value);
    host::wait(barrier, 32);
    return host::reinterpret<Value>(exchanged[threadIdx.x ^ mask]);
}

static unsigned __byte_perm(unsigned first, unsigned second, unsigned choices) {
    const unsigned long long bytes = (unsigned long long)second << 32 | first;
    unsigned result = 0;
    for (unsigned byte = 0; byte < 4; byte++) result |= (bytes >> 8 * (choices >> 4 * byte & 7) & 0xFF) << 8 * byte;
    return result;
}

// These stand in for `ptx.cu`.
static void await_inputs() {}

static uint4 load_once(const void* from) { return *static_cast<const uint4*>(from); }

static float power_of_two(float exponent) { return exp2f(exponent); }

static unsigned round_pair(float first, float second) {
    auto round = [](float value) {
        const unsigned bits = __float_as_uint(value);
        return value == value ? (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16 : 0x7FFFu;
    };
    return round(first) | round(second) << 16;
}

static void multiply_tile(float (&sums)[4], uint2 upper, uint2 lower, uint2 b) {
    // By turn, thread, operand and element.
    static float shares[2][1024][3][4];
    host::Barrier& barrier = host::of_warps[threadIdx.x / 32];
    auto& share = shares[barrier.round % 2];
    const uint2 operands[] = {upper, lower, b};
    for (unsigned operand = 0; operand < 3; operand++) {
        const unsigned x = operands[operand].x, y = operands[operand].y, bits[] = {x << 16, x >> 16 << 16, y << 16, y >> 16 << 16};
        memcpy(share[threadIdx.x][operand], bits, sizeof bits);
    }
    host::wait(barrier, 32);
    for (unsigned index = 0; index < 4; index++) {
        const unsigned of_a = threadIdx.x / 4 * 4, of_b = threadIdx.x / 32 * 32 + 4 * (threadIdx.x % 4 * 2 + index % 2);
        for (unsigned lane = 0; lane < 4; lane++)
            for (unsigned element = 0; element < 4; element++)
                sums[index] += share[of_a + lane][index / 2][element] * share[of_b + lane][2][element];
    }
}

#define EXPORT(name)                                                                                         \
    extern "C" const char* launch_##name(Dimensions grid, unsigned threads, void** arguments,                \
                                         const size_t* sizes, size_t count) {                                \
        return host::launch(name, grid, threads, arguments, sizes, count);                                   \
    }

// KERNELS
