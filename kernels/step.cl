// One bar for each of many streams, through the whole model in one launch. A stream's place is (slot, bar count).
//
// Many streams are bound by reading their rings, so a key or a value is a 16-bit count of its row's unit, which is the
// row's largest number over MOST_COUNT. That is as small as half precision, but far more exact, and cannot overflow.
// Two counts that one sum takes in turn share a word, as first + 65536 * second. For each layer a slot holds:
//
//     key units     [row]
//     value units   [row]
//     keys          [column / 2][row]      turned, so that a vector holds several rows' scores
//     values        [row / 2][column]
//     seconds       if EXACT: a word is then the first number as a float, and the second lies SECONDS further on
//
// The rows run backwards, so that age rises with the row: position p is row UNITS - 1 - p.

#define KEY_ROWS ((UNITS + LINE - 1) / LINE * LINE)
#define AGE_ROWS (UNITS + KEY_ROWS)
#define MOST_COUNT 32767.0f
#define LEAST_LARGEST 1e-12f  // keeps a row of zeros from dividing by zero
#define SECONDS (RING_SECONDS - RING_KEYS)
#define PAIRED (LANES > 1 ? LANES : 2)
#define WORD (1.0f / 65536)

typedef global const int2 *Places;

INLINE Floats ring_of(Floats rings, int slot, int layer) { return rings + ((size_t)slot * LAYERS + layer) * RING_SIZE; }

INLINE int newest_row(int2 place) { return UNITS - 1 - (uint)place.y % UNITS; }

// Adds both counts of each word, over WORD. The second is read with the first as its fraction: under half a unit.
INLINE vec add_pair(vec sum, Floats words, Floats factors) {
    if (EXACT) return sum + factors[0] * load(words) + factors[1] * load(words + SECONDS);
    const ivec pair = as_ivec(load(words));
    return sum + factors[0] * to_vec(pair << 16) + factors[1] * to_vec(pair);
}

INLINE void empty_slot(Floats rings, int slot) {
    EACH(layer, LAYERS, c, RING_SIZE, LANES) store(ring_of(rings, slot, layer) + c, 0.0f);
}

INLINE void empty_new_slots(Floats rings, Places places, int streams) {
    for (int stream = 0; stream < streams; stream++)
        if (places[stream].y == 1) empty_slot(rings, places[stream].x);
    SYNC;
}

INLINE void keep_counts(Crew crew, bool busy_, Floats ring, uint row, Floats key, Floats value) {
    vec most_key = LEAST_LARGEST, most_value = LEAST_LARGEST;
    UNROLLED ACROSS(c, 0, INNER, LANES) {
        most_key = LARGER(most_key, magnitude(load(key + c)));
        most_value = LARGER(most_value, magnitude(load(value + c)));
    }
    const float key_unit = lane_max(team_max(crew, most_key)) * (1.0f / MOST_COUNT);
    const float value_unit = lane_max(team_max(crew, most_value)) * (1.0f / MOST_COUNT);
    if (LEADS) ring[RING_KEY_UNITS + row] = key_unit, ring[RING_VALUE_UNITS + row] = value_unit;
    UNROLLED ACROSS(c, 0, INNER, LANES) {
        Floats words = ring + RING_VALUES + row / 2 * INNER + c;
        const ivec pair = as_ivec(load(words)), first = pair << 16 >> 16;
        const ivec count = nearest(load(value + c) * (1.0f / value_unit));
        store(words, as_vec(row % 2 ? first + (count << 16) : pair - first + count));
    }
    UNROLLED ACROSS(c, 0, INNER, PAIRED) {
        int counts[PAIRED];
#pragma unroll
        for (int i = 0; i < PAIRED; i += LANES) store_ints(counts + i, nearest(load(key + c + i) * (1.0f / key_unit)));
#pragma unroll
        for (int i = 0; i < PAIRED; i += 2)
            ring[RING_KEYS + (c + i) / 2 * KEY_ROWS + row] = as_float(counts[i] + (counts[i + 1] << 16));
    }
}

