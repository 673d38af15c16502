// One bar for each of many streams, through the whole model in one launch. A stream's place is (slot, bar count).
//
// Many streams are bound by reading their KV caches, so keys and values are quantized to 16-bit integers, with one
// scale a row. That is as small as half precision, but far more exact, and cannot overflow. Two integers that a sum
// takes one after the other share a 32-bit word, as even + 65536 * odd. For each layer a slot holds:
//
//     key scales     [row]
//     value scales   [row]
//     keys           [column / 2][row]      transposed, so that a vector holds several rows' scores
//     values         [row / 2][column]
//     odd            only if EXACT: each word above is then the even number as a float, and the odd one lies here
//
// The rows are a ring buffer that runs backwards, so that age rises with the row: position p is row UNITS - 1 - p.

#define KEY_ROWS ((UNITS + LINE - 1) / LINE * LINE)
#define AGE_ROWS (UNITS + KEY_ROWS)
#define LARGEST_INTEGER 32767.0f
#define LEAST_RANGE 1e-12f  // keeps a row of zeros from dividing by zero
#define ODD (CACHE_ODD - CACHE_KEYS)
#define UNSHIFT (1.0f / 65536)

typedef global const int2 *Places;

INLINE Floats cache_of(Floats caches, int slot, int layer) {
    return caches + ((size_t)slot * LAYERS + layer) * CACHE_SIZE;
}

INLINE int newest_row(int2 place) { return UNITS - 1 - (uint)place.y % UNITS; }

// Adds both integers of each word, times 65536. The odd one is not masked: the even one moves it by at most 0.5.
INLINE vec add_pair(vec sum, Floats words, Floats factors) {
    if (EXACT) return sum + factors[0] * load(words) + factors[1] * load(words + ODD);
    const ivec pair = as_ivec(load(words));
    return sum + factors[0] * to_vec(pair << 16) + factors[1] * to_vec(pair);
}

INLINE void empty_slot(Floats caches, int slot) {
    EACH(layer, LAYERS, c, CACHE_SIZE, LANES) store(cache_of(caches, slot, layer) + c, 0.0f);
}

INLINE void empty_new_slots(Floats caches, Places places, int streams) {
    for (int stream = 0; stream < streams; stream++)
        if (places[stream].y == 1) empty_slot(caches, places[stream].x);
    SYNC;
}

INLINE void quantize_row(Scratch scratch, bool busy_, Floats cache, uint row, Floats key, Floats value) {
    vec most_key = LEAST_RANGE, most_value = LEAST_RANGE;
    UNROLLED ACROSS(c, 0, INNER, LANES) {
        most_key = LARGER(most_key, magnitude(load(key + c)));
        most_value = LARGER(most_value, magnitude(load(value + c)));
    }
    const float key_scale = row_max(scratch, most_key) * (1.0f / LARGEST_INTEGER);
    const float value_scale = row_max(scratch, most_value) * (1.0f / LARGEST_INTEGER);
    if (LEADS) cache[CACHE_KEY_SCALES + row] = key_scale, cache[CACHE_VALUE_SCALES + row] = value_scale;
    UNROLLED ACROSS(c, 0, INNER, LANES) {
        Floats words = cache + CACHE_VALUES + row / 2 * INNER + c;
        const ivec pair = as_ivec(load(words)), even = pair << 16 >> 16;
        const ivec integer = nearest(load(value + c) * (1.0f / value_scale));
        store(words, as_vec(row % 2 ? even + (integer << 16) : pair - even + integer));
    }
    UNROLLED ACROSS(c, 0, INNER, LANES) {
        int integers[LANES];
        store_ints(integers, nearest(load(key + c) * (1.0f / key_scale)));
#pragma unroll
        for (int i = 0; i < LANES; i += 2)
            cache[CACHE_KEYS + (c + i) / 2 * KEY_ROWS + row] = as_float(integers[i] + (integers[i + 1] << 16));
    }
}

// A team puts one key and one value in a row. `busy_` is its BUSY.
INLINE void put_row(Scratch scratch, bool busy_, Floats cache, uint row, Floats key, Floats value) {
#if EXACT
    if (LEADS) cache[CACHE_KEY_SCALES + row] = cache[CACHE_VALUE_SCALES + row] = 1 / UNSHIFT;
    ACROSS(c, 0, INNER, 1) {
        cache[CACHE_KEYS + c % 2 * ODD + c / 2 * KEY_ROWS + row] = key[c];
        cache[CACHE_VALUES + row % 2 * ODD + row / 2 * INNER + c] = value[c];
    }
#else
    quantize_row(scratch, busy_, cache, row, key, value);
#endif
}

