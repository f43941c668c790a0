/* A 3x3 convolution with padding 1, and its gradients, for channels-last float32 images.

   The output is cut into tiles, and a few tiles at a time go through three steps while they are in the cache:

       windows = gather(x)        products = windows · filters        y = emit(products)

   With Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), a tile is 4x4 pixels and costs 36 multiplications for each pair
   of channels, in place of 144. Otherwise a tile is one pixel, and its window is a plain copy. The gradients take
   the same steps transposed. convolution.py prepares the filters. */

#include <omp.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < (n); i++)
#define AT(pointer) (*(vec *)(pointer))
#define LANES 8
#define TILES 48 /* at a time; a multiple of 4 */

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

typedef struct {
    long images, height, width, inputs, outputs, stride, winograd; /* inputs and outputs are multiples of LANES */
} Shape;

enum { SET, ADD }; /* what happens to a target's old value */

INLINE void put(int add, float *target, vec value) {
    if (add) value += AT(target);
    AT(target) = value;
}

/* ---- Matrix products ---- */

/* Four rows and one or two vectors of c, held in registers. */
INLINE void block(int vectors, int add, long depth, const float *a, long a_row, long a_step, const float *b, float *c,
                  long columns) {
    vec sum[4][2];
    UNROLLED(i, 4) UNROLLED(j, vectors) sum[i][j] = (vec){0};
    for (long k = 0; k < depth; k++, a += a_step, b += columns)
        UNROLLED(i, 4) UNROLLED(j, vectors) sum[i][j] += a[i * a_row] * AT(b + j * LANES);
    UNROLLED(i, 4) UNROLLED(j, vectors) put(add, c + i * columns + j * LANES, sum[i][j]);
}

/* c = a · b, or c += a · b, with a(i, k) at a[i * a_row + k * a_step]. The rows are rounded up to a multiple of 4. */
INLINE void multiply(int add, long rows, long depth, long columns, const float *a, long a_row, long a_step,
                     const float *b, float *c) {
    for (long j = 0; j < columns; j += 2 * LANES)
        for (long i = 0; i < rows; i += 4)
            if (columns - j > LANES)
                block(2, add, depth, a + i * a_row, a_row, a_step, b + j, c + i * columns + j, columns);
            else
                block(1, add, depth, a + i * a_row, a_row, a_step, b + j, c + i * columns + j, columns);
}

/* ---- Winograd's transforms along one axis, for the points 0, ±√½, ±√2 and ∞, which round less than 0, ±1, ±2 ---- */

static const float SMALL = 0.70710678f, LARGE = 1.41421356f;

INLINE void window_in(const vec d[6], vec r[6]) {
    vec even = d[4] - 2 * d[2], odd = d[3] - 2 * d[1], even2 = d[4] - 0.5f * d[2], odd2 = d[3] - 0.5f * d[1];
    r[0] = d[0] + d[4] - 2.5f * d[2], r[5] = d[1] + d[5] - 2.5f * d[3];
    r[1] = even + SMALL * odd, r[2] = even - SMALL * odd, r[3] = even2 + LARGE * odd2, r[4] = even2 - LARGE * odd2;
}

INLINE void window_back(const vec r[6], vec d[6]) {
    vec even = r[1] + r[2], odd = SMALL * (r[1] - r[2]), even2 = r[3] + r[4], odd2 = LARGE * (r[3] - r[4]);
    d[0] = r[0], d[2] = -2.5f * r[0] - 2 * even - 0.5f * even2, d[4] = r[0] + even + even2;
    d[5] = r[5], d[1] = r[5] - 2 * odd - 0.5f * odd2, d[3] = odd + odd2 - 2.5f * r[5];
}

INLINE void tile_out(const vec m[6], vec y[4]) {
    vec even = m[1] + m[2], odd = SMALL * (m[1] - m[2]), even2 = m[3] + m[4], odd2 = LARGE * (m[3] - m[4]);
    y[0] = m[0] + even + even2, y[1] = odd + odd2, y[2] = 0.5f * even + 2 * even2, y[3] = m[5] + 0.5f * odd + 2 * odd2;
}

INLINE void tile_back(const vec y[4], vec m[6]) {
    vec even = y[0] + 0.5f * y[2], odd = y[1] + 0.5f * y[3], even2 = y[0] + 2 * y[2], odd2 = y[1] + 2 * y[3];
    m[0] = y[0], m[5] = y[3];
    m[1] = even + SMALL * odd, m[2] = even - SMALL * odd, m[3] = even2 + LARGE * odd2, m[4] = even2 - LARGE * odd2;
}

/* A square of points, each a run of channels. */
typedef struct {
    float *start;
    long down, across;
} Grid;

