// Attention for a long run, around the two products that cuBLAS does; `prompts.rs` gives their order.
// Each key head has a matrix of its own, and its lines are counted as in `attention.cu`.

// Makes bf16 matrices of the run's queries, as (key head, line, element). A block for each row.
extern "C" __global__ void gather_queries(const float* qkv, bf16* queries, Shape shape, Context context) {
    const unsigned width = shape.group() * shape.head_size;
    const float* row = qkv + (size_t)blockIdx.x * context.row_width;
    for (unsigned index = threadIdx.x; index < shape.key_heads * width; index += blockDim.x) {
        queries[((size_t)(index / width) * gridDim.x + blockIdx.x) * width + index % width] = narrow(row[index]);
    }
}

// Copies pages to `keys` as (key head, token, element), and to `values` as (key head, element, token).
// A block for each KV block of `table` and each key head. Slots from `written` on may hold anything,
// and become zeros.
extern "C" __global__ void gather_context(const unsigned* table, const unsigned* cache, bf16* keys, bf16* values,
                                          Shape shape, unsigned written) {
    const unsigned head = blockIdx.y, size = shape.head_size, words = size / 2, first = blockIdx.x * BLOCK_TOKENS;
    const size_t tokens = gridDim.x * BLOCK_TOKENS;
    const unsigned* page = cache + shape.page(table[blockIdx.x], head);
    auto element_of = [&](unsigned slot, unsigned element, unsigned word) {
        return (bf16)(first + slot < written ? page[word] >> element % 2 * 16 : 0);
    };
    for (unsigned index = threadIdx.x; index < BLOCK_TOKENS * size; index += blockDim.x) {
        // Each loop's neighbouring threads write neighbouring elements.
        const unsigned slot = index / size, element = index % size;
        keys[(head * tokens + first + slot) * size + element] = element_of(slot, element, element / 2 * BLOCK_TOKENS + slot);
    }
    for (unsigned index = threadIdx.x; index < BLOCK_TOKENS * size; index += blockDim.x) {
        const unsigned slot = index % BLOCK_TOKENS, element = index / BLOCK_TOKENS;
        values[(head * size + element) * tokens + first + slot] =
            element_of(slot, element, (BLOCK_TOKENS + slot) * words + element / 2);
    }
}

// Some of a run's rows, and the tokens that any of them sees.
struct Slice {
    // The positions of its first row, and after the run's last.
    unsigned start, end;
    unsigned first_token, tokens;
};

// The softmax of the visible scores, and zeros for the others. Both are (key head, line, token).
// A block of whole warps for each line and key head.
extern "C" __global__ void weigh_scores(const float* scores, bf16* weights, const float* sinks, Shape shape,
                                        Context context, Slice slice) {
    __shared__ float highests[WARP], totals[WARP];
    const unsigned group = shape.group(), position = slice.start + blockIdx.x / group;
    const unsigned begin = first_visible(position, context) - slice.first_token;
    const unsigned end = (context.is_causal ? position + 1 : slice.end) - slice.first_token;
    const unsigned warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const size_t line = ((size_t)blockIdx.y * gridDim.x + blockIdx.x) * slice.tokens;
    auto score = [&](unsigned token) { return scores[line + token] * context.scale; };
    const float sink = sinks ? sinks[blockIdx.y * group + blockIdx.x % group] : LOWEST;

    float highest = sink;
    for (unsigned token = begin + threadIdx.x; token < end; token += blockDim.x) highest = fmaxf(highest, score(token));
    highest = warp_max(highest);
    if (threadIdx.x % WARP == 0) highests[warp] = highest;
    __syncthreads();
    for (unsigned other = 0; other < warps; other++) highest = fmaxf(highest, highests[other]);

    float total = 0.0f;
    for (unsigned token = begin + threadIdx.x; token < end; token += blockDim.x) total += expf(score(token) - highest);
    total = warp_sum(total);
    if (threadIdx.x % WARP == 0) totals[warp] = total;
    __syncthreads();
    total = expf(sink - highest);
    for (unsigned other = 0; other < warps; other++) total += totals[other];

    for (unsigned token = threadIdx.x; token < slice.tokens; token += blockDim.x) {
        weights[line + token] = begin <= token && token < end ? narrow(expf(score(token) - highest) / total) : 0;
    }
}

// From (key head, line, element) back to rows. A block for each row.
extern "C" __global__ void scatter_results(const float* results, float* out, Shape shape) {
    const unsigned width = shape.group() * shape.head_size;
    float* row = out + (size_t)blockIdx.x * shape.key_heads * width;
    for (unsigned index = threadIdx.x; index < shape.key_heads * width; index += blockDim.x) {
        row[index] = results[((size_t)(index / width) * gridDim.x + blockIdx.x) * width + index % width];
    }
}
