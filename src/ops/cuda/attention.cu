// Attention over the paged cache, and the writes to it.
//
// The cache is words of two bf16 elements. A page is one block's tokens for one layer and key head:
// the keys as (word, token) and then the values as (token, word), so that a warp reads either in
// whole lines. A *line* is one query head of one row; an *item* is up to LINES lines of a sequence
// that share a key head. `plan.rs` makes the items.

constexpr unsigned BLOCK_TOKENS = WARP;
constexpr unsigned LINES = 8;

struct Shape {
    unsigned query_heads, key_heads, head_size, layers, layer;

    __device__ unsigned group() const { return query_heads / key_heads; }

    __device__ size_t row_width() const { return (size_t)(query_heads + 2 * key_heads) * head_size; }

    __device__ size_t page(unsigned block, unsigned head) const {
        return (((size_t)block * layers + layer) * key_heads + head) * BLOCK_TOKENS * head_size;
    }
};

struct Item {
    // The run's first row in the batch, that row's position, and where its blocks are listed.
    unsigned first_row, start, table;
    // The position after the run's last row.
    unsigned end;
    // Counted through the run's rows, and within each through the heads of the group.
    unsigned first_line, lines;

    // Of one of its lines: the row within the run, and the query head.
    __device__ unsigned row(unsigned line, Shape shape) const { return (first_line + line) / shape.group(); }
    __device__ unsigned head(unsigned line, unsigned key_head, Shape shape) const {
        return key_head * shape.group() + (first_line + line) % shape.group();
    }

    // Where that line's result starts.
    __device__ size_t output(unsigned line, unsigned key_head, Shape shape) const {
        return ((size_t)(first_row + row(line, shape)) * shape.query_heads + head(line, key_head, shape)) * shape.head_size;
    }
};

// A block for each row. `slots` has each row's KV block and its slot there.
extern "C" __global__ void write_cache(const float* qkv, const unsigned* slots, unsigned* cache, Shape shape) {
    const unsigned words = shape.head_size / 2, block = slots[2 * blockIdx.x], slot = slots[2 * blockIdx.x + 1];
    const float* keys = qkv + blockIdx.x * shape.row_width() + shape.query_heads * shape.head_size;
    const float* values = keys + shape.key_heads * shape.head_size;
    for (unsigned index = threadIdx.x; index < shape.key_heads * words; index += blockDim.x) {
        unsigned* page = cache + shape.page(block, index / words);
        const unsigned word = index % words;
        page[word * BLOCK_TOKENS + slot] = pack(keys[2 * index], keys[2 * index + 1]);
        page[(BLOCK_TOKENS + slot) * words + word] = pack(values[2 * index], values[2 * index + 1]);
    }
}

struct Context {
    float scale;
    // How many of the latest tokens a token sees, itself included.
    unsigned window;
    // Otherwise a token also sees the later ones of its run.
    unsigned is_causal;
    // Rows may hold only their queries.
    unsigned row_width;
};

__device__ unsigned first_visible(unsigned position, Context context) {
    return position < context.window ? 0 : position + 1 - context.window;
}

// Where a line's partial results start, for a block whose item and key head are its x and y.
__device__ size_t parts_of(unsigned line, unsigned splits, Shape shape) {
    return (((size_t)blockIdx.x * gridDim.y + blockIdx.y) * LINES + line) * splits * (shape.head_size + 2);
}

