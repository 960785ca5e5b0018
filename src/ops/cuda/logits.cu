// Gathers what the host needs of a step's logits, so that it comes in one download.

// A bit for each row. As a parameter it travels with the launch, and needs no upload.
struct Rows {
    unsigned words[8];

    __device__ unsigned before(unsigned row) const {
        unsigned count = 0;
        UNROLLED(index, 8) {
            const unsigned bits = smaller(row - smaller(row, 32 * index), 32);
            count += __popc(words[index] & (unsigned)((1ull << bits) - 1));
        }
        return count;
    }
};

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

// A block of whole warps for each row. `out` starts with a `Best` for each row, which a greedy row
// fills in from its first `tokens` logits. The other rows follow, in order.
extern "C" __global__ void gather_logits(const float* logits, Best* out, Rows greedy, unsigned width, unsigned tokens) {
    __shared__ Best of_warps[WARP];
    const float* row = logits + (size_t)blockIdx.x * width;
    const float infinity = __uint_as_float(0x7F800000u);
    Best best{-infinity, 0};
    const unsigned greedy_above = greedy.before(blockIdx.x);
    if (greedy.before(blockIdx.x + 1) == greedy_above) {
        float* place = (float*)(out + gridDim.x) + (size_t)(blockIdx.x - greedy_above) * width;
        for (unsigned token = threadIdx.x; token < width; token += blockDim.x) place[token] = row[token];
    } else {
        for (unsigned token = threadIdx.x; token < tokens; token += blockDim.x) {
            // As on the host, a NaN counts as infinite, which the sampler refuses.
            const float logit = row[token];
            best.consider(logit == logit ? logit : infinity, token);
        }
        best.share_in_warp();
        if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = best;
        __syncthreads();
        if (threadIdx.x < WARP) {
            if (threadIdx.x < blockDim.x / WARP) best = of_warps[threadIdx.x];
            best.share_in_warp();
        }
    }
    if (threadIdx.x == 0) out[blockIdx.x] = best;
}
