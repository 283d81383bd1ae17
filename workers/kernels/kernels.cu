// The CUDA kernels. reference.py says what each computes, and cuda.py launches them.
// Arrays are contiguous and row-major. NVRTC has no standard headers, so none are included.
// No kernel uses atomics: each sum has a fixed order, so that two runs agree to the bit.

#define BLOCK 128  // Threads per block in every kernel. A power of 2.
#define TOKENS 8   // Tokens per thread in rbm_logits.
#define RUN 16     // Factors per logarithm. Within e ** +-5 each, they stay within float32.
#define ROWS 32    // The tile of matmul's result that a block takes, and its depth at a time.
#define COLUMNS 64
#define DEPTH 16
#define WAYS 8     // Sorted runs that spread_sort merges at a time.
#define CHUNK 32   // Sorted entries per block in spread_sum.

typedef long long Offset;

// The sum or the maximum of one value from each thread of the block, given to all of them.
template <bool MAXIMUM>
__device__ float across_block(float value) {
    __shared__ float values[BLOCK];
    values[threadIdx.x] = value;
    __syncthreads();
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        if ((int)threadIdx.x < half) {
            float a = values[threadIdx.x], b = values[threadIdx.x + half];
            values[threadIdx.x] = MAXIMUM ? fmaxf(a, b) : a + b;
        }
        __syncthreads();
    }
    value = values[0];
    __syncthreads();
    return value;
}

// Copies DEPTH by SIZE of a matrix into shared memory, with zeros past its edges. Neighbouring
// threads read neighbouring floats, whether it is stored `by_depth` or the other way round.
template <int SIZE>
__device__ void load_tile(float (*tile)[SIZE + 1], const float* matrix, int first, int size,
                          int start, int depth, bool by_depth) {
    for (int i = threadIdx.x; i < DEPTH * SIZE; i += BLOCK) {
        const int k = by_depth ? i / SIZE : i % DEPTH, j = by_depth ? i % SIZE : i / DEPTH;
        const Offset d = start + k, n = first + j;
        tile[k][j] = d < depth && n < size ? matrix[by_depth ? d * size + n : n * depth + d] : 0.0f;
    }
}

// A block takes ROWS (grid x) by COLUMNS (grid y) of the result, and a thread 4 by 4 of those. An
// operand that is `turned` is stored transposed.
extern "C" __global__ void matmul(const float* a, const float* b, float* out, int rows, int columns,
                                  int depth, int a_turned, int b_turned) {
    __shared__ float left[DEPTH][ROWS + 1], right[DEPTH][COLUMNS + 1];
    const int first_row = blockIdx.x * ROWS, first_column = blockIdx.y * COLUMNS;
    const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16;
    float total[4][4] = {};
    for (int start = 0; start < depth; start += DEPTH) {
        load_tile<ROWS>(left, a, first_row, rows, start, depth, a_turned);
        load_tile<COLUMNS>(right, b, first_column, columns, start, depth, !b_turned);
        __syncthreads();
        for (int k = 0; k < DEPTH; k++)
#pragma unroll
            for (int i = 0; i < 16; i++)
                total[i / 4][i % 4] += left[k][row + i / 4] * right[k][column + i % 4 * 16];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const Offset r = first_row + row + i / 4, c = first_column + column + i % 4 * 16;
        if (r < rows && c < columns) out[r * columns + c] = total[i / 4][i % 4];
    }
}

// A block takes BLOCK words (grid x) by TOKENS tokens (grid y); a thread takes one of the words.
extern "C" __global__ void rbm_logits(const float* on, const float* gain, float* out, int tokens,
                                      int words, int units) {
    __shared__ float ons[TOKENS][RUN];
    __shared__ float gains[BLOCK][RUN + 1];  // The odd stride avoids bank conflicts.
    const int first_word = blockIdx.x * BLOCK, first_token = blockIdx.y * TOKENS;
    float total[TOKENS] = {};
    for (int start = 0; start < units; start += RUN) {
        // Past an edge the value is 0, which makes a factor of 1.
        for (int i = threadIdx.x; i < BLOCK * RUN; i += BLOCK) {
            const int row = i / RUN, j = start + i % RUN;
            const int word = first_word + row, token = first_token + row;
            gains[row][i % RUN] = word < words && j < units ? gain[(Offset)word * units + j] : 0.0f;
            if (row < TOKENS)
                ons[row][i % RUN] = token < tokens && j < units ? on[(Offset)token * units + j] : 0.0f;
        }
        __syncthreads();
#pragma unroll
        for (int t = 0; t < TOKENS; t++) {
            float product = 1.0f;
#pragma unroll
            for (int j = 0; j < RUN; j++) product *= fmaf(ons[t][j], gains[threadIdx.x][j], 1.0f);
            total[t] += logf(product);
        }
        __syncthreads();
    }
    const int word = first_word + threadIdx.x;
#pragma unroll
    for (int t = 0; t < TOKENS; t++)
        if (word < words && first_token + t < tokens)
            out[(Offset)(first_token + t) * words + word] = total[t];
}