// One warp for each item, key head and split of the context; each lane holds WORDS words of a head.
// With one split, `out` gets each head's result. With more it gets, for each line and split, the
// weighted sums and then the softmax's highest score and total, which `merge_splits` joins.
template <unsigned WORDS>
__device__ void attend(const float* qkv, const Item* items, const unsigned* tables, const unsigned* cache, float* out,
                       const float* sinks, Shape shape, Context context) {
    __shared__ float queries[LINES][2 * WARP * WORDS];
    __shared__ float weights[LINES][BLOCK_TOKENS];
    const Item item = items[blockIdx.x];
    const unsigned lane = threadIdx.x, head = blockIdx.y, split = blockIdx.z, splits = gridDim.z;
    const unsigned size = shape.head_size, words = size / 2;
    auto row_of = [&](unsigned line) { return item.row(line, shape); };
    auto end_of = [&](unsigned line) { return context.is_causal ? item.start + row_of(line) + 1 : item.end; };
    auto head_of = [&](unsigned line) { return item.head(line, head, shape); };

    for (unsigned line = 0; line < item.lines; line++) {
        const float* query = qkv + (item.first_row + row_of(line)) * (size_t)context.row_width + head_of(line) * size;
        for (unsigned index = lane; index < size; index += WARP) queries[line][index] = query[index] * context.scale;
    }
    __syncthreads();

    const unsigned begin = first_visible(item.start + row_of(0), context), end = end_of(item.lines - 1);
    const unsigned first_block = begin / BLOCK_TOKENS, blocks = (end - 1) / BLOCK_TOKENS + 1 - first_block;
    const unsigned share = (blocks + splits - 1) / splits;

    // `totals` holds only this lane's tokens until the end.
    float sums[LINES][2 * WORDS] = {}, totals[LINES] = {}, highest[LINES];
    UNROLLED(line, LINES) highest[line] = LOWEST;
    // A head's sink counts as one more token of the first split, which has no value.
    UNROLLED(line, LINES) if (sinks && split == 0 && line < item.lines) {
        highest[line] = sinks[head_of(line)];
        totals[line] = lane == 0 ? 1.0f : 0.0f;
    }

    for (unsigned index = split * share; index < smaller(blocks, (split + 1) * share); index++) {
        const unsigned first_token = (first_block + index) * BLOCK_TOKENS, token = first_token + lane;
        const unsigned* page = cache + shape.page(tables[item.table + first_block + index], head);

        // A lane scores one token. The scores of unwritten slots are garbage, and go unused.
        float scores[LINES] = {};
#pragma unroll 8
        for (unsigned word = 0; word < words; word++) {
            const unsigned key = page[word * BLOCK_TOKENS + lane];
            UNROLLED(line, LINES) if (line < item.lines) {
                scores[line] += queries[line][2 * word] * earlier(key) + queries[line][2 * word + 1] * later(key);
            }
        }
        UNROLLED(line, LINES) if (line < item.lines) {
            const bool is_visible = first_visible(item.start + row_of(line), context) <= token && token < end_of(line);
            const float raised = fmaxf(highest[line], warp_max(is_visible ? scores[line] : LOWEST));
            const float factor = expf(highest[line] - raised), weight = is_visible ? expf(scores[line] - raised) : 0.0f;
            UNROLLED(element, 2 * WORDS) sums[line][element] *= factor;
            totals[line] = totals[line] * factor + weight;
            highest[line] = raised;
            weights[line][lane] = weight;
        }
        __syncthreads();

        // A lane sums its words of each value. Unwritten slots may hold anything, so they are not read.
        const unsigned slots = smaller(end - first_token, BLOCK_TOKENS);
#pragma unroll 8
        for (unsigned slot = 0; slot < slots; slot++) {
            UNROLLED(part, WORDS) if (part * WARP + lane < words) {
                const unsigned value = page[(BLOCK_TOKENS + slot) * words + part * WARP + lane];
                UNROLLED(line, LINES) if (line < item.lines) {
                    sums[line][2 * part] += weights[line][slot] * earlier(value);
                    sums[line][2 * part + 1] += weights[line][slot] * later(value);
                }
            }
        }
        __syncthreads();
    }

    UNROLLED(line, LINES) if (line < item.lines) {
        const float total = warp_sum(totals[line]), scale = splits == 1 ? 1.0f / total : 1.0f;
        float* result = out + (splits == 1 ? item.output(line, head, shape) : parts_of(line, splits, shape) + split * (size + 2));
        UNROLLED(element, 2 * WORDS) {
            const unsigned index = 2 * (element / 2 * WARP + lane) + element % 2;
            if (index < size) result[index] = sums[line][element] * scale;
        }
        if (splits > 1 && lane == 0) {
            result[size] = highest[line];
            result[size + 1] = total;
        }
    }
}

#define ATTEND(LARGEST_HEAD)                                                                                      \
    extern "C" __global__ void attend_##LARGEST_HEAD(const float* qkv, const Item* items, const unsigned* tables, \
                                                     const unsigned* cache, float* out, const float* sinks,       \
                                                     Shape shape, Context context) {                              \
        attend<LARGEST_HEAD / (2 * WARP)>(qkv, items, tables, cache, out, sinks, shape, context);                 \
    }
ATTEND(64)
ATTEND(128)
ATTEND(256)
ATTEND(512)

// A block for each item, key head and line.
extern "C" __global__ void merge_splits(const float* parts, const Item* items, float* out, Shape shape, unsigned splits) {
    const Item item = items[blockIdx.x];
    const unsigned line = blockIdx.z, size = shape.head_size, stride = size + 2;
    if (line >= item.lines) return;
    parts += parts_of(line, splits, shape);
    out += item.output(line, blockIdx.y, shape);
    float highest = LOWEST;
    for (unsigned split = 0; split < splits; split++) highest = fmaxf(highest, parts[split * stride + size]);
    for (unsigned index = threadIdx.x; index < size; index += blockDim.x) {
        float sum = 0.0f, total = 0.0f;
        for (unsigned split = 0; split < splits; split++) {
            const float* part = parts + split * stride;
            const float factor = expf(part[size] - highest);
            sum += factor * part[index];
            total += factor * part[size + 1];
        }
        out[index] = sum / total;
    }
}
