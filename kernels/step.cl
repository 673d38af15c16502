// One bar for each of many streams, through the whole model in one launch.
//
// A slot of `rings` is   [layer][keys, values][position][head][KEY]   and a place is (slot, bar count).

#define RING (UNITS * INNER)
#define AGES ((UNITS + LANES - 1) / LANES * LANES)

INLINE Floats keys_of(Floats rings, int2 place, int layer) {
    return rings + ((size_t)place.x * LAYERS + layer) * 2 * RING;
}

INLINE int position_of(int2 place) { return (uint)place.y % UNITS; }

INLINE int row_aged(int position, int age) { return (position < age ? position - age + UNITS : position - age) * INNER; }

INLINE void empty_new_slots(Floats rings, global const int2 *places, int rows) {
    for (int row = 0; row < rows; row++)
        if (places[row].y == 1) {
            EACH(ring, 2 * LAYERS, c, RING, LANES) store(keys_of(rings, places[row], 0) + ring * RING + c, 0.0f);
        }
    SYNC;
}

// scores is [row][head][age].
INLINE void score_ages(Floats scores, Floats bias, Floats rings, global const int2 *places, int layer, Floats tape, int rows) {
    EACH(row, rows, item, AGES / LANES * HEADS, 1) {
        const int age = item / HEADS * LANES, head = item % HEADS, position = position_of(places[row]);
        Floats query = tape + row * TAPE_STRIDE + head * KEY, keys = keys_of(rings, places[row], layer) + head * KEY;
        vec parts[LANES];
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            Floats key = keys + row_aged(position, AGES == UNITS ? age + lane : min(age + lane, UNITS - 1));
            parts[lane] = load(query) * load(key);
            for (int c = LANES; c < KEY; c += LANES) parts[lane] += load(query + c) * load(key + c);
        }
        const vec score = lane_sums(parts) * SCALE + load(bias + head * AGE_STRIDE + age);
        store(scores + (row * HEADS + head) * AGES + age, score);
    }
    SYNC;
}

INLINE void softmax_rows(Crew crew, Floats scores, int rows) {
    EACH_TEAM(row, rows) {
        Floats score = scores + row * AGES;
        vec most = -INFINITY, sum = 0.0f;
        ACROSS(age, 0, AGES, LANES) most = LARGER(most, load(score + age));
        const float shift = lane_max(team_max(crew, most));
        ACROSS(age, 0, AGES, LANES) {
            const vec share = exponential(load(score + age) - shift);
            store(score + age, share);
            sum += share;
        }
        const float scale = 1.0f / lane_sum(team_sum(crew, sum));
        ACROSS(age, 0, AGES, LANES) store(score + age, load(score + age) * scale);
    }
    SYNC;
}

INLINE void mix_values(Floats attended, Floats shares, Floats rings, global const int2 *places, int layer, int rows) {
    EACH(row, rows, c, INNER, MIX_VECTORS * LANES) {
        const int position = position_of(places[row]);
        Floats values = keys_of(rings, places[row], layer) + RING + c, share = shares + row * HEADS * AGES;
        vec sums[MIX_VECTORS] = {0.0f};
        for (int age = 0; age < UNITS; age++) {
            Floats value = values + row_aged(position, age);
#pragma unroll
            for (int i = 0; i < MIX_VECTORS; i++)
                sums[i] += share[(c + i * LANES) / KEY * AGES + age] * load(value + i * LANES);
        }
#pragma unroll
        for (int i = 0; i < MIX_VECTORS; i++) store(attended + row * INNER_STRIDE + c + i * LANES, sums[i]);
    }
    SYNC;
}

INLINE void attend_rings(Crew crew, Floats weights, int layer, Floats rings, global const int2 *places, Floats tape,
                         Floats record, int rows) {
    EACH(row, rows, c, INNER, LANES) {
        Floats key = keys_of(rings, places[row], layer) + position_of(places[row]) * INNER + c;
        store(key, load(tape + row * TAPE_STRIDE + KEYS + c));
        store(key + RING, load(tape + row * TAPE_STRIDE + VALUES + c));
    }
    SYNC;
    score_ages(record + RECORD_SHARES, age_bias_of(weights, layer), rings, places, layer, tape, rows);
    softmax_rows(crew, record + RECORD_SHARES, rows * HEADS);
    mix_values(record + RECORD_ATTENDED, record + RECORD_SHARES, rings, places, layer, rows);
}

// Each crew takes an equal share of the streams, TILE at a time.
KERNEL step_streams(Floats weights, Floats rings, Floats records, global const int2 *places, global const float *inputs,
                    Floats outputs, int streams) {
    GATHER(crew);
    Floats record = records + get_group_id(0) * RECORD_SIZE, tape = record + RECORD_TAPE;
    const int share = (streams + get_num_groups(0) - 1) / get_num_groups(0);
    const int end = min(streams, (int)(get_group_id(0) + 1) * share);
    for (int first = get_group_id(0) * share; first < end; first += TILE) {
        const int rows = min(TILE, end - first);
        empty_new_slots(rings, places + first, rows);
        enter(weights, tape, record, inputs + (size_t)first * TAKEN, rows, rows);
        for (int layer = 0; layer < LAYERS; layer++) {
            begin_layer(weights, layer, tape, rows);
            attend_rings(crew, weights, layer, rings, places + first, tape, record, rows);
            finish_layer(crew, weights, layer, tape, tape, record, rows);
        }
        deliver(outputs + (size_t)first * DELIVERED, leave(weights, tape, record, rows), rows);
    }
}
