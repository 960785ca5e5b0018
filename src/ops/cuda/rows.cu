// Small operations on rows. candle's own forms of these upload their shapes at every call.
// Unless a kernel says otherwise, `blockIdx.x` is the row, and `gridDim.y` blocks share its columns.

#define FOR_COLUMNS(column, width) \
    _Pragma("unroll 4") for (unsigned column = blockIdx.y * blockDim.x + threadIdx.x; column < (width); column += gridDim.y * blockDim.x)

extern "C" __global__ void copy_words(const unsigned* from, unsigned* to, unsigned count) {
    await_inputs();
    FOR_COLUMNS(index, count) to[index] = from[index];
}

extern "C" __global__ void select_rows(const float* x, const unsigned* rows, float* out, unsigned height, unsigned width) {
    await_inputs();
    const size_t row = rows[blockIdx.x];
    FOR_COLUMNS(column, width) out[(size_t)blockIdx.x * width + column] = row < height ? x[row * width + column] : 0.0f;
}

extern "C" __global__ void look_up(const bf16* table, const unsigned* rows, float* out, unsigned height, unsigned width) {
    await_inputs();
    const size_t row = rows[blockIdx.x];
    FOR_COLUMNS(column, width) out[(size_t)blockIdx.x * width + column] = row < height ? earlier(table[row * width + column]) : 0.0f;
}

// With a `stride` of zero, one row of `update` serves all.
extern "C" __global__ void add_scaled(const float* x, const float* update, float* out, unsigned width, unsigned stride,
                                      float scale) {
    await_inputs();
    const size_t start = (size_t)blockIdx.x * width;
    FOR_COLUMNS(column, width) out[start + column] = x[start + column] + scale * update[(size_t)blockIdx.x * stride + column];
}

// What an RMS norm multiplies a row by. All threads of a block of whole warps must call it, and only once.
__device__ inline float inverse_rms(const float* row, unsigned width, float epsilon) {
    __shared__ float totals[WARP];
    float total = 0.0f;
#pragma unroll 8
    for (unsigned column = threadIdx.x; column < width; column += blockDim.x) total += row[column] * row[column];
    total = warp_sum(total);
    if (threadIdx.x % WARP == 0) totals[threadIdx.x / WARP] = total;
    __syncthreads();
    total = warp_sum(threadIdx.x % WARP < blockDim.x / WARP ? totals[threadIdx.x % WARP] : 0.0f);
    return 1.0f / sqrtf(total / width + epsilon);
}

extern "C" __global__ void rms_norm(const float* x, const float* weights, float* out, unsigned width, float epsilon) {
    await_inputs();
    const size_t start = (size_t)blockIdx.x * width;
    const float scale = inverse_rms(x + start, width, epsilon);
    FOR_COLUMNS(column, width) out[start + column] = x[start + column] * scale * weights[column];
}

struct Rotation {
    unsigned heads, head_size;
    // So many of the first heads are normalized, and so many have their first `pairs` pairs rotated.
    unsigned normalized, rotated, pairs;
    float epsilon;
};

// A warp for each head of a row.
extern "C" __global__ void rotary(const float* qkv, const float* cos, const float* sin, const float* norm, float* out,
                                  Rotation rotation) {
    await_inputs();
    const unsigned head = (blockIdx.y * blockDim.x + threadIdx.x) / WARP, lane = threadIdx.x % WARP, size = rotation.head_size;
    if (head >= rotation.heads) return;
    const size_t start = ((size_t)blockIdx.x * rotation.heads + head) * size;
    const bool has_norm = head < rotation.normalized;
    float scale = 0.0f;
    if (has_norm) {
        for (unsigned index = lane; index < size; index += WARP) scale += qkv[start + index] * qkv[start + index];
        scale = 1.0f / sqrtf(warp_sum(scale) / size + rotation.epsilon);
    }
    auto element = [&](unsigned index) { return qkv[start + index] * (has_norm ? scale * norm[head * size + index] : 1.0f); };
    const unsigned pairs = head < rotation.rotated ? rotation.pairs : 0;
    for (unsigned index = lane; index < pairs; index += WARP) {
        const float first = element(index), second = element(pairs + index);
        const float c = cos[(size_t)blockIdx.x * pairs + index], s = sin[(size_t)blockIdx.x * pairs + index];
        out[start + index] = first * c - second * s;
        out[start + pairs + index] = second * c + first * s;
    }
    for (unsigned index = 2 * pairs + lane; index < size; index += WARP) out[start + index] = element(index);
}