// A team puts one key and one value in a row. `busy_` is its BUSY.
INLINE void keep_row(Crew crew, bool busy_, Floats ring, uint row, Floats key, Floats value) {
#if EXACT
    if (LEADS) ring[RING_KEY_UNITS + row] = ring[RING_VALUE_UNITS + row] = 1 / WORD;
    ACROSS(c, 0, INNER, 1) {
        ring[RING_KEYS + c % 2 * SECONDS + c / 2 * KEY_ROWS + row] = key[c];
        ring[RING_VALUES + row % 2 * SECONDS + row / 2 * INNER + c] = value[c];
    }
#else
    keep_counts(crew, busy_, ring, row, key, value);
#endif
}

INLINE void remember(Crew crew, Floats rings, Places places, int layer, Floats tape, int streams) {
    EACH_TEAM(stream, streams) {
        const int2 place = places[min(stream, streams - 1)];
        Floats own = tape + stream * TAPE_STRIDE;
        keep_row(crew, BUSY, ring_of(rings, place.x, layer), newest_row(place), own + KEYS, own + VALUES);
    }
    SYNC;
}

// `stacks` is [layer][keys, then values][position][column].
KERNEL fill_slot(Floats rings, Floats stacks, int slot) {
    GATHER(crew);
    empty_slot(rings, slot);
    SYNC;
    // The two rows of a word go in turn.
    for (int odd = 0; odd < 2; odd++) {
        EACH_TEAM(item, LAYERS * ((UNITS + 1 - odd) / 2)) {
            const int layer = item % LAYERS, row = item / LAYERS * 2 + odd;
            Floats key = stacks + ((2 * layer + 1) * UNITS - 1 - row) * INNER;
            keep_row(crew, BUSY, ring_of(rings, slot, layer), row, key, key + UNITS * INNER);
        }
        SYNC;
    }
}

// `ages` holds a head's age bias twice over, since the rows before the newest have wrapped around.
INLINE vec bias_of_rows(Floats ages, int row, int newest) {
    const vec bias = load(ages + UNITS - newest + row);
    return KEY_ROWS == UNITS ? bias : lane_numbers() + row < UNITS ? bias : (vec)(-INFINITY);
}

// scores is [stream][head][row].
INLINE void score_rows(Floats scores, Floats ages, Floats rings, Places places, int layer, Floats tape, int streams) {
    EACH(item, streams * HEADS, row, KEY_ROWS, SCORE_VECTORS * LANES) {
        const int stream = item / HEADS, head = item % HEADS, newest = newest_row(places[stream]);
        Floats query = tape + stream * TAPE_STRIDE + head * KEY, ring = ring_of(rings, places[stream].x, layer);
        Floats keys = ring + RING_KEYS + head * KEY / 2 * KEY_ROWS + row;
        vec sums[SCORE_VECTORS] = {0.0f};
        SWEEP for (int k = 0; k < KEY / 2; k++) {
#pragma unroll
            for (int i = 0; i < SCORE_VECTORS; i++)
                sums[i] = add_pair(sums[i], keys + k * KEY_ROWS + i * LANES, query + 2 * k);
        }
#pragma unroll
        for (int i = 0; i < SCORE_VECTORS; i++) {
            const int at = row + i * LANES;
            const vec unit = load(ring + RING_KEY_UNITS + at) * (SCALE * WORD);
            store(scores + item * KEY_ROWS + at, sums[i] * unit + bias_of_rows(ages + head * AGE_ROWS, at, newest));
        }
    }
    SYNC;
}

// The shares come out times their values' units. Each loop is short, so that a CPU works on several items at once.
INLINE void softmax_rows(Crew crew, Floats scores, Floats rings, Places places, int layer, int streams) {
    EACH_TEAM(item, streams * HEADS) {
        Floats score = scores + item * KEY_ROWS;
        vec most = -INFINITY;
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) most = LARGER(most, load(score + row));
        const float shift = lane_max(team_max(crew, most));
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) store(score + row, load(score + row) - shift);
    }
    SYNC;
    EACH(once, 1, first, streams * HEADS * KEY_ROWS, CHAINS_IN(HEADS * KEY_ROWS) * LANES) {
        vec shares[CHAINS];
        EACH_CHAIN(i, CHAINS_IN(HEADS * KEY_ROWS)) shares[i] = load(scores + first + i * LANES);
        exponentials(shares, 1, CHAINS_IN(HEADS * KEY_ROWS));
        EACH_CHAIN(i, CHAINS_IN(HEADS * KEY_ROWS)) store(scores + first + i * LANES, shares[i]);
    }
    SYNC;
    EACH_TEAM(item, streams * HEADS) {
        Floats share = scores + item * KEY_ROWS;
        Floats units = ring_of(rings, places[min(item / HEADS, streams - 1)].x, layer) + RING_VALUE_UNITS;
        vec sum = 0.0f;
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) sum += load(share + row);
        const float scale = 1.0f / lane_sum(team_sum(crew, sum));
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) store(share + row, load(share + row) * load(units + row) * scale);
    }
    SYNC;
}

