// The primitives on a GPU. A work-group owns a tile of rows. Neighbouring work-items take neighbouring vectors of four
// columns, so that reads coalesce, and a team of TEAM work-items shares each sum over a row.
//
// A tile's activations lie in global memory and stay in the compute unit's cache. Local memory holds only partial sums,
// so no shape outgrows it. Every work-item of a group must reach each SYNC, each product and each sum over a team.

#define TEAM 8
#define TEAMS (GROUP_SIZE / TEAM)
#define ITEM work_item()
#define SHORT 4  // rows of a product that one work-item takes: SHORT, or TALL where every work-item then has some
#define TALL 8

// Left alone, a compiler moves every address that depends on this out of the loops over layers and tiles, and runs out
// of registers. The empty assembly hides that it never changes.
INLINE int work_item(void) {
    int item = get_local_id(0);
#if defined(__NVPTX__) || defined(__NV_CL_C_VERSION)
    __asm__ volatile("" : "+r"(item));
#elif defined(__AMDGCN__)
    __asm__ volatile("" : "+v"(item));
#endif
    return item & (GROUP_SIZE - 1);
}

// Without the hint, Intel's CPU runtime vectorises across work-items, and its backward pass crashes with AVX2.
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1), vec_type_hint(float4))) void
typedef local vec *Scratch;
#define DECLARE_SCRATCH local vec scratch[SHORT * GROUP_SIZE]
#define SYNC barrier(CLK_GLOBAL_MEM_FENCE)

// Shares out every `step`th column of every row among the work-items.
#define EACH(row, rows, column, columns, step)                                      \
    for (int span_ = ((columns) + (step) - 1) / (step), index_ = ITEM, row, column; \
         row = (uint)index_ / span_, column = (uint)index_ % span_ * (step), row < (rows); index_ += GROUP_SIZE)
// Shares out items among the teams. A team with none still reaches the barriers, but is not BUSY.
#define EACH_TEAM(item, items)                                                                               \
    for (int round_ = 0, item, busy_; item = round_ + ITEM / TEAM, busy_ = item < (items), round_ < (items); \
         round_ += TEAMS)
// Shares out a range among a team's members.
#define ACROSS(index, first, end, step)                                                                 \
    for (int done_ = 0, index; index = (first) + done_ + ITEM % TEAM * (step), done_ < (end) - (first); \
         done_ += TEAM * (step))                                                                        \
        if (busy_ && (((end) - (first)) % (TEAM * (step)) == 0 || index < (end)))
#define BUSY busy_
#define LEADS (busy_ && ITEM % TEAM == 0)
#define UNROLLED _Pragma("unroll 8")
#define SWEEP _Pragma("unroll 16")  // over a KV cache, with many reads under way at once
#define CHAINS 1

INLINE vec load(global const float *at) { return *(global const vec *)at; }
INLINE vec load_unaligned(global const float *at) { return vload4(0, at); }
INLINE void store(Floats at, vec value) { *(global vec *)at = value; }
INLINE void will_need(Scratch scratch, int index, Floats region) {}
INLINE void exponentials(vec *x, int sign, int count) { *x = exp(sign * *x); }
INLINE int tile_of(int left) { return min(left, TILE); }