__device__ float posterior(float on, float gain) {
    return (on + on * gain) / (1.0f + on * gain);
}

// One block per token, then one per word; a thread per hidden unit.
extern "C" __global__ void rbm_moments(const float* on, const float* gain, const float* weights,
                                       float* by_token, float* by_word, int tokens, int words,
                                       int units) {
    const Offset row = blockIdx.x;
    for (int j = threadIdx.x; j < units; j += BLOCK) {
        float total = 0.0f;
        if (row < tokens) {
            for (Offset w = 0; w < words; w++)
                total += weights[row * words + w] * posterior(on[row * units + j], gain[w * units + j]);
            by_token[row * units + j] = total;
        } else {
            const Offset w = row - tokens;
            for (Offset t = 0; t < tokens; t++)
                total += weights[t * words + w] * posterior(on[t * units + j], gain[w * units + j]);
            by_word[w * units + j] = total;
        }
    }
}

// This block's stream in a batch. `plan` has each stream's row of `states`, where each stream's
// entries start and the last one's end, and then those entries: its tokens' numbers, in order.
struct Plan {
    float* state;
    const int *first, *end;
    __device__ Plan(float* states, Offset size, const int* plan, int streams) {
        const int *starts = plan + streams, *tokens = starts + streams + 1;
        state = states + plan[blockIdx.x] * size;
        first = tokens + starts[blockIdx.x], end = tokens + starts[blockIdx.x + 1];
    }
};

// One block per stream, since each step needs the last; a thread per hidden unit.
extern "C" __global__ void rbm_filter(const float* drive, const float* link, float* states,
                                      const int* plan, float* out, int streams, int units) {
    const Plan mine(states, units, plan, streams);
    float* state = mine.state;
    for (const int* token = mine.first; token < mine.end; token++) {
        const Offset t = *token;
        float* before = out + t * units;
        for (int j = threadIdx.x; j < units; j += BLOCK) before[j] = state[j];
        __syncthreads();
        for (int j = threadIdx.x; j < units; j += BLOCK) {
            float total = drive[t * units + j];
            for (Offset i = 0; i < units; i++) total += before[i] * link[i * units + j];
            state[j] = 1.0f / (1.0f + expf(-total));
        }
    }
}

// One block per stream, since each step needs the last; a thread per gate, and then per cell.
extern "C" __global__ void cell_scan(const float* drive, const float* link, float* states,
                                     const int* plan, float* out, int streams, int n) {
    const Plan mine(states, 2 * n, plan, streams);
    float* state = mine.state;
    for (const int* token = mine.first; token < mine.end; token++) {
        const Offset t = *token;
        float *after = out + t * 7 * n, *before = after + 2 * n, *gates = after + 4 * n;
        for (int j = threadIdx.x; j < 3 * n; j += BLOCK) {
            float total = drive[t * 3 * n + j];
            for (Offset i = 0; i < n; i++) total += state[i] * link[i * 3 * n + j];
            gates[j] = 1.0f / (1.0f + expf(-total));
        }
        __syncthreads();
        for (int j = threadIdx.x; j < n; j += BLOCK) {
            before[j] = state[j], before[n + j] = state[n + j];
            const float value = 4.0f * gates[n + j] - 2.0f;
            const float cell = gates[j] * state[n + j] + (1.0f - gates[j]) * value;
            after[j] = state[j] = cell * gates[2 * n + j], after[n + j] = state[n + j] = cell;
        }
        __syncthreads();
    }
}

// One block per `steps` rows, from the last to the first; a thread per cell. `back` is the link,
// transposed, and `carried` has a row for each block to work in.
extern "C" __global__ void cell_slopes(const float* trace, const float* back,
                                       const float* d_outputs, float* carried, float* out,
                                       int tokens, int n, int steps) {
    const Offset first = (Offset)blockIdx.x * steps;
    float* d_cells = carried + (Offset)blockIdx.x * n;
    bool followed = false;
    for (Offset t = (first + steps < tokens ? first + steps : tokens) - 1; t >= first; t--) {
        const float *cells = trace + (t * 7 + 1) * n, *before = cells + 2 * n, *gates = before + n;
        float *slopes = out + t * 3 * n, differs = 0.0f;
        for (int j = threadIdx.x; j < n; j += BLOCK) {
            float d_output = d_outputs[t * n + j];
            for (Offset i = 0; followed && i < 3 * n; i++)
                d_output += slopes[3 * n + i] * back[i * n + j];
            const float keep = gates[j], value = gates[n + j], show = gates[2 * n + j];
            const float d_cell = (followed ? d_cells[j] : 0.0f) + d_output * show;
            slopes[j] = d_cell * (before[j] - 4.0f * value + 2.0f) * keep * (1.0f - keep);
            slopes[n + j] = d_cell * 4.0f * (1.0f - keep) * value * (1.0f - value);
            slopes[2 * n + j] = d_output * cells[j] * show * (1.0f - show);
            d_cells[j] = d_cell * keep;
            if (t > first && before[j] != cells[j - 7 * n]) differs = 1.0f;
        }
        followed = across_block<true>(differs) == 0.0f;
    }
}