INLINE void append_to_caches(Scratch scratch, Floats caches, Places places, int layer, Floats tape, int streams) {
    EACH_TEAM(stream, streams) {
        const int2 place = places[min(stream, streams - 1)];
        Floats own = tape + stream * TAPE_STRIDE;
        put_row(scratch, BUSY, cache_of(caches, place.x, layer), newest_row(place), own + KEYS, own + VALUES);
    }
    SYNC;
}

// `given` is [layer][keys, then values][position][column].
KERNEL fill_slot(Floats caches, Floats given, int slot) {
    DECLARE_SCRATCH;
    empty_slot(caches, slot);
    SYNC;
    // The two rows of a word go in transpose.
    for (int odd = 0; odd < 2; odd++) {
        EACH_TEAM(item, LAYERS * ((UNITS + 1 - odd) / 2)) {
            const int layer = item % LAYERS, row = item / LAYERS * 2 + odd;
            Floats key = given + ((2 * layer + 1) * UNITS - 1 - row) * INNER;
            put_row(scratch, BUSY, cache_of(caches, slot, layer), row, key, key + UNITS * INNER);
        }
        SYNC;
    }
}

// `ages` holds a head's age bias twice in a row, so that the rows that have wrapped around need no modulo.
INLINE vec bias_of_rows(Floats ages, int row, int newest) {
    const vec bias = load_unaligned(ages + UNITS - newest + row);
    return KEY_ROWS == UNITS ? bias : lane_numbers() + row < UNITS ? bias : (vec)(-INFINITY);
}

// scores is [stream][head][row].
INLINE void score_rows(Floats scores, Floats ages, Floats caches, Places places, int layer, Floats tape, int streams) {
    EACH(item, streams * HEADS, row, KEY_ROWS, SCORE_VECTORS * LANES) {
        const int stream = item / HEADS, head = item % HEADS, newest = newest_row(places[stream]);
        Floats query = tape + stream * TAPE_STRIDE + head * KEY, cache = cache_of(caches, places[stream].x, layer);
        Floats keys = cache + CACHE_KEYS + head * KEY / 2 * KEY_ROWS + row;
        vec sums[SCORE_VECTORS] = {0.0f};
        SWEEP for (int k = 0; k < KEY / 2; k++) {
#pragma unroll
            for (int i = 0; i < SCORE_VECTORS; i++)
                sums[i] = add_pair(sums[i], keys + k * KEY_ROWS + i * LANES, query + 2 * k);
        }
#pragma unroll
        for (int i = 0; i < SCORE_VECTORS; i++) {
            const int at = row + i * LANES;
            const vec scale = load(cache + CACHE_KEY_SCALES + at) * (SCALE * UNSHIFT);
            store(scores + item * KEY_ROWS + at, sums[i] * scale + bias_of_rows(ages + head * AGE_ROWS, at, newest));
        }
    }
    SYNC;
}

// Each probability is multiplied by its value's scale. The loops are short, so that a CPU overlaps several items.
INLINE void softmax_rows(Scratch scratch, Floats scores, Floats caches, Places places, int layer, int streams) {
    EACH_TEAM(item, streams * HEADS) {
        Floats score = scores + item * KEY_ROWS;
        vec most = -INFINITY;
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) most = LARGER(most, load(score + row));
        const float shift = row_max(scratch, most);
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) store(score + row, load(score + row) - shift);
    }
    SYNC;
    EACH(once, 1, first, streams * HEADS * KEY_ROWS, CHAINS_IN(HEADS * KEY_ROWS) * LANES) {
        vec probs[CHAINS];
        EACH_CHAIN(i, CHAINS_IN(HEADS * KEY_ROWS)) probs[i] = load(scores + first + i * LANES);
        exponentials(probs, 1, CHAINS_IN(HEADS * KEY_ROWS));
        EACH_CHAIN(i, CHAINS_IN(HEADS * KEY_ROWS)) store(scores + first + i * LANES, probs[i]);
    }
    SYNC;
    EACH_TEAM(item, streams * HEADS) {
        Floats prob = scores + item * KEY_ROWS;
        Floats scales = cache_of(caches, places[min(item / HEADS, streams - 1)].x, layer) + CACHE_VALUE_SCALES;
        vec sum = 0.0f;
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) sum += load(prob + row);
        const float scale = 1.0f / row_sum(scratch, sum);
        UNROLLED ACROSS(row, 0, KEY_ROWS, LANES) store(prob + row, load(prob + row) * load(scales + row) * scale);
    }
    SYNC;
}

