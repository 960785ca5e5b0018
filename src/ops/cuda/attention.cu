// Attention for runs of a few rows, which is bound by reading the cache. Many warps share an item's context.

// The most in an item.
constexpr unsigned LINES = 8;

// Where a line's partial results start, for a block whose item and key head are its x and y.
__device__ size_t parts_of(unsigned line, unsigned splits, Shape shape) {
    return (((size_t)blockIdx.x * gridDim.y + blockIdx.y) * LINES + line) * splits * (shape.head_size + 2);
}

// The tensor cores take bf16, so a float goes in as two numbers whose sum is within 2^-16 of it.
struct Halves {
    unsigned leading, rest;

    __device__ Halves(float first, float second) {
        leading = round_pair(first, second);
        rest = round_pair(first - earlier(leading), second - later(leading));
    }
};

// A block for each item, key head and split of the context, whose pages its warps take in turn. A quad has
// one line, and its two vectors are that line's `Halves`.
//
// With one split, `out` gets each head's result. With more it gets, for each line and split, the
// weighted sums and then the softmax's highest score and total, which `merge_splits` joins.
template <unsigned LARGEST_HEAD>
__device__ void attend(const float* qkv, const Item* items, const unsigned* tables, const unsigned* cache, float* out,
                       const float* sinks, Shape shape, Context context) {
    constexpr unsigned CHUNKS = LARGEST_HEAD / 64;
    // As `KERNELS` in `plan.rs` has them.
    constexpr unsigned MAX_WARPS = CHUNKS == 1 ? 8 : 16 / CHUNKS;
    // First the queries, as the two `Halves` of each word, and in the end each warp's sums.
    __shared__ unsigned shared[MAX_WARPS][LINES][LARGEST_HEAD + 4];
    __shared__ float highests[MAX_WARPS][LINES], totals[MAX_WARPS][LINES];
    await_inputs();
    const Item item = items[blockIdx.x];
    const unsigned warp = threadIdx.x / WARP, warps = blockDim.x / WARP, quad = threadIdx.x % WARP / 4, lane = threadIdx.x % 4;
    const unsigned head = blockIdx.y, split = blockIdx.z, splits = gridDim.z, size = shape.head_size;

    for (unsigned line = warp; line < LINES; line += warps) {
        const float* query = qkv + item.query(line, head, shape, context);
        UNROLLED(chunk, CHUNKS) {
            const unsigned word = chunk * WARP + threadIdx.x % WARP;
            auto element = [&](unsigned index) { return line < item.lines && index < size ? query[index] * context.scale : 0.0f; };
            const Halves halves(element(2 * word), element(2 * word + 1));
            shared[0][line][word] = halves.leading;
            shared[1][line][word] = halves.rest;
        }
    }
    __syncthreads();

    const unsigned first_block = item.begin_of(0, shape, context) / BLOCK_TOKENS, end = item.end_of(item.lines - 1, shape, context);
    const unsigned own_begin = item.begin_of(quad, shape, context), own_end = quad < item.lines ? item.end_of(quad, shape, context) : 0;
    // `total` holds only this lane's tokens until the end.
    float sums[CHUNKS][16] = {}, total = 0.0f, highest = LOWEST;
    for (unsigned block = first_block + split * warps + warp; block * BLOCK_TOKENS < end; block += splits * warps) {
        const Page page{cache + shape.page(tables[item.table + block], head), size / 2, end - block * BLOCK_TOKENS};
        uint4 values[8];
        auto load_values = [&](unsigned chunk) { UNROLLED(token, 8) values[token] = page.value(8 * lane + token, 32 * chunk + 4 * quad); };
        Scores scores;
        UNROLLED(chunk, CHUNKS) {
            uint4 keys[8];
            unsigned queries[2][8];
            UNROLLED(index, 8) keys[index] = page.keys(32 * chunk + 4 * index + lane, 4 * quad);
            // The first values are under way together with the keys.
            if (chunk == 0) load_values(0);
            UNROLLED(half, 2) UNROLLED(index, 8) queries[half][index] = shared[half][quad][32 * chunk + 4 * index + lane];
            scores.add(queries, keys);
        }
        const unsigned first_token = block * BLOCK_TOKENS + 8 * lane;
        auto score = [&](unsigned token) { return scores.of(0, token) + scores.of(1, token); };
        auto is_visible = [&](unsigned token) { return own_begin <= first_token + token && first_token + token < own_end; };

        float raised = highest;
        UNROLLED(token, 8) raised = fmaxf(raised, is_visible(token) ? score(token) : LOWEST);
        raised = quad_max(raised);
        const float factor = expf(highest - raised);
        highest = raised;
        total *= factor;
        unsigned weights[2][4];
        UNROLLED(pair, 4) {
            auto weight = [&](unsigned token) { return is_visible(token) ? expf(score(token) - highest) : 0.0f; };
            const float first = weight(2 * pair), second = weight(2 * pair + 1);
            const Halves halves(first, second);
            total += first + second;
            weights[0][pair] = halves.leading;
            weights[1][pair] = halves.rest;
        }

        UNROLLED(chunk, CHUNKS) {
            if (chunk > 0) load_values(chunk);
            UNROLLED(element, 8) {
                float tile[4] = {};
                add_values(tile, weights, values, element);
                UNROLLED(half, 2) {
                    float& sum = sums[chunk][8 * half + element];
                    sum = sum * factor + tile[half] + tile[2 + half];
                }
            }
        }
    }
    total = quad_sum(total);
    __syncthreads();
    UNROLLED(chunk, CHUNKS) UNROLLED(index, 16) shared[warp][quad][64 * chunk + 16 * lane + index] = __float_as_uint(sums[chunk][index]);
    if (lane == 0) {
        highests[warp][quad] = highest;
        totals[warp][quad] = total;
    }
    __syncthreads();

    for (unsigned index = threadIdx.x; index < item.lines * size; index += blockDim.x) {
        const unsigned line = index / size, element = index % size;
        // A head's sink counts as one more token of the first split, which has no value.
        const bool has_sink = sinks && split == 0;
        const float sink = has_sink ? sinks[item.head(line, head, shape)] : LOWEST;
        float highest = sink, sum = 0.0f;
        for (unsigned other = 0; other < warps; other++) highest = fmaxf(highest, highests[other][line]);
        float total = has_sink ? expf(sink - highest) : 0.0f;
        for (unsigned other = 0; other < warps; other++) {
            const float factor = expf(highests[other][line] - highest);
            sum += factor * __uint_as_float(shared[other][line][element]);
            total += factor * totals[other][line];
        }
        if (splits == 1) {
            out[item.output(line, head, shape) + element] = sum / total;
            continue;
        }
        float* part = out + parts_of(line, splits, shape) + split * (size + 2);
        part[element] = sum;
        if (element == 0) {
            part[size] = highest;
            part[size + 1] = total;
        }
    }
}

ATTENTION_KERNELS(attend)

// A block for each item, key head and line.
extern "C" __global__ void merge_splits(const float* parts, const Item* items, float* out, Shape shape, unsigned splits) {
    await_inputs();
    const Item item = items[blockIdx.x];
    const unsigned line = blockIdx.z, size = shape.head_size, stride = size + 2;
    if (line >= item.lines) return;
    parts += parts_of(line, splits, shape);
    out += item.output(line, blockIdx.y, shape);
    float highest = LOWEST;
#pragma unroll 8
    for (unsigned split = 0; split < splits; split++) highest = fmaxf(highest, parts[split * stride + size]);
    for (unsigned index = threadIdx.x; index < size; index += blockDim.x) {
        float sum = 0.0f, total = 0.0f;
#pragma unroll 8
        for (unsigned split = 0; split < splits; split++) {
            const float* part = parts + split * stride;
            const float factor = expf(part[size] - highest);
            sum += factor * part[index];
            total += factor * part[size + 1];
        }
        out[index] = sum / total;
    }
}
