// What all kernels use. They are compiled as the server starts, where CUDA's headers may be missing.

constexpr unsigned WARP = 32;
constexpr float LOWEST = -3.0e38f;

// Constant bounds keep a thread's arrays in registers.
#define UNROLLED(index, count) _Pragma("unroll") for (unsigned index = 0; index < (count); index++)

typedef unsigned short bf16;

__device__ inline unsigned smaller(unsigned a, unsigned b) { return a < b ? a : b; }

__device__ inline float infinity() { return __uint_as_float(0x7F800000u); }

// The two bf16 numbers of a word.
__device__ inline float earlier(unsigned word) { return __uint_as_float(word << 16); }
__device__ inline float later(unsigned word) { return __uint_as_float(word & 0xFFFF0000u); }

__device__ inline unsigned word_of(uint4 words, unsigned index) {
    return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

// The first or the second two words.
__device__ inline uint2 half_of(uint4 words, unsigned half) { return half ? uint2{words.z, words.w} : uint2{words.x, words.y}; }

// As `round_pair`, but it saturates: attention multiplies some written values by zero, so all must be finite.
__device__ inline unsigned pack(float first, float second) {
    return round_pair(fminf(fmaxf(first, LOWEST), -LOWEST), fminf(fmaxf(second, LOWEST), -LOWEST));
}

// Every lane of the warp must call this, and all get the result.
__device__ inline float warp_sum(float value) {
    UNROLLED(step, 5) value += __shfl_xor_sync(0xFFFFFFFFu, value, 1 << step);
    return value;
}

// The same for each four neighbouring lanes.
__device__ inline float quad_max(float value) {
    UNROLLED(step, 2) value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFFu, value, 1 << step));
    return value;
}

__device__ inline float quad_sum(float value) {
    UNROLLED(step, 2) value += __shfl_xor_sync(0xFFFFFFFFu, value, 1 << step);
    return value;
}