/* Apply a transform of `from` points into `to` points along both axes, for every channel. */
INLINE void transform(void (*axis)(const vec *, vec *), int from, int to, int add, Grid in, Grid out, long channels) {
    for (long c = 0; c < channels; c += LANES) {
        vec half[6][6], line[6], result[6];
        for (int i = 0; i < from; i++) {
            UNROLLED(j, from) line[j] = AT(in.start + i * in.down + j * in.across + c);
            axis(line, result);
            UNROLLED(j, to) half[j][i] = result[j];
        }
        for (int j = 0; j < to; j++) {
            axis(half[j], result);
            UNROLLED(i, to) put(add, out.start + i * out.down + j * out.across + c, result[i]);
        }
    }
}

/* ---- Canvases ---- */

/* A copy of one image, with zeros around it that reach to the edge of its last tiles. */
typedef struct {
    float *padded;
    long rows, channels, row, pitch, inside, size; /* the last four in floats */
} Canvas;

static float *zeros(long count) {
    long bytes = (count * sizeof(float) + 63) / 64 * 64;
    float *memory = aligned_alloc(64, bytes); /* so that no vector straddles two cache lines */
    return memory ? memset(memory, 0, bytes) : NULL;
}

static Canvas canvas(Shape s, long channels, long margin) {
    long pitch = ((s.width + 3) / 4 * 4 + 2 * margin) * channels, size = ((s.height + 3) / 4 * 4 + 2 * margin) * pitch;
    return (Canvas){zeros(size), s.height, channels, s.width * channels, pitch, margin * (pitch + channels), size};
}

static void load(Canvas c, const float *images, long image) {
    for (long i = 0; i < c.rows; i++)
        memcpy(c.padded + c.inside + i * c.pitch, images + (image * c.rows + i) * c.row, c.row * sizeof(float));
}

static void store(Canvas c, float *images, long image) {
    for (long i = 0; i < c.rows; i++)
        memcpy(images + (image * c.rows + i) * c.row, c.padded + c.inside + i * c.pitch, c.row * sizeof(float));
}

/* ---- One thread's share of the images ---- */

/* A value for each tile in hand: (planes, TILES, depth), with 36 planes for Winograd's method and otherwise one. */
typedef struct {
    float *start;
    long depth, plane;
} Buffer;

typedef struct {
    Shape shape;
    long step, planes;      /* `step` is the number of pixels between windows */
    long first, count, end; /* the tiles in hand, and where the share ends */
    struct Tile {
        long image, top, left, opens, closes; /* the last two: whether it is its image's first, and last */
    } tiles[TILES];
    Buffer windows, products;
    Canvas x, dx, y;
} Work;

static Buffer buffer(long planes, long depth) {
    long plane = TILES * depth + 16; /* the spare floats keep the planes off the same sets of the cache */
    return (Buffer){zeros(planes * plane), depth, plane};
}

static long tiles_in(long pixels, long step) { return (pixels + step - 1) / step; }

/* Returns 0 if memory ran out. */
static int begin(Work *w, Shape s) {
    long step = s.winograd ? 4 : s.stride, planes = s.winograd ? 36 : 1;
    long thread = omp_get_thread_num(), threads = omp_get_num_threads();
    long per_image = tiles_in(s.height, step) * tiles_in(s.width, step);
    *w = (Work){.shape = s, .step = step, .planes = planes,
                .first = s.images * thread / threads * per_image, .end = s.images * (thread + 1) / threads * per_image,
                .windows = buffer(planes, s.winograd ? s.inputs : 9 * s.inputs), .products = buffer(planes, s.outputs),
                .x = canvas(s, s.inputs, 1), .dx = canvas(s, s.inputs, 1), .y = canvas(s, s.outputs, 0)};
    return w->windows.start && w->products.start && w->x.padded && w->dx.padded && w->y.padded;
}

/* Take the next tiles in hand. Returns 0 when there are none left. */
static long advance(Work *w) {
    long across = tiles_in(w->shape.width, w->step), per_image = tiles_in(w->shape.height, w->step) * across;
    w->first += w->count;
    w->count = w->end - w->first < TILES ? w->end - w->first : TILES;
    for (long t = 0; t < w->count; t++) {
        long image = (w->first + t) / per_image, i = (w->first + t) % per_image;
        w->tiles[t] = (struct Tile){image, i / across * w->step, i % across * w->step, i == 0, i == per_image - 1};
    }
    return w->count;
}

static void finish(Work *w) {
    free(w->windows.start), free(w->products.start), free(w->x.padded), free(w->dx.padded), free(w->y.padded);
}

