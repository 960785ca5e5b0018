// What all kernels use. They are compiled as the server starts, where CUDA's headers may be missing.

constexpr unsigned WARP = 32;
constexpr float LOWEST = -3.0e38f;

// Constant bounds keep a thread's arrays in registers.
#define UNROLLED(index, count) _Pragma("unroll") for (unsigned index = 0; index < (count); index++)

typedef unsigned short bf16;

__device__ inline unsigned smaller(unsigned a, unsigned b) { return a < b ? a : b; }

// The two bf16 numbers of a word.
__device__ inline float earlier(unsigned word) { return __uint_as_float(word << 16); }
__device__ inline float later(unsigned word) { return __uint_as_float(word & 0xFFFF0000u); }

// Rounds to the nearest, with ties to even, and saturates: attention multiplies some written values
// by zero, so all must be finite.
__device__ inline unsigned narrow(float value) {
    const unsigned bits = __float_as_uint(fminf(fmaxf(value, LOWEST), -LOWEST));
    return (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}

__device__ inline unsigned pack(float first, float second) { return narrow(first) | narrow(second) << 16; }

// Every lane of the warp must call these, and all get the result.
__device__ inline float warp_max(float value) {
    UNROLLED(step, 5) value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFFu, value, 1 << step));
    return value;
}

__device__ inline float warp_sum(float value) {
    UNROLLED(step, 5) value += __shfl_xor_sync(0xFFFFFFFFu, value, 1 << step);
    return value;
}
