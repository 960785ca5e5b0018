// A linear layer with its norm, bias, gate and residual. A few rows take one kernel, which does little but read the
// weights. More rows go to cuBLAS, between `prepare_inputs` and `finish_outputs`.

// Each pointer may be null.
struct Fusion {
    const float *norm, *bias, *residual;
};

struct Layer {
    // With a gate, the weights have twice `outputs` rows.
    unsigned rows, inputs, outputs;
    // An activation's number, or NO_GATE.
    unsigned gate;
    float epsilon, update_scale;
};

constexpr unsigned NO_GATE = 0xFFFFFFFFu;

// In the order of `GATE_KINDS`.
__device__ inline float activate(float x, unsigned kind) {
    switch (kind) {
    case 0: return x / (1.0f + expf(-x));
    case 1: return 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
    case 2: return 0.5f * x * (1.0f + erff(0.7071067812f * x));
    case 3: return x / (1.0f + expf(-1.702f * x));
    default: return fmaxf(x, 0.0f);
    }
}

// An output from its product and, with a gate, the one that the gate lets through.
__device__ inline float finish(float product, float gated, size_t row, unsigned column, Fusion fusion, Layer layer) {
    if (fusion.bias) product += fusion.bias[column];
    if (layer.gate != NO_GATE) {
        product = activate(product, layer.gate) * (fusion.bias ? gated + fusion.bias[layer.outputs + column] : gated);
    }
    return fusion.residual ? fusion.residual[row * layer.outputs + column] + layer.update_scale * product : product;
}

// The inputs that a warp takes with one load for each row of weights, and the loads that it has under way.
constexpr unsigned STRIDE = 32, DEPTH = 8;
constexpr unsigned MAX_LINEAR_WARPS = 8;

