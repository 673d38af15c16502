// The model, written once for every device and every pass. A work-group takes a tile of rows through one stage:
//
//     stage 0            input layer                               -> QKV of layer 0
//     stage s            attention, W0, norm, FF1, FF2, norm of s-1 -> QKV of layer s
//     stage LAYERS       the same, for the last layer               -> output layer
//
// Stages are cut where attention needs other rows' keys and values. Between stages a row lies on a tape:
//
//     [ query | key | value | x ]      each head padded to KEY, and x to WIDTH, with zeros
//
// All else that a stage computes goes in its record, which training keeps and the other passes reuse.

#define SCALE (1.0f / sqrt((float)KEY_SIZE))
#define KEYS INNER
#define VALUES (2 * INNER)
#define X (3 * INNER)

// A dense layer's weights are inputs by outputs, in panels; the bias is one more row, the first.
typedef struct {
    int offset, mirror, inputs, outputs;
} Dense;

INLINE Dense dense_at(int layer, int offset, int mirror, int inputs, int outputs) {
    Dense dense = {layer * LAYER_SIZE + offset, layer * MIRROR_LAYER_SIZE + mirror, inputs, outputs};
    return dense;
}

INLINE Matrix weights_of(Floats weights, Dense dense) {
    return by_panels(weights + dense.offset + PANEL, dense.inputs + 1);
}

INLINE Matrix bias_of(Floats weights, Dense dense) {
    Matrix bias = by_panels(weights + dense.offset, dense.inputs + 1);
    bias.down = 0;
    return bias;
}

// The first head's age bias, from age 0. BLOCK hugely negative numbers at each end mask what is out of the window.
INLINE Floats age_bias_of(Floats weights, int layer) { return weights + layer * LAYER_SIZE + AGE_BIAS + BLOCK; }

INLINE void multiply(Scratch scratch, Matrix out, Matrix left, Matrix right, int batch, int rows, int columns,
                     int depth) {
    const Product product = {out, out, left, right, 0, false, batch, rows, columns, depth};
    compute(scratch, product);
    SYNC;
}

INLINE void multiply_add(Scratch scratch, Matrix out, Matrix start, Matrix left, Matrix right, int batch, int rows,
                         int columns, int depth) {
    const Product product = {out, start, left, right, 0, true, batch, rows, columns, depth};
    compute(scratch, product);
    SYNC;
}

// HALVED, if not 0, is where a half-precision copy of the weights begins.
INLINE void dense_forward(Scratch scratch, Matrix out, Matrix in, Floats weights, Dense dense, int rows) {
    const Matrix bias = bias_of(weights, dense), right = weights_of(weights, dense);
    global const half *halves = (global const half *)(weights + HALVED) + dense.offset + PANEL;
    const Product product = {out, bias, in, right, halves, true, 1, rows, dense.outputs, dense.inputs};
    compute(scratch, product);
    SYNC;
}

INLINE vec without_padding(vec value, int column) {
    return WINDOW == WIDTH ? value : lane_numbers() + column < WINDOW ? value : (vec)(0.0f);
}

// x = norm(x + residual), and each row's 1 / deviation.
INLINE void norm_forward(Scratch scratch, Matrix x, Matrix residual, Floats scales, int rows) {
    EACH_TEAM(row, rows) {
        Floats values = x.at + row * x.down, added = residual.at + row * residual.down;
        vec sum = 0.0f, squares = 0.0f;
        UNROLLED ACROSS(c, 0, WIDTH, LANES) sum += load(values + c) + load(added + c);
        const float mean = row_sum(scratch, sum) * (1.0f / WINDOW);
        UNROLLED ACROSS(c, 0, WIDTH, LANES) {
            const vec centred = without_padding(load(values + c) + load(added + c) - mean, c);
            store(values + c, centred);
            squares += centred * centred;
        }
        const float scale = 1.0f / sqrt(row_sum(scratch, squares) * (1.0f / WINDOW) + NORM_EPSILON);
        UNROLLED ACROSS(c, 0, WIDTH, LANES) store(values + c, load(values + c) * scale);
        if (TRAINING && LEADS) scales[row] = scale;
    }
    SYNC;
}