INLINE void mix_values(Floats attended, Floats shares, Floats rings, Places places, int layer, int streams) {
    EACH(stream, streams, c, INNER, MIX_VECTORS * LANES) {
        Floats ring = ring_of(rings, places[stream].x, layer), share = shares + stream * HEADS * KEY_ROWS;
        vec sums[MIX_VECTORS] = {0.0f};
        Floats values = ring + RING_VALUES + c;
        SWEEP for (int k = 0; k < (UNITS + 1) / 2; k++) {
#pragma unroll
            for (int i = 0; i < MIX_VECTORS; i++)
                sums[i] = add_pair(sums[i], values + k * INNER + i * LANES,
                                   share + (c + i * LANES) / KEY * KEY_ROWS + 2 * k);
        }
#pragma unroll
        for (int i = 0; i < MIX_VECTORS; i++) store(attended + stream * INNER_STRIDE + c + i * LANES, sums[i] * WORD);
    }
    SYNC;
}

INLINE void attend_rings(Crew crew, Floats weights, int layer, Floats rings, Places places, Floats tape, Floats record,
                         int streams) {
    remember(crew, rings, places, layer, tape, streams);
    score_rows(record + RECORD_SHARES, weights + AGES + layer * HEADS * AGE_ROWS, rings, places, layer, tape, streams);
    softmax_rows(crew, record + RECORD_SHARES, rings, places, layer, streams);
    mix_values(record + RECORD_ATTENDED, record + RECORD_SHARES, rings, places, layer, streams);
}

INLINE void will_attend(Crew crew, Floats rings, Places places, int layer, int streams) {
    for (int stream = 0; stream < streams; stream++) will_need(crew, stream, ring_of(rings, places[stream].x, layer));
}

// Each of `crews` takes an equal share of the streams, a BAND at a time. A band goes through one layer before the
// next, TILE streams at a time, so that the layer's weights stay in the cache.
KERNEL step_streams(Floats weights, Floats rings, Floats records, Places all_places, global const float *inputs,
                    Floats outputs, int all_streams, int crews) {
    GATHER(crew);
    const int own = get_group_id(0) + get_global_offset(0) / GROUP;
    const int start = (long)own * all_streams / crews, end = (long)(own + 1) * all_streams / crews;
    Floats record = records + own * RECORD_SIZE, tapes = record + RECORD_TAPE;
    for (int band = start; band < end; band += BAND) {
        const int streams = min(BAND, end - band);
        Places places = all_places + band;
        empty_new_slots(rings, places, streams);
        enter(crew, weights, tapes, record, inputs + (size_t)band * TAKEN, streams, streams);
        for (int layer = 0; layer < LAYERS; layer++)
            for (int first = 0; first < streams; first += tile_of(streams - first)) {
                const int rows = tile_of(streams - first), ends = first + rows == streams;
                const int next = ends && layer + 1 < LAYERS ? band : band + first + rows;
                Floats tape = tapes + first * TAPE_STRIDE;
                begin_layer(crew, weights, layer, tape, rows);
                will_attend(crew, rings, all_places + next, (layer + ends) % LAYERS, min(TILE, end - next));
                attend_rings(crew, weights, layer, rings, places + first, tape, record, rows);
                finish_layer(crew, weights, layer, tape, tape, record, rows);
            }
        deliver(outputs + (size_t)band * DELIVERED, leave(crew, weights, tapes, record, streams), streams);
    }
}