// A *panel* is 16 rows of weights; with a gate, 8 come from each half. The blocks take the panels in turn, and a
// block's warps share out the inputs. `inputs` is a multiple of 8, and there are at most 8 rows for each of the TILES.
template <unsigned TILES>
__device__ void linear(const float* x, const bf16* weights, float* out, Fusion fusion, Layer layer) {
    __shared__ float products[MAX_LINEAR_WARPS][8 * TILES][16 + 1], squares[MAX_LINEAR_WARPS][8 * TILES];
    const unsigned warp = threadIdx.x / WARP, warps = blockDim.x / WARP, quad = threadIdx.x % WARP / 4, lane = threadIdx.x % 4;
    const bool has_gate = layer.gate != NO_GATE;
    const unsigned columns = has_gate ? 8 : 16, last = layer.outputs - 1;
    // This thread's first input in a round, and the inputs that all warps take in one.
    const unsigned own = warp * DEPTH * STRIDE + 8 * lane, round = warps * DEPTH * STRIDE;

    uint4 uppers[DEPTH], lowers[DEPTH];
    auto load_weights = [&](unsigned first, unsigned start) {
        const size_t upper = smaller(first + quad, last), lower = has_gate ? upper + layer.outputs : smaller(first + quad + 8, last);
        UNROLLED(step, DEPTH) {
            const unsigned input = start + own + step * STRIDE;
            const bool is_real = input < layer.inputs && first <= last;
            uppers[step] = is_real ? load_once(weights + upper * layer.inputs + input) : uint4{};
            lowers[step] = is_real ? load_once(weights + lower * layer.inputs + input) : uint4{};
        }
    };
    uint2 rounded[TILES][2 * DEPTH];
    float square[TILES] = {};
    // Past the last row or input these repeat it, since a branch would keep the loads from being under way together.
    auto load_inputs = [&](unsigned start, bool counts) {
        UNROLLED(tile, TILES) UNROLLED(part, 2 * DEPTH) {
            const unsigned wanted = start + own + part / 2 * STRIDE + part % 2 * 4, input = smaller(wanted, layer.inputs - 4);
            const float4 four = *(const float4*)(x + smaller(8 * tile + quad, layer.rows - 1) * layer.inputs + input);
            float4 by{1.0f, 1.0f, 1.0f, 1.0f};
            if (fusion.norm) by = *(const float4*)(fusion.norm + input);
            const float sum = four.x * four.x + four.y * four.y + four.z * four.z + four.w * four.w;
            square[tile] += counts && wanted == input ? sum : 0.0f;
            rounded[tile][part] = uint2{round_pair(four.x * by.x, four.y * by.y), round_pair(four.z * by.z, four.w * by.w)};
        }
    };

    const unsigned own_first = blockIdx.x * columns, stride = gridDim.x * columns;
    load_weights(own_first, 0);
    await_inputs();
    load_inputs(0, true);
    for (unsigned first = own_first; first <= last; first += stride) {
        float sums[TILES][4] = {};
        for (unsigned start = 0; start < layer.inputs; start += round) {
            UNROLLED(tile, TILES) UNROLLED(part, 2 * DEPTH) {
                multiply_tile(sums[tile], half_of(uppers[part / 2], part % 2), half_of(lowers[part / 2], part % 2), rounded[tile][part]);
            }
            const unsigned next = start + round < layer.inputs ? start + round : 0, next_first = next ? first : first + stride;
            load_weights(next_first, next);
            // If one round takes all the inputs, they serve every panel.
            if (next != start && next_first <= last) load_inputs(next, next_first == own_first);
        }
        UNROLLED(tile, TILES) {
            UNROLLED(index, 4) products[warp][8 * tile + 2 * lane + index % 2][quad + index / 2 * 8] = sums[tile][index];
            const float total = quad_sum(square[tile]);
            if (lane == 0) squares[warp][8 * tile + quad] = total;
        }
        __syncthreads();

        for (unsigned index = threadIdx.x; index < layer.rows * columns; index += blockDim.x) {
            const unsigned row = index / columns, column = index % columns;
            if (first + column > last) continue;
            float product = 0.0f, gated = 0.0f, total = 0.0f;
#pragma unroll 4
            for (unsigned other = 0; other < warps; other++) {
                product += products[other][row][column];
                gated += products[other][row][column | 8];
                total += squares[other][row];
            }
            // The norm divides a whole row by one number, which can as well come after the product.
            const float scale = fusion.norm ? 1.0f / sqrtf(total / layer.inputs + layer.epsilon) : 1.0f;
            out[(size_t)row * layer.outputs + first + column] = finish(product * scale, gated * scale, row, first + column, fusion, layer);
        }
        __syncthreads();
    }
}

#define LINEAR(ROWS)                                                                                         \
    extern "C" __global__ void __launch_bounds__(MAX_LINEAR_WARPS * WARP, 1)                                 \
        linear_##ROWS(const float* x, const bf16* weights, float* out, const float* norm, const float* bias, \
                      const float* residual, Layer layer) {                                                  \
        linear<ROWS / 8>(x, weights, out, Fusion{norm, bias, residual}, layer);                              \
    }
LINEAR(8)
LINEAR(16)

// Rounds to bf16, after the norm if there is one. Each block that shares a row works out the norm for itself.
extern "C" __global__ void prepare_inputs(const float* x, bf16* rounded, const float* norm, Layer layer) {
    await_inputs();
    const size_t start = (size_t)blockIdx.x * layer.inputs;
    const float scale = norm ? inverse_rms(x + start, layer.inputs, layer.epsilon) : 1.0f;
    FOR_COLUMNS(column, layer.inputs) {
        rounded[start + column] = (bf16)round_pair(x[start + column] * scale * (norm ? norm[column] : 1.0f), 0.0f);
    }
}

extern "C" __global__ void finish_outputs(const float* products, float* out, const float* bias, const float* residual, Layer layer) {
    await_inputs();
    const unsigned second = layer.gate == NO_GATE ? 0 : layer.outputs;
    products += (size_t)blockIdx.x * (layer.outputs + second);
    FOR_COLUMNS(column, layer.outputs) {
        out[(size_t)blockIdx.x * layer.outputs + column] =
            finish(products[column], products[second + column], blockIdx.x, column, Fusion{nullptr, bias, residual}, layer);
    }
}
