// The paged cache, and what both kinds of attention do with it.
//
// The cache is words of two bf16 elements. A *page* is one block's tokens for one layer and key head:
// the keys as (word, token) and then the values as (token, word), so that a warp reads either in
// whole lines. A *line* is one query head of one row; an *item* is some lines of a sequence
// that share a key head. `plan.rs` makes the items.

constexpr unsigned BLOCK_TOKENS = WARP;

struct Shape {
    unsigned query_heads, key_heads, head_size, layers, layer;

    __device__ unsigned group() const { return query_heads / key_heads; }

    __device__ size_t row_width() const { return (size_t)(query_heads + 2 * key_heads) * head_size; }

    __device__ size_t page(unsigned block, unsigned head) const {
        return (((size_t)block * layers + layer) * key_heads + head) * BLOCK_TOKENS * head_size;
    }
};

struct Context {
    float scale;
    // How many of the latest tokens a token sees, itself included.
    unsigned window;
    // Otherwise a token also sees the later ones of its run.
    unsigned is_causal;
    // Rows may hold only their queries.
    unsigned row_width;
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

    // The tokens that it sees.
    __device__ unsigned begin_of(unsigned line, Shape shape, Context context) const {
        const unsigned after = start + row(line, shape) + 1;
        return after - smaller(after, context.window);
    }
    __device__ unsigned end_of(unsigned line, Shape shape, Context context) const {
        return context.is_causal ? start + row(line, shape) + 1 : end;
    }

    // Where its query starts, and its result.
    __device__ size_t query(unsigned line, unsigned key_head, Shape shape, Context context) const {
        return (size_t)(first_row + row(line, shape)) * context.row_width + head(line, key_head, shape) * shape.head_size;
    }
    __device__ size_t output(unsigned line, unsigned key_head, Shape shape) const {
        return ((size_t)(first_row + row(line, shape)) * shape.query_heads + head(line, key_head, shape)) * shape.head_size;
    }
};

// `gridDim.y` blocks share a row. `slots` has each row's KV block and its slot there.
extern "C" __global__ void write_cache(const float* qkv, const unsigned* slots, unsigned* cache, Shape shape) {
    await_inputs();
    const unsigned words = shape.head_size / 2, block = slots[2 * blockIdx.x], slot = slots[2 * blockIdx.x + 1];
    const float* keys = qkv + blockIdx.x * shape.row_width() + shape.query_heads * shape.head_size;
    const float* values = keys + shape.key_heads * shape.head_size;
    FOR_COLUMNS(index, shape.key_heads * words) {
        unsigned* page = cache + shape.page(block, index / words);
        const unsigned word = index % words;
        page[word * BLOCK_TOKENS + slot] = pack(keys[2 * index], keys[2 * index + 1]);
        page[(BLOCK_TOKENS + slot) * words + word] = pack(values[2 * index], values[2 * index + 1]);
    }
}

// Loads four words at a time, with zeros for those that it lacks.
struct Page {
    const unsigned* start;
    // The words of a head. Slots from `written` on may hold anything, so their scores must go unused.
    unsigned words, written;

    // One word of the keys of four tokens.
    __device__ uint4 keys(unsigned word, unsigned first_token) const {
        return word < words ? *(const uint4*)(start + word * BLOCK_TOKENS + first_token) : uint4{};
    }

    __device__ uint4 value(unsigned token, unsigned first_word) const {
        const unsigned* first = start + (BLOCK_TOKENS + token) * words + first_word;
        auto has = [&](unsigned index) { return token < written && first_word + index < words; };
        if (words % 4 == 0) return has(0) ? *(const uint4*)first : uint4{};
        return uint4{has(0) ? first[0] : 0, has(1) ? first[1] : 0, has(2) ? first[2] : 0, has(3) ? first[3] : 0};
    }
};

// Both products take a head in *chunks* of 64 elements, and give each quad two vectors for `multiply_tile`.
// Lane l of a quad gets the scores of a page's tokens from 8l on, and the sums of a chunk's elements from 16l on.
struct Scores {
    float tiles[4][4] = {};

    // Lane l of quad q gives the chunk's words l, l + 4 and so on: of its vectors, and of the keys of tokens 4q to 4q + 3.
    __device__ void add(const unsigned (&queries)[2][8], const uint4 (&keys)[8]) {
        UNROLLED(step, 4) UNROLLED(tile, 4) {
            const unsigned first = 2 * step, second = first + 1;
            multiply_tile(tiles[tile], uint2{queries[0][first], queries[0][second]}, uint2{queries[1][first], queries[1][second]},
                          uint2{word_of(keys[first], tile), word_of(keys[second], tile)});
        }
    }

    __device__ float of(unsigned vector, unsigned token) const { return tiles[token % 4][2 * vector + token / 4]; }
};

// Adds weighted values to this lane's elements `element` and `element` + 8, for each vector of weights. A lane of
// quad q gives its tokens' weights, and the chunk's words 4q to 4q + 3 of their values.
__device__ inline void add_values(float (&sums)[4], const unsigned (&weights)[2][4], const uint4 (&values)[8], unsigned element) {
    auto of_two = [&](unsigned pair) {
        const unsigned first = word_of(values[2 * pair], element / 2), second = word_of(values[2 * pair + 1], element / 2);
        return __byte_perm(first, second, element % 2 ? 0x7632 : 0x5410);
    };
    UNROLLED(half, 2) {
        const unsigned first = 2 * half, second = first + 1;
        multiply_tile(sums, uint2{weights[0][first], weights[0][second]}, uint2{weights[1][first], weights[1][second]},
                      uint2{of_two(first), of_two(second)});
    }
}

// One for each largest head.
#define ATTENTION_KERNEL(NAME, LARGEST_HEAD)                                                                         \
    extern "C" __global__ void __launch_bounds__(8 * WARP, 1)                                                        \
        NAME##_##LARGEST_HEAD(const float* qkv, const Item* items, const unsigned* tables, const unsigned* cache,    \
                              float* out, const float* sinks, Shape shape, Context context) {                        \
        NAME<LARGEST_HEAD>(qkv, items, tables, cache, out, sinks, shape, context);                                   \
    }
#define ATTENTION_KERNELS(NAME) \
    ATTENTION_KERNEL(NAME, 64) ATTENTION_KERNEL(NAME, 128) ATTENTION_KERNEL(NAME, 256) ATTENTION_KERNEL(NAME, 512)