// What each member of this work-item's team holds.
INLINE float8 team_values(Scratch scratch, float value) {
    ((local float *)scratch)[ITEM] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    const float8 values = (float8)(scratch[ITEM / TEAM * 2], scratch[ITEM / TEAM * 2 + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    return values;
}

// Over all the lanes of all a team's members.
INLINE float row_sum(Scratch scratch, vec value) {
    const float8 values = team_values(scratch, lane_sum(value));
    return FOLD8(values, ADDED);
}

INLINE float row_max(Scratch scratch, vec value) {
    const float8 values = team_values(scratch, lane_max(value));
    return FOLD8(values, LARGER);
}

// Lane by lane, over `count` neighbouring work-items.
INLINE vec reduce(Scratch scratch, vec value, const int count, const bool largest) {
    scratch[ITEM] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    Scratch members = scratch + ITEM / count * count;
    value = members[0];
    UNROLLED for (int i = 1; i < count; i++) value = largest ? fmax(value, members[i]) : value + members[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

INLINE vec team_sum(Scratch scratch, vec value) { return reduce(scratch, value, TEAM, false); }
INLINE vec team_max(Scratch scratch, vec value) { return reduce(scratch, value, TEAM, true); }
INLINE float group_sum(Scratch scratch, vec value) { return lane_sum(reduce(scratch, value, GROUP_SIZE, false)); }

#define EACH_ROW(i) _Pragma("unroll") for (int i = 0; i < TALL; i++) if (i < rows)

// Adds steps k to k + 3 to the sums of `rows` rows from m on. Whichever way `left` lies, it is read in vectors.
INLINE void add_four_steps(vec *sums, Product p, int m, int n, int k, const int rows) {
    vec right[4], left[TALL];
#pragma unroll
    for (int i = 0; i < 4; i++) right[i] = load(cell(p.right, 0, n) + (k + i) * p.right.down);
    if (p.left.across == 1) {
        EACH_ROW(i) left[i] = load(p.left.at + (p.rows % rows ? min(m + i, p.rows - 1) : m + i) * p.left.down + k);
    } else {
        EACH_ROW(i) left[i] = load(p.left.at + (k + i % 4) * p.left.across + min(m + i / 4 * 4, (p.rows - 1) / 4 * 4));
        EACH_ROW(i) if (i % 4 == 0) transpose(left + i);
    }
    EACH_ROW(i) {
        sums[i] += left[i].x * right[0], sums[i] += left[i].y * right[1];
        sums[i] += left[i].z * right[2], sums[i] += left[i].w * right[3];
    }
}

INLINE void store_sum(Product p, int m, int n, vec sum) {
    if (m >= p.rows) return;
    if (p.adds) sum += p.start.down % LANES ? load_unaligned(cell(p.start, m, n)) : load(cell(p.start, m, n));
    store(cell(p.out, m, n), sum);
}

// Adds one of `slices` parts of the depth.
INLINE void add_slice(vec *sums, Product p, int m, int n, int slice, const int slices, const int rows) {
    const int fours = p.depth / 4, each = (fours + slices - 1) / slices;
#pragma unroll 4
    for (int i = 0; i < each; i++)
        if (fours % slices == 0 || slice * each + i < fours)
            add_four_steps(sums, p, m, n, 4 * (slice * each + i), rows);
    if (slice < slices - 1) return;
    for (int k = 4 * fours; k < p.depth; k++) EACH_ROW(i)
        sums[i] += p.left.at[min(m + i, p.rows - 1) * p.left.down + k * p.left.across] * load(cell(p.right, k, n));
}

// A block is `rows` by one vector, held in registers. `slices` work-items share each block, and take part of the depth.
INLINE void multiply_blocks(Scratch scratch, Product product, const int rows, const int slices) {
    const uint across = product.columns / LANES, down = (product.rows + rows - 1) / rows, at_once = GROUP_SIZE / slices;
    const int blocks = product.batch * down * across, slice = slices > 1 ? ITEM / at_once : 0;
#pragma nounroll
    for (int first = 0; first < blocks; first += at_once) {
        const uint block = first + ITEM % at_once, batched = product.batch > 1;
        const Product p = member_of(product, batched ? block / across / down : 0);
        const int m = (batched ? block / across % down : block / across) * rows, n = block % across * LANES;
        vec sums[TALL] = {0.0f};
        if (block < blocks) {
            if (p.rows == 1 && p.left.across == 1)  // a transposed operand is read four rows at a time
                add_slice(sums, p, m, n, slice, slices, 1);
            else
                add_slice(sums, p, m, n, slice, slices, rows);
            if (slices == 1) EACH_ROW(i) store_sum(p, m + i, n, sums[i]);
        }
        if (slices == 1) continue;
        EACH_ROW(i) scratch[i * GROUP_SIZE + ITEM] = sums[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = slice; i < min(rows, p.rows - m) && block < blocks; i += slices) {
            vec sum = 0.0f;
            UNROLLED for (int part = ITEM % at_once; part < GROUP_SIZE; part += at_once)
                sum += scratch[i * GROUP_SIZE + part];
            store_sum(p, m + i, n, sum);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// The most slices, a power of two, for which every block is under way at once and has two steps of four or more.
INLINE int slices_for(int blocks, int depth) {
    const int most = min(GROUP_SIZE / blocks, depth / 8);
    return most >= 16 ? 16 : most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

INLINE void compute(Scratch scratch, Product p) {
    const int across = p.batch * p.columns / LANES;
#ifdef BAND  // a step, whose slices ignore the rows: a stream's outputs must not depend on what else is in the launch
    multiply_blocks(scratch, p, SHORT, slices_for(across, p.depth));
#else
    if (across * (p.rows / TALL) >= GROUP_SIZE)
        multiply_blocks(scratch, p, TALL, 1);
    else
        multiply_blocks(scratch, p, SHORT, slices_for(across * ((p.rows + SHORT - 1) / SHORT), p.depth));
#endif
}
