// One bar for each of many streams, through the whole model in one launch. A stream's place is (slot, bar count).
//
// A slot of `rings` holds, for each layer, the keys and then the values:
//
//     keys      [head][row / LINE][KEY][row % LINE]       turned, so that a vector holds several rows' scores
//     values    [head][row][KEY]
//
// The rows run backwards, so that age rises with the row: position p is row UNITS - 1 - p.

#define KEY_ROWS ((UNITS + LINE - 1) / LINE * LINE)
#define RING_KEYS (KEY_ROWS * INNER)
#define RING (RING_KEYS + UNITS * INNER)

typedef global const int2 *Places;

INLINE Floats ring_of(Floats rings, int2 place, int layer) { return rings + ((size_t)place.x * LAYERS + layer) * RING; }

INLINE int newest_row(int2 place) { return UNITS - 1 - (uint)place.y % UNITS; }

// `column` runs over all heads.
INLINE int key_offset(uint row, uint column) {
    return column / KEY * KEY_ROWS * KEY + (row / LINE * KEY + column % KEY) * LINE + row % LINE;
}

INLINE int value_offset(uint row, uint column) { return RING_KEYS + (column / KEY * UNITS + row) * KEY + column % KEY; }

INLINE void empty_new_slots(Floats rings, Places places, int streams) {
    for (int stream = 0; stream < streams; stream++)
        if (places[stream].y == 1) {
            EACH(layer, LAYERS, c, RING, LANES) store(ring_of(rings, places[stream], layer) + c, 0.0f);
        }
    SYNC;
}

INLINE void remember(Floats rings, Places places, int layer, Floats tape, int streams) {
    EACH(stream, streams, c, INNER, LANES) {
        Floats ring = ring_of(rings, places[stream], layer), own = tape + stream * TAPE_STRIDE + c;
        const int row = newest_row(places[stream]);
        Floats key = ring + key_offset(row, c);
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) key[lane * LINE] = own[KEYS + lane];
        store(ring + value_offset(row, c), load(own + VALUES));
    }
    SYNC;
}

// Rows before the newest have wrapped around. For each lane one of the two readings falls on the table's mask.
INLINE vec bias_of_rows(Floats bias, int row, int newest) {
    const vec after = load(bias + max(row - newest, -LINE)), before = load(bias + min(row - newest + UNITS, UNITS));
    const vec found = LARGER(after, before);
    return KEY_ROWS == UNITS ? found : lane_numbers() + row < UNITS ? found : (vec)(-INFINITY);
}

// scores is [stream][head][row].
INLINE void score_rows(Crew crew, Floats scores, Floats bias, Floats rings, Places places, int layer, Floats tape,
                       int streams) {
    EACH(item, streams * HEADS, row, KEY_ROWS, SCORE_VECTORS * LANES) {
        const int stream = item / HEADS, head = item % HEADS, newest = newest_row(places[stream]);
        Floats query = tape + stream * TAPE_STRIDE + head * KEY;
        Floats keys = ring_of(rings, places[stream], layer) + key_offset(row, head * KEY);
        vec sums[SCORE_VECTORS] = {0.0f};
        Floats errand = next_errand(crew, KEY, query);
        for (int k = 0; k < KEY; k++) {
            fetch(errand, k);
#pragma unroll
            for (int i = 0; i < SCORE_VECTORS; i++)
                sums[i] += query[k] * load(keys + key_offset(i * LANES, 0) + k * LINE);
        }
#pragma unroll
        for (int i = 0; i < SCORE_VECTORS; i++) {
            const vec score = sums[i] * SCALE + bias_of_rows(bias + head * AGE_STRIDE, row + i * LANES, newest);
            store(scores + item * KEY_ROWS + row + i * LANES, score);
        }
    }
    SYNC;
}

