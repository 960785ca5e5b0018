// The GPU's own instructions. The tests leave this file out, and `host.cpp` stands in for it.

// Every kernel calls this before it touches anything but weights. From Hopper on, a kernel starts while the
// ones before it still run, and here waits for their results. That hides the gap between two launches.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Loads weights, which are read once, without pushing a kernel's other inputs out of the nearest cache.
__device__ inline uint4 load_once(const void* from) {
    uint4 words;
    asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(from));
    return words;
}

// A word of two bf16 numbers, each rounded to the nearest with ties to even.
__device__ inline unsigned round_pair(float first, float second) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return word;
}

// `exp2f`, less its care for results too small to be normal floats.
__device__ inline float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// On the tensor cores, a warp adds to 16 by 8 `sums` the products of 16 vectors `a` with 8 vectors `b`, each of
// 16 bf16 numbers. Four neighbouring lanes, a *quad*, hold a vector in two words each: quad q has vector q of `b`,
// and vectors q (`upper`) and q + 8 (`lower`) of `a`. Its lane l gets the products of `upper` with vectors 2l and
// 2l + 1 of `b`, and then those of `lower`.
__device__ inline void multiply_tile(float (&sums)[4], uint2 upper, uint2 lower, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y));
}
