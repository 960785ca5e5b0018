// Finds the best token of greedy rows, so that their logits need no download.

struct Best {
    float logit;
    unsigned token;

    // The lowest token wins a tie.
    __device__ void consider(float other, unsigned other_token) {
        if (other > logit || (other == logit && other_token < token)) *this = Best{other, other_token};
    }

    __device__ void share_in_warp() {
        UNROLLED(step, 5) {
            const float other = __shfl_xor_sync(0xFFFFFFFFu, logit, 1 << step);
            consider(other, __shfl_xor_sync(0xFFFFFFFFu, token, 1 << step));
        }
    }
};

// Among each row's first `tokens` logits. `gridDim.y` blocks of whole warps share a row, and each gives its own best.
extern "C" __global__ void find_best(const float* logits, Best* out, unsigned width, unsigned tokens) {
    __shared__ Best of_warps[WARP];
    await_inputs();
    Best best{-infinity(), 0};
    FOR_COLUMNS(token, tokens) {
        // As on the host, a NaN counts as infinite, which the sampler refuses.
        const float logit = logits[(size_t)blockIdx.x * width + token];
        best.consider(logit == logit ? logit : infinity(), token);
    }
    best.share_in_warp();
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = best;
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    if (threadIdx.x < blockDim.x / WARP) best = of_warps[threadIdx.x];
    best.share_in_warp();
    if (threadIdx.x == 0) out[blockIdx.x * gridDim.y + blockIdx.y] = best;
}
