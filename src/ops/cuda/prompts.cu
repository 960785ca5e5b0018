// Attention for long runs, which is bound by arithmetic. A block's warps each have 16 lines of an item, and share one
// copy of each page. Queries and the softmax's weights are rounded to bf16.

constexpr unsigned LINES_OF_WARP = 16;
// The most elements of a value that one block sums, since they must fit its registers.
constexpr unsigned MAX_SUMMED = 128;
constexpr float LOG2_E = 1.44269504f;

// A block of 8 warps for each item, key head and MAX_SUMMED elements. Quad q has its warp's lines q and q + 8.
template <unsigned LARGEST_HEAD>
__device__ void attend_long(const float* qkv, const Item* items, const unsigned* tables, const unsigned* cache, float* out,
                            const float* sinks, Shape shape, Context context) {
    constexpr unsigned KEY_CHUNKS = LARGEST_HEAD / 64, CHUNKS = (LARGEST_HEAD < MAX_SUMMED ? LARGEST_HEAD : MAX_SUMMED) / 64;
    // For each chunk, 32 rows of 8 loads: those of the keys' words, and of the values' tokens. A row's loads are
    // shuffled by an exclusive or, so that the lanes of a quad read different banks.
    __shared__ uint4 keys[KEY_CHUNKS][32][8], values[CHUNKS][32][8];
    await_inputs();
    const Item item = items[blockIdx.x];
    const unsigned quad = threadIdx.x % WARP / 4, lane = threadIdx.x % 4, first_line = threadIdx.x / WARP * LINES_OF_WARP;
    const unsigned head = blockIdx.y, first_chunk = blockIdx.z * CHUNKS, size = shape.head_size;
    // Past the item's end, lines repeat its last.
    auto line_of = [&](unsigned index) { return smaller(first_line + index, item.lines - 1); };

    // Each thread fetches one load of each chunk, a page ahead.
    const unsigned row = threadIdx.x / 8, column = threadIdx.x % 8;
    const unsigned first_block = item.begin_of(0, shape, context) / BLOCK_TOKENS, end = item.end_of(item.lines - 1, shape, context);
    uint4 next_keys[KEY_CHUNKS], next_values[CHUNKS];
    auto id_of = [&](unsigned block) { return tables[item.table + smaller(block, (end - 1) / BLOCK_TOKENS)]; };
    auto fetch = [&](unsigned block, unsigned id) {
        const Page page{cache + shape.page(id, head), size / 2, end - smaller(end, block * BLOCK_TOKENS)};
        UNROLLED(chunk, KEY_CHUNKS) next_keys[chunk] = page.keys(32 * chunk + row, 4 * column);
        UNROLLED(chunk, CHUNKS) next_values[chunk] = page.value(row, 32 * (first_chunk + chunk) + 4 * column);
    };
    fetch(first_block, id_of(first_block));
    unsigned next_id = id_of(first_block + 1);

    // Scores are in powers of two. `totals` holds only this lane's tokens until the end.
    float sums[CHUNKS][8][4] = {}, highests[2], totals[2];
    unsigned queries[KEY_CHUNKS][2][8], begins[2], ends[2];
    UNROLLED(half, 2) {
        const unsigned line = line_of(quad + 8 * half);
        const float* query = qkv + item.query(line, head, shape, context);
        UNROLLED(chunk, KEY_CHUNKS) UNROLLED(index, 8) {
            const unsigned element = 2 * (32 * chunk + 4 * index + lane);
            queries[chunk][half][index] = round_pair(element < size ? query[element] : 0.0f, element < size ? query[element + 1] : 0.0f);
        }
        begins[half] = item.begin_of(line, shape, context);
        ends[half] = item.end_of(line, shape, context);
        // A head's sink counts as one more token, which has no value.
        highests[half] = sinks ? sinks[item.head(line, head, shape)] * LOG2_E : LOWEST;
        totals[half] = sinks && lane == 0 ? 1.0f : 0.0f;
    }

    const unsigned warp_end = first_line < item.lines ? item.end_of(line_of(LINES_OF_WARP - 1), shape, context) : 0;
    for (unsigned block = first_block; block * BLOCK_TOKENS < end; block++) {
        __syncthreads();
        UNROLLED(chunk, KEY_CHUNKS) keys[chunk][row][column ^ row % 4 * 2] = next_keys[chunk];
        UNROLLED(chunk, CHUNKS) values[chunk][row][column ^ row / 8 * 2] = next_values[chunk];
        __syncthreads();
        fetch(block + 1, next_id);
        next_id = id_of(block + 2);
        if (block * BLOCK_TOKENS >= warp_end) continue;

        Scores scores;
        UNROLLED(chunk, KEY_CHUNKS) {
            uint4 own[8];
            UNROLLED(index, 8) own[index] = keys[chunk][4 * index + lane][quad ^ 2 * lane];
            scores.add(queries[chunk], own);
        }
        float factors[2];
        unsigned weights[2][4];
        UNROLLED(half, 2) {
            const unsigned first_token = block * BLOCK_TOKENS + 8 * lane;
            float scaled[8], raised = highests[half];
            UNROLLED(token, 8) scaled[token] = scores.of(half, token) * (context.scale * LOG2_E);
            if (first_token < begins[half] || first_token + 8 > ends[half]) {
                UNROLLED(token, 8) if (first_token + token < begins[half] || first_token + token >= ends[half]) scaled[token] = -infinity();
            }
            UNROLLED(token, 8) raised = fmaxf(raised, scaled[token]);
            raised = quad_max(raised);
            factors[half] = power_of_two(highests[half] - raised);
            highests[half] = raised;
            totals[half] *= factors[half];
            UNROLLED(pair, 4) {
                const float first = power_of_two(scaled[2 * pair] - raised), second = power_of_two(scaled[2 * pair + 1] - raised);
                totals[half] += first + second;
                weights[half][pair] = round_pair(first, second);
            }
        }
        UNROLLED(chunk, CHUNKS) {
            uint4 own[8];
            UNROLLED(token, 8) own[token] = values[chunk][8 * lane + token][quad ^ 2 * lane];
            UNROLLED(element, 8) {
                UNROLLED(index, 4) sums[chunk][element][index] *= factors[index / 2];
                add_values(sums[chunk][element], weights, own, element);
            }
        }
    }

    UNROLLED(half, 2) {
        const unsigned line = first_line + quad + 8 * half;
        const float scale = 1.0f / quad_sum(totals[half]);
        if (line >= item.lines) continue;
        float* result = out + item.output(line, head, shape);
        UNROLLED(chunk, CHUNKS) UNROLLED(index, 16) {
            const unsigned element = 64 * (first_chunk + chunk) + 16 * lane + index;
            if (element < size) result[element] = sums[chunk][index % 8][2 * half + index / 8] * scale;
        }
    }
}

ATTENTION_KERNELS(attend_long)