// A thread per stream (grid x) and embedding dimension. Each code stays in a register.
extern "C" __global__ void fofe_scan(const float* x, const float* alphas, float* states,
                                     const int* plan, float* out, int streams, int factors,
                                     int width) {
    const int d = blockIdx.y * BLOCK + threadIdx.x;
    if (d >= width) return;
    const Plan mine(states, (factors + 1) * width, plan, streams);
    if (mine.first == mine.end) return;
    for (int k = 0; k < factors; k++) {
        float code = mine.state[k * width + d], earlier = mine.state[factors * width + d];
        for (const int* token = mine.first; token < mine.end; token++) {
            const Offset t = *token;
            out[(t * (factors + 1) + k) * width + d] = code;
            if (k == 0) out[(t * (factors + 1) + factors) * width + d] = earlier, earlier = code;
            code = alphas[k] * code + x[t * width + d];
        }
        mine.state[k * width + d] = code, mine.state[factors * width + d] = earlier;
    }
}

// One block per token.
extern "C" __global__ void softmax_summary(const float* logits, const float* bias,
                                           const int* targets, float* out, int words) {
    const Offset t = blockIdx.x;
    const float* row = logits + t * words;
    float top = row[0] + bias[0], total = 0.0f, moment = 0.0f;
    for (int w = threadIdx.x; w < words; w += BLOCK) top = fmaxf(top, row[w] + bias[w]);
    top = across_block<true>(top);
    for (int w = threadIdx.x; w < words; w += BLOCK) {
        const float x = row[w] + bias[w] - top, term = expf(x);
        total += term;
        moment += term * x;
    }
    total = across_block<false>(total);
    moment = across_block<false>(moment);
    if (threadIdx.x == 0) {
        out[4 * t] = row[targets[t]] + bias[targets[t]] - top - logf(total);
        out[4 * t + 1] = -logf(total);
        out[4 * t + 2] = logf(total) - moment / total;
        out[4 * t + 3] = logf(total) + top;
    }
}

// `spread` has an entry for each token and context position, whose target is a row of `out`. It
// sorts them by target, sums them in chunks, and then adds up what ran over the chunks' edges.

// One pass of a stable merge sort, from sorted runs of `length` to runs WAYS times as long. A thread
// takes an entry, and counts those that go before it. The first pass numbers the entries.
extern "C" __global__ void spread_sort(const int* targets, const int* entries, int* new_targets,
                                       int* new_entries, int count, int length) {
    const int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i >= count) return;
    const int target = targets[i], own = i / length, first = own / WAYS * WAYS;
    int place = first * length + i % length;
    for (int run = first; run < first + WAYS && run * length < count; run++) {
        if (run == own) continue;
        const int start = run * length, bound = target + (run < own);
        int low = start, high = start + length < count ? start + length : count;
        while (low < high) {
            const int middle = (low + high) / 2;
            if (targets[middle] < bound) low = middle + 1;
            else high = middle;
        }
        place += low - start;
    }
    new_targets[place] = target, new_entries[place] = length == 1 ? i : entries[i];
}

// One block per chunk; a thread per dimension. Only the chunk in which a target's entries begin
// writes to its row. A later one leaves its sum in its own row of `carried`.
extern "C" __global__ void spread_sum(float* out, float* carried, const int* targets,
                                      const int* entries, const float* shares, const float* rows,
                                      int count, int positions, int parts, int width) {
    const int first = blockIdx.x * CHUNK, end = first + CHUNK < count ? first + CHUNK : count;
    for (int d = threadIdx.x; d < width; d += BLOCK) {
        float total = 0.0f;
        for (int i = first; i < end; i++) {
            const Offset t = entries[i] / positions, j = entries[i] % positions, row = targets[i];
            for (int k = 0; k < parts; k++)
                total += shares[k * positions + j] * rows[(t * parts + k) * width + d];
            if (i + 1 < end && targets[i + 1] == row) continue;
            if (first && targets[first - 1] == row) carried[(Offset)blockIdx.x * width + d] = total;
            else out[row * width + d] += total;
            total = 0.0f;
        }
    }
}

