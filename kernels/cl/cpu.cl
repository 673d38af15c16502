// The primitives on a CPU. A work-group is one work-item, with explicit vectors and no barriers. gpu.cl describes each.

// The hint keeps Intel's compiler from vectorising across work-items as well.
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(vec))) void
#define SYNC

// A product leaves memory idle, so it prefetches the regions that the work-group will read next, of AHEAD floats each.
// It fetches up to AHEAD_LINES for every two steps, but at most half as fast as it reads its weights.
typedef struct {
    Floats regions[TILE];
    int count, fetched;
} Prefetches;
typedef Prefetches *Scratch;
#define DECLARE_SCRATCH Prefetches prefetches = {{0}, 0, 0}, *scratch = &prefetches

INLINE void will_need(Scratch scratch, int index, Floats region) {
    scratch->regions[index] = region;
    scratch->count = index + 1;
    scratch->fetched = 0;
}

// Where the next `lines` to prefetch begin. When none are left it is `cached`, which costs nothing to fetch.
INLINE Floats next_prefetch(Scratch scratch, int lines, Floats cached) {
    const uint fetched = scratch->fetched, region = fetched / max(AHEAD, 1), within = fetched % max(AHEAD, 1);
    scratch->fetched += min(lines * LINE, (int)(AHEAD - within));
    return AHEAD && region < scratch->count ? scratch->regions[region] + within : cached;
}

// OpenCL's own prefetch does nothing on PoCL.
INLINE void prefetch_line(Floats start, int line) {
    if (AHEAD) __builtin_prefetch((const float *)(size_t)(start + line * LINE), 0, 2);
}

#define EACH(row, rows, column, columns, step) \
    for (int row = 0; row < (rows); row++)     \
        for (int column = 0; column < (columns); column += (step))
#define EACH_TEAM(item, items) for (int item = 0; item < (items); item++)
#define ACROSS(index, first, end, step) for (int index = (first); index < (end); index += (step))
#define UNROLLED _Pragma("unroll 8")
#define SWEEP _Pragma("nounroll")  // unrolled, the sums over a KV cache would spill
#define BUSY true
#define LEADS true

typedef vec unaligned __attribute__((aligned(4)));
INLINE vec load(global const float *at) { return *(global const unaligned *)at; }
INLINE vec load_unaligned(global const float *at) { return load(at); }
INLINE void store(Floats at, vec value) { *(global unaligned *)at = value; }

INLINE vec team_sum(Scratch scratch, vec value) { return value; }
INLINE vec team_max(Scratch scratch, vec value) { return value; }
INLINE float row_sum(Scratch scratch, vec value) { return lane_sum(value); }
INLINE float row_max(Scratch scratch, vec value) { return lane_max(value); }
INLINE float group_sum(Scratch scratch, vec value) { return lane_sum(value); }

#define CHAINS 4

// exp(sign * x) of `count` vectors; with a sign of 1, none may pass 88. It is 2 to a whole power, times a polynomial
// good to 3e-7 for the fraction, and exactly 0 from -88 down. NaN stays NaN. Each operation needs the one before,
// so the vectors are interleaved to keep the pipeline full.
INLINE void exponentials(vec *x, const int sign, const int count) {
    vec rounded[CHAINS], series[CHAINS];
    EACH_CHAIN(i, count) x[i] = LARGER((vec)(-88.0f), x[i]);
    EACH_CHAIN(i, count) if (sign < 0) x[i] = 88.0f < x[i] ? (vec)(88.0f) : x[i];
    EACH_CHAIN(i, count) rounded[i] = x[i] * (sign * M_LOG2E_F) + (ROUNDER + 127.0f);
    EACH_CHAIN(i, count) x[i] = x[i] * (sign * M_LOG2E_F) + ((ROUNDER + 127.0f) - rounded[i]);
    EACH_CHAIN(i, count) series[i] = 1.3276472e-3f * x[i] + 9.6755413e-3f;
    EACH_CHAIN(i, count) series[i] = series[i] * x[i] + 5.5507133e-2f;
    EACH_CHAIN(i, count) series[i] = series[i] * x[i] + 0.24022120f;
    EACH_CHAIN(i, count) series[i] = series[i] * x[i] + 0.69314697f;
    EACH_CHAIN(i, count) series[i] = series[i] * x[i] + 1.0f;
    EACH_CHAIN(i, count) x[i] = series[i] * as_vec(as_ivec(rounded[i]) << 23);
}

#define STRETCH 32  // steps of a product that prefetch from one region
#define ACCUMULATORS (6 * PANEL / LANES)
// PoCL unrolls before it inlines, so the loop's own bound has to be a constant.
#define EACH_SUM(i) _Pragma("unroll") for (int i = 0; i < ACCUMULATORS; i++) if (i < rows * vectors)