INLINE Grid on(Canvas c, struct Tile tile) {
    return (Grid){c.padded + tile.top * c.pitch + tile.left * c.channels, c.pitch, c.channels};
}

INLINE Grid in(Buffer b, long tile) { return (Grid){b.start + tile * b.depth, 6 * b.plane, b.plane}; }

/* ---- The steps, and their transposes ---- */

static void gather(const Work *restrict w, const float *x) {
    long inputs = w->shape.inputs;
    for (long t = 0; t < w->count; t++) {
        if (w->tiles[t].opens) load(w->x, x, w->tiles[t].image);
        Grid pixels = on(w->x, w->tiles[t]), window = in(w->windows, t);
        if (w->shape.winograd)
            transform(window_in, 6, 6, SET, pixels, window, inputs);
        else
            UNROLLED(i, 3) for (long c = 0; c < 3 * inputs; c += LANES)
                put(SET, window.start + i * 3 * inputs + c, AT(pixels.start + i * pixels.down + c));
    }
}

static void gather_back(const Work *restrict w, float *dx) {
    long inputs = w->shape.inputs;
    for (long t = 0; t < w->count; t++) {
        if (w->tiles[t].opens) memset(w->dx.padded, 0, w->dx.size * sizeof(float));
        Grid pixels = on(w->dx, w->tiles[t]), window = in(w->windows, t);
        if (w->shape.winograd)
            transform(window_back, 6, 6, ADD, window, pixels, inputs);
        else
            UNROLLED(i, 3) for (long c = 0; c < 3 * inputs; c += LANES)
                put(ADD, pixels.start + i * pixels.down + c, AT(window.start + i * 3 * inputs + c));
        if (w->tiles[t].closes) store(w->dx, dx, w->tiles[t].image);
    }
}

static void emit(const Work *restrict w, float *y) {
    long outputs = w->shape.outputs;
    if (w->shape.winograd)
        for (long t = 0; t < w->count; t++) {
            transform(tile_out, 6, 4, SET, in(w->products, t), on(w->y, w->tiles[t]), outputs);
            if (w->tiles[t].closes) store(w->y, y, w->tiles[t].image);
        }
    else
        memcpy(y + w->first * outputs, w->products.start, w->count * outputs * sizeof(float));
}

static void emit_back(const Work *restrict w, const float *dy) {
    long outputs = w->shape.outputs;
    if (w->shape.winograd)
        for (long t = 0; t < w->count; t++) {
            if (w->tiles[t].opens) load(w->y, dy, w->tiles[t].image);
            transform(tile_back, 4, 6, SET, on(w->y, w->tiles[t]), in(w->products, t), outputs);
        }
    else
        memcpy(w->products.start, dy + w->first * outputs, w->count * outputs * sizeof(float));
}

/* ---- Entry points. They return nonzero if memory ran out. ---- */

/* `filters` is (planes, depth, outputs). */
int convolve(const Shape *shape, int threads, const float *x, const float *filters, float *y) {
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        Work w;
        failed = !begin(&w, *shape);
        long depth = w.windows.depth, outputs = w.products.depth;
        while (!failed && advance(&w)) {
            gather(&w, x);
            for (long p = 0; p < w.planes; p++) {
                float *windows = w.windows.start + p * w.windows.plane;
                float *products = w.products.start + p * w.products.plane;
                multiply(SET, w.count, depth, outputs, windows, depth, 1, filters + p * depth * outputs, products);
            }
            emit(&w, y);
        }
        finish(&w);
    }
    return failed;
}

/* `transposed` is (planes, outputs, depth). Each thread adds to its own part of `dfilters`, which is (threads, planes,
   depth, outputs). Either gradient may be NULL. */
int convolve_back(const Shape *shape, int threads, const float *x, const float *transposed, const float *dy, float *dx,
                  float *dfilters) {
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        Work w;
        failed = !begin(&w, *shape);
        long depth = w.windows.depth, outputs = w.products.depth, size = depth * outputs;
        float *own = dfilters ? dfilters + omp_get_thread_num() * w.planes * size : NULL;
        while (!failed && advance(&w)) {
            emit_back(&w, dy);
            if (own) gather(&w, x);
            for (long p = 0; p < w.planes; p++) {
                float *windows = w.windows.start + p * w.windows.plane;
                float *products = w.products.start + p * w.products.plane;
                if (own) multiply(ADD, depth, w.count, outputs, windows, 1, depth, products, own + p * size);
                if (dx) multiply(SET, w.count, outputs, depth, products, outputs, 1, transposed + p * size, windows);
            }
            if (dx) gather_back(&w, dx);
        }
        finish(&w);
    }
    return failed;
}