// One block per chunk but the first. The first one that a target ran over into adds all its sums.
extern "C" __global__ void spread_carry(float* out, const float* carried, const int* targets,
                                        int count, int width) {
    const Offset chunk = blockIdx.x + 1, first = chunk * CHUNK, row = targets[first];
    if (targets[first - 1] != row || (chunk > 1 && targets[first - CHUNK - 1] == row)) return;
    for (int d = threadIdx.x; d < width; d += BLOCK) {
        float total = 0.0f;
        for (Offset c = chunk; c * CHUNK < count && targets[c * CHUNK] == row; c++)
            total += carried[c * width + d];
        out[row * width + d] += total;
    }
}

// One block per token.
extern "C" __global__ void echoes(const float* logits, const float* bias, const float* log_totals,
                                  const int* history, const int* places, const float* fading,
                                  float* out, int words, int size, float power) {
    const Offset t = blockIdx.x;
    const float* row = logits + t * words;
    float hits = 0.0f, total = 0.0f;
    for (int age = threadIdx.x; age < size; age += BLOCK) {
        const int slot = history[places[t] - 1 - age];
        if (slot < 0) continue;
        const float ratio = row[slot] + bias[slot] - log_totals[t];
        const float weight = fading[age] * expf(power * ratio);
        total += weight;
        if (slot == history[places[t]]) hits += weight;
    }
    hits = across_block<false>(hits);
    total = across_block<false>(total);
    if (threadIdx.x == 0) out[2 * t] = hits, out[2 * t + 1] = total;
}

// One block per token.
extern "C" __global__ void contrast(const float* of_data, const float* of_noise,
                                    const float* offsets, float* d_data, float* d_noise, int tokens,
                                    int draws, int loss) {
    const Offset t = blockIdx.x;
    const float *row = of_noise + t * draws, *shifts = offsets + tokens;
    const float own = of_data[t] + offsets[t];
    float* out = d_noise + t * draws;
    if (loss == 0) {
        for (int n = threadIdx.x; n < draws; n += BLOCK)
            out[n] = 1.0f / (1.0f + expf(-row[n] - shifts[n]));
        if (threadIdx.x == 0) d_data[t] = -1.0f / (1.0f + expf(own));
        return;
    }
    float top = loss == 1 ? own : row[0] + shifts[0], total = 0.0f;
    for (int n = threadIdx.x; n < draws; n += BLOCK) top = fmaxf(top, row[n] + shifts[n]);
    top = across_block<true>(top);
    for (int n = threadIdx.x; n < draws; n += BLOCK) total += out[n] = expf(row[n] + shifts[n] - top);
    total = across_block<false>(total);
    if (loss == 2) {
        const float slope = -total / (total + expf(own - top));
        float summed = 0.0f;
        for (int n = threadIdx.x; n < draws; n += BLOCK) summed += out[n] / (out[n] + total);
        const float through_total = (across_block<false>(summed) + slope) / total;
        for (int n = threadIdx.x; n < draws; n += BLOCK)
            out[n] *= 1.0f / (out[n] + total) - through_total;
        if (threadIdx.x == 0) d_data[t] = slope;
        return;
    }
    const float each = 1.0f / (total + expf(own - top));
    for (int n = threadIdx.x; n < draws; n += BLOCK) out[n] *= each;
    if (threadIdx.x == 0) d_data[t] = -total * each;
}

// One block per token and part.
extern "C" __global__ void collect(const float* table, const int* index, const float* shares,
                                   float* out, int positions, int parts, int width) {
    const Offset t = blockIdx.x, k = blockIdx.y;
    for (int d = threadIdx.x; d < width; d += BLOCK) {
        float total = 0.0f;
        for (int j = 0; j < positions; j++) {
            const float share = shares[k * positions + j];
            if (share != 0.0f) total += share * table[(Offset)index[t * positions + j] * width + d];
        }
        out[(t * parts + k) * width + d] = total;
    }
}

// One block per row. `pace` is one number, which scales the rate.
extern "C" __global__ void adagrad(float* table, float* energy, const int* index,
                                   const float* gradient, const float* pace, int width, float rate,
                                   float decay) {
    const Offset row = index[blockIdx.x];
    const float* slope = gradient + (Offset)blockIdx.x * width;
    const float before = energy[row];  // Read ahead of the barriers, written after them.
    float square = 0.0f;
    for (int d = threadIdx.x; d < width; d += BLOCK) square += slope[d] * slope[d];
    square = across_block<false>(square);
    if (!(square > 0.0f && square < 3.4e38f)) return;
    const float after = decay * before + square / width, step = rate * *pace / sqrtf(after + 1e-8f);
    if (threadIdx.x == 0) energy[row] = after;
    for (int d = threadIdx.x; d < width; d += BLOCK) table[row * width + d] -= step * slope[d];
}