// Adds row k of `right`, times column k of `left`. A lone row is bound by reading its weights, so it takes the halves.
// A block is bound by arithmetic, to which widening them would add.
INLINE void add_step(vec *sums, Product p, Floats left, Floats right, global const half *halves, long k, const int rows,
                     const int vectors) {
    EACH_SUM(i) {
        const long at = k * p.right.down + offset_of(p.right, 0, i % vectors * LANES);
        const vec factor = HALVED && rows == 1 ? JOIN(vload_half, LANES)(0, halves + at) : load(right + at);
        sums[i] += left[k * p.left.across + i / vectors * p.left.down] * factor;
    }
}

// One block of a product, held in registers: `rows` by `vectors`, from row m and column n on.
INLINE void multiply_block(Scratch scratch, Product p, int m, int n, const int rows, const int vectors) {
    vec sums[ACCUMULATORS];
    Floats left = p.left.at + m * p.left.down, right = cell(p.right, 0, n);
    global const half *halves = p.halves + offset_of(p.right, 0, n);
    const Matrix start = {cell(p.start, m, n), p.start.down, 1, p.start.panel, 0};
    const Matrix out = {cell(p.out, m, n), p.out.down, 1, p.out.panel, 0};
    EACH_SUM(i) sums[i] = p.adds ? load(cell(start, i / vectors, i % vectors * LANES)) : 0.0f;
    if (rows > 1) {
        const int lines = min(AHEAD_LINES, max(1, vectors * LANES / LINE));
        for (int first = 0; first < p.depth - 1; first += STRETCH) {
            Floats ahead = next_prefetch(scratch, min(STRETCH, p.depth) / 2 * lines, right);
#pragma nounroll
            for (int k = first; k < min(first + STRETCH, p.depth - 1); k += 2, ahead += lines * LINE) {
#pragma unroll
                for (int line = 0; line < AHEAD_LINES; line++) if (line < lines) prefetch_line(ahead, line);
                add_step(sums, p, left, right, halves, k, rows, vectors);
                add_step(sums, p, left, right, halves, k + 1, rows, vectors);
            }
        }
        if (p.depth % 2) add_step(sums, p, left, right, halves, p.depth - 1, rows, vectors);
    } else {  // unrolled, its sums would spill
#pragma nounroll
        for (int k = 0; k < p.depth; k++) add_step(sums, p, left, right, halves, k, rows, vectors);
    }
    EACH_SUM(i) store(cell(out, i / vectors, i % vectors * LANES), sums[i]);
}

#define SHORT_BLOCK 4  // rows; any fewer go one at a time, across LONE_VECTORS vectors
#define LONE_VECTORS 12

// How many rows go in tall blocks: one block fewer than would fit, if that leaves fewer rows to go alone.
INLINE int tall_rows(int rows, int tall) {
    const int most = rows / tall * tall;
    return most && (rows - most + tall) % SHORT_BLOCK < (rows - most) % SHORT_BLOCK ? most - tall : most;
}

// How many of the rows that are `left` to take next: two short blocks beat a tall one and several lone rows.
INLINE int tile_of(int left) { return left / 2 == SHORT_BLOCK && TILE < left ? SHORT_BLOCK : min(left, TILE); }

// The rows that fit in blocks, for one panel of columns.
INLINE void multiply_panel(Scratch scratch, Product p, int n, const int vectors, const int tall) {
    int m = 0;
#pragma nounroll
    for (; m < tall_rows(p.rows, tall); m += tall) multiply_block(scratch, p, m, n, tall, vectors);
#pragma nounroll
    for (; m + SHORT_BLOCK <= p.rows; m += SHORT_BLOCK) multiply_block(scratch, p, m, n, SHORT_BLOCK, vectors);
}

INLINE void multiply_row(Scratch scratch, Product p, int m) {
    const int wide = LONE_VECTORS * LANES, whole = p.columns / wide * wide;
#pragma nounroll
    for (int n = 0; n < whole; n += wide) multiply_block(scratch, p, m, n, 1, LONE_VECTORS);
    if (whole < p.columns) multiply_block(scratch, p, m, whole, 1, (p.columns - whole) / LANES);
}

INLINE void compute(Scratch scratch, Product product) {
    const int whole = product.columns / PANEL * PANEL;
    const int tall = ACCUMULATORS / (PANEL / LANES) * (product.columns <= PANEL / 2 ? 2 : 1);
    const int lone_rows = (product.rows - tall_rows(product.rows, tall)) % SHORT_BLOCK;
#pragma nounroll
    for (int index = 0; index < product.batch; index++) {
        const Product p = member_of(product, index);
#pragma nounroll
        for (int n = 0; n < whole; n += PANEL) multiply_panel(scratch, p, n, PANEL / LANES, tall);
        if (whole < p.columns) multiply_panel(scratch, p, whole, (p.columns - whole) / LANES, tall);
#pragma nounroll
        for (int m = p.rows - lone_rows; m < p.rows; m++) multiply_row(scratch, p, m);
    }
}