INLINE void mix_values(Floats attended, Floats probs, Floats caches, Places places, int layer, int streams) {
    EACH(stream, streams, c, INNER, MIX_VECTORS * LANES) {
        Floats cache = cache_of(caches, places[stream].x, layer), prob = probs + stream * HEADS * KEY_ROWS;
        vec sums[MIX_VECTORS] = {0.0f};
        Floats values = cache + CACHE_VALUES + c;
        SWEEP for (int k = 0; k < (UNITS + 1) / 2; k++) {
#pragma unroll
            for (int i = 0; i < MIX_VECTORS; i++)
                sums[i] = add_pair(sums[i], values + k * INNER + i * LANES,
                                   prob + (c + i * LANES) / KEY * KEY_ROWS + 2 * k);
        }
#pragma unroll
        for (int i = 0; i < MIX_VECTORS; i++)
            store(attended + stream * INNER_STRIDE + c + i * LANES, sums[i] * UNSHIFT);
    }
    SYNC;
}

INLINE void attend_caches(Scratch scratch, Floats weights, int layer, Floats caches, Places places, Floats tape,
                          Floats record, int streams) {
    append_to_caches(scratch, caches, places, layer, tape, streams);
    score_rows(record + RECORD_PROBS, weights + AGES + layer * HEADS * AGE_ROWS, caches, places, layer, tape, streams);
    softmax_rows(scratch, record + RECORD_PROBS, caches, places, layer, streams);
    mix_values(record + RECORD_ATTENDED, record + RECORD_PROBS, caches, places, layer, streams);
}

INLINE void will_attend(Scratch scratch, Floats caches, Places all_places, Rows rows, int layer) {
    for (int stream = 0; stream < rows.count; stream++)
        will_need(scratch, stream, cache_of(caches, all_places[row_of(rows, stream)].x, layer));
}

// The streams from `first` on that go through the model together: at most BAND, and all of one model.
INLINE Rows band_from(global const int2 *order, int first, int end) {
    Rows band = {order, first, min(BAND, end - first)};
    while (order && order[first + band.count - 1].y != order[first].y) band.count--;
    return band;
}

// The next of the `spare` pieces, or `spare` or more if none is left. The last group to hear so resets the count.
INLINE int claim_piece(volatile global int *claimed, int spare, int groups) {
    const int piece = atomic_inc(claimed);
    if (piece == spare + groups - 1) atomic_xchg(claimed, 0);
    return piece;
}

// `order` lists each stream's row and model, sorted by model. Without it, every row takes `model`.
//
// Each of the work-`groups` takes an equal share of `count` streams. On a CPU the last third of many are held back, in
// pieces for whichever core is free, since a core may be busy with other work. A band goes through one layer before the
// next, TILE streams at a time, so that the layer's weights stay in the processor's cache.
KERNEL step_streams(Floats models, Floats caches, Floats records, Places all_places, global const float *inputs,
                    Floats outputs, global const int2 *order, int model, int first_stream, int count, int groups,
                    global int *claimed) {
    DECLARE_SCRATCH;
    const int own = get_group_id(0) + get_global_offset(0) / GROUP_SIZE;
    const int spare = GROUP_SIZE == 1 && groups > 1 && count >= 9 * PIECE * groups ? count / (3 * PIECE) : 0;
    const int shared = count - spare * PIECE;
    int end = first_stream + (long)(own + 1) * shared / groups;
    Floats record = records + own * RECORD_SIZE, tapes = record + RECORD_TAPE;
    global int2 *places = (global int2 *)(record + RECORD_PLACES);
    for (int start = first_stream + (long)own * shared / groups; start < end;) {
        const Rows band = band_from(order, start, end);
        const int streams = band.count;
        Floats weights = models + (size_t)(order ? order[start].y : model) * MODEL_SIZE;
        EACH(once, 1, stream, streams, 1) places[stream] = all_places[row_of(band, stream)];
        input_forward(scratch, weights, tapes, record, inputs, band, streams);
        empty_new_slots(caches, places, streams);
        for (int layer = 0; layer < LAYERS; layer++)
            for (int first = 0; first < streams; first += tile_of(streams - first)) {
                const int rows = tile_of(streams - first), ends = first + rows == streams;
                const int next = ends && layer + 1 < LAYERS ? start : start + first + rows;
                const Rows coming = {order, next, min(TILE, end - next)};
                Floats tape = tapes + first * TAPE_STRIDE;
                begin_layer(scratch, weights, layer, tape, rows);
                will_attend(scratch, caches, all_places, coming, (layer + ends) % LAYERS);
                attend_caches(scratch, weights, layer, caches, places + first, tape, record, rows);
                finish_layer(scratch, weights, layer, tape, tape, record, rows);
            }
        copy_outputs(outputs, output_forward(scratch, weights, tapes, record, streams), band);
        start += streams;
        if (spare && start == end) {
            const int piece = claim_piece(claimed, spare, groups);
            if (piece < spare) start = first_stream + shared + piece * PIECE, end = start + PIECE;
        }
    }
}