INLINE void softmax_rows(Crew crew, Floats scores, int items) {
    EACH_TEAM(item, items) {
        Floats score = scores + item * KEY_ROWS;
        vec most = -INFINITY, sum = 0.0f;
        ACROSS(row, 0, KEY_ROWS, LANES) most = LARGER(most, load(score + row));
        const float shift = lane_max(team_max(crew, most));
        ACROSS(row, 0, KEY_ROWS, LANES) {
            const vec share = exponential(load(score + row) - shift);
            store(score + row, share);
            sum += share;
        }
        const float scale = 1.0f / lane_sum(team_sum(crew, sum));
        ACROSS(row, 0, KEY_ROWS, LANES) store(score + row, load(score + row) * scale);
    }
    SYNC;
}

INLINE void mix_values(Crew crew, Floats attended, Floats shares, Floats rings, Places places, int layer, int streams) {
    EACH(stream, streams, c, INNER, MIX_VECTORS * LANES) {
        Floats ring = ring_of(rings, places[stream], layer), share = shares + stream * HEADS * KEY_ROWS;
        vec sums[MIX_VECTORS] = {0.0f};
        Floats errand = next_errand(crew, UNITS, share);
        for (int row = 0; row < UNITS; row++) {
            fetch(errand, row);
#pragma unroll
            for (int i = 0; i < MIX_VECTORS; i++) {
                const uint column = c + i * LANES;
                sums[i] += share[column / KEY * KEY_ROWS + row] * load(ring + value_offset(0, column) + row * KEY);
            }
        }
#pragma unroll
        for (int i = 0; i < MIX_VECTORS; i++) store(attended + stream * INNER_STRIDE + c + i * LANES, sums[i]);
    }
    SYNC;
}

INLINE void attend_rings(Crew crew, Floats weights, int layer, Floats rings, Places places, Floats tape, Floats record,
                         int streams) {
    remember(rings, places, layer, tape, streams);
    score_rows(crew, record + RECORD_SHARES, age_bias_of(weights, layer), rings, places, layer, tape, streams);
    softmax_rows(crew, record + RECORD_SHARES, streams * HEADS);
    mix_values(crew, record + RECORD_ATTENDED, record + RECORD_SHARES, rings, places, layer, streams);
}

INLINE void will_attend(Crew crew, Floats rings, Places places, int layer, int streams) {
    for (int stream = 0; stream < streams; stream++) will_need(crew, stream, ring_of(rings, places[stream], layer));
}

// Each crew takes an equal share of the streams, TILE at a time, from its first tile or `backwards` from its last.
KERNEL step_streams(Floats weights, Floats rings, Floats records, Places places, global const float *inputs,
                    Floats outputs, int all_streams, int backwards) {
    GATHER(crew);
    Floats record = records + get_group_id(0) * RECORD_SIZE, tape = record + RECORD_TAPE;
    const int share = (all_streams + get_num_groups(0) - 1) / get_num_groups(0);
    const int start = get_group_id(0) * share, end = min(all_streams, start + share);
    const int stride = backwards ? -TILE : TILE, opening = start + (backwards ? (end - start - 1) / TILE * TILE : 0);
    will_attend(crew, rings, places + opening, 0, min(TILE, end - opening));
    for (int first = opening; start <= first && first < end; first += stride) {
        const int streams = min(TILE, end - first);
        empty_new_slots(rings, places + first, streams);
        enter(crew, weights, tape, record, inputs + (size_t)first * TAKEN, streams, streams);
        for (int layer = 0; layer < LAYERS; layer++) {
            begin_layer(crew, weights, layer, tape, streams);
            const int next = layer + 1 < LAYERS ? first : max(start, first + stride);
            will_attend(crew, rings, places + next, (layer + 1) % LAYERS, min(TILE, end - next));
            attend_rings(crew, weights, layer, rings, places + first, tape, record, streams);
            finish_layer(crew, weights, layer, tape, tape, record, streams);
        }
        deliver(outputs + (size_t)first * DELIVERED, leave(crew, weights, tape, record, streams), streams);
    }
}