INLINE void swish_forward(Floats hidden, Floats slopes, int rows) {
    EACH(row, rows, c, HIDDEN, CHAINS_IN(HIDDEN) * LANES) {
        const int at = row * HIDDEN_STRIDE + c;
        vec powers[CHAINS];
        EACH_CHAIN(i, CHAINS_IN(HIDDEN)) powers[i] = load(hidden + at + i * LANES);
        exponentials(powers, -1, CHAINS_IN(HIDDEN));
        EACH_CHAIN(i, CHAINS_IN(HIDDEN)) {
            const vec x = load(hidden + at + i * LANES), divisor = 1.0f + powers[i], sigmoid = 1.0f / divisor;
            const vec swish = TRAINING ? x * sigmoid : x / divisor;
            store(hidden + at + i * LANES, swish);
            if (TRAINING) store(slopes + at + i * LANES, sigmoid + swish * (1.0f - sigmoid));
        }
    }
    SYNC;
}

// Which rows of the caller's inputs and outputs a tile has: from `first` on, or those that `order` lists from there on.
typedef struct {
    global const int2 *order;
    int first, count;
} Rows;

INLINE size_t row_of(Rows rows, int row) { return rows.order ? rows.order[rows.first + row].x : rows.first + row; }

// Copies the `given` rows, fills the tile up with zeros, and applies the input layer.
INLINE void input_forward(Scratch scratch, Floats weights, Floats tape, Floats record, global const float *inputs,
                          Rows given, int rows) {
    const Matrix x = by_rows(tape + X, TAPE_STRIDE);
    const Matrix copy = INPUTS ? by_rows(record + RECORD_INPUTS, INPUT_STRIDE) : x;
    const int width = INPUTS ? INPUTS : WINDOW;
    EACH(row, rows, c, INPUTS ? INPUTS : WIDTH, 1)
        copy.at[row * copy.down + c] = row < given.count && c < width ? inputs[row_of(given, row) * width + c] : 0.0f;
    SYNC;
    if (INPUTS) dense_forward(scratch, x, copy, weights, INPUT(0), rows);
}

// From the attention's output in the record, and the layer's own x on `before`, to the next x on `tape`.
INLINE void finish_layer(Scratch scratch, Floats weights, int layer, Floats before, Floats tape, Floats record,
                         int rows) {
    const Matrix attended = by_rows(record + RECORD_ATTENDED, INNER_STRIDE);
    const Matrix y = by_rows(record + RECORD_Y, WIDTH_STRIDE), x = by_rows(tape + X, TAPE_STRIDE);
    const Matrix hidden = by_rows(record + RECORD_HIDDEN, HIDDEN_STRIDE);
    dense_forward(scratch, y, attended, weights, W0(layer), rows);
    norm_forward(scratch, y, by_rows(before + X, TAPE_STRIDE), record + RECORD_Y_SCALES, rows);
    dense_forward(scratch, hidden, y, weights, FF1(layer), rows);
    swish_forward(hidden.at, record + RECORD_SLOPES, rows);
    dense_forward(scratch, x, hidden, weights, FF2(layer), rows);
    norm_forward(scratch, x, y, record + RECORD_X_SCALES, rows);
}

INLINE void begin_layer(Scratch scratch, Floats weights, int layer, Floats tape, int rows) {
    dense_forward(scratch, by_rows(tape, TAPE_STRIDE), by_rows(tape + X, TAPE_STRIDE), weights, QKV(layer), rows);
}

// Applies the output layer, and says where the outputs are.
INLINE Matrix output_forward(Scratch scratch, Floats weights, Floats tape, Floats record, int rows) {
    const Matrix x = by_rows(tape + X, TAPE_STRIDE), outputs = by_rows(record + RECORD_OUTPUTS, OUTPUT_WIDTH);
    if (!OUTPUTS) return x;
    dense_forward(scratch, outputs, x, weights, OUTPUT(0), rows);
    return outputs;
}

INLINE void copy_outputs(Floats outputs, Matrix from, Rows rows) {
    EACH(row, rows.count, c, OUTPUT_SIZE, 1)
        outputs[row_of(rows, row) * OUTPUT_SIZE + c] = from.at[row * from.down + c];
    SYNC;
}
