/* A 3x3 convolution with padding 1, and its gradients, for channels-last float32 images.

   The output is cut into tiles, and a few tiles at a time go through three steps while they are in the cache:

       windows = gather(x)        products = windows · filters        y = emit(products)

   With Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), a tile is 4x4 pixels and costs 36 multiplications for each pair
   of channels, in place of 144. Otherwise a tile is one pixel, and its window is a plain copy. The gradients take
   the same steps transposed. convolution.py prepares the filters.

   A thread takes its images in small groups. The passes of a batch norm before or after the convolution are made on
   each group in turn, so they cost no trip to memory, and what lies between the two layers is never stored. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "normalisation.h"

#define TILES (256 / LANES)         /* at a time; a multiple of LANES */
#define PLANE ((TILES + 1) * LANES) /* the spare vector keeps the planes off the same sets of the cache */

typedef struct {
    long images, height, width, inputs, outputs, stride, winograd; /* inputs and outputs are multiples of LANES */
} Shape;

enum { SET, ADD }; /* what happens to a target's old value */

INLINE void put(int add, float *target, vec value) {
    if (add) value += AT(target);
    AT(target) = value;
}

/* ---- Matrix products ---- */

/* Row i of a matrix starts at i * row. It lies in runs of LANES floats, which are `run` apart. */
typedef struct {
    float *start;
    long row, run;
} Matrix;

/* LANES vectors of c, held in registers: `runs` of them in each of LANES / `runs` rows, from row i and run j. */
INLINE void block(int runs, int transposed, long depth, Matrix a, Matrix b, Matrix c, long i, long j) {
    vec sum[LANES][4];
    const float *right = b.start + j * b.run;
    UNROLLED(r, LANES / runs) UNROLLED(s, runs) sum[r][s] = ZERO;
    for (long outer = 0; outer < (transposed ? 1 : depth / LANES); outer++) {
        const float *left = a.start + (transposed ? i / LANES * a.run + i % LANES : i * a.row + outer * a.run);
        for (long k = 0; k < (transposed ? depth : LANES); k++, left += transposed ? a.row : 1, right += b.row)
            UNROLLED(r, LANES / runs) UNROLLED(s, runs)
                sum[r][s] += left[transposed ? r : r * a.row] * AT(right + s * b.run);
    }
    UNROLLED(r, LANES / runs) UNROLLED(s, runs) put(transposed, c.start + (i + r) * c.row + (j + s) * c.run, sum[r][s]);
}

/* c = a · b, or if `transposed`, c += aᵀ · b. The rows of c are rounded up to whole blocks. */
INLINE void multiply(int transposed, long rows, long depth, long columns, Matrix a, Matrix b, Matrix c) {
    long j = 0;
    for (; LANES == 16 && j + 4 <= columns / LANES; j += 4)
        for (long i = 0; i < rows; i += LANES / 4) block(4, transposed, depth, a, b, c, i, j);
    for (; j + 2 <= columns / LANES; j += 2)
        for (long i = 0; i < rows; i += LANES / 2) block(2, transposed, depth, a, b, c, i, j);
    for (; j < columns / LANES; j++)
        for (long i = 0; i < rows; i += LANES) block(1, transposed, depth, a, b, c, i, j);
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

/* A square of points, each a vector. Bit 6 i + j of `inside` is set if point (i, j) exists; the others read as 0. */
typedef struct {
    float *start;
    long down, across;
    uint64_t inside;
} Grid;

INLINE int has(Grid g, int i, int j) { return g.inside >> (6 * i + j) & 1; }

INLINE float *point(Grid g, int i, int j) { return g.start + i * g.down + j * g.across; }

/* What follows a convolution, while its output is still in the registers: any bias, shortcut and ReLU. */
typedef struct {
    float *bias, *shortcut, *y;
    long relu;
} Tail;

INLINE vec finished(const Tail *tail, long c, const float *target, vec value) {
    if (tail->bias) value += AT(tail->bias + c);
    if (tail->shortcut) value += AT(tail->shortcut + (target - tail->y));
    return tail->relu ? gated(value, value) : value;
}

/* Apply a transform of `from` points into `to` points along both axes, and then any tail, from channel c on. */
INLINE void transform(void (*axis)(const vec *, vec *), int from, int to, int add, Grid in, Grid out, const Tail *tail,
                      long c) {
    vec half[6][6], line[6], result[6];
    UNROLLED(i, from) {
        UNROLLED(j, from) line[j] = has(in, i, j) ? AT(point(in, i, j)) : ZERO;
        axis(line, result);
        UNROLLED(j, to) half[j][i] = result[j];
    }
    UNROLLED(j, to) {
        axis(half[j], result);
        UNROLLED(i, to) if (has(out, i, j))
            put(add, point(out, i, j), tail ? finished(tail, c, point(out, i, j), result[i]) : result[i]);
    }
}

/* ---- One thread's share of the images ---- */

typedef struct {
    long corner;           /* its first pixel, counted from the first of the group */
    uint64_t window, tile; /* which points of each lie inside the image */
} Tile;

typedef struct {
    Shape shape;
    long planes, depth, per_image; /* `per_image` counts tiles */
    long x_rows, y_rows;           /* the pixels of an image */
    long x_tile, y_tile;           /* the floats of x and of y for each tile */
    long group, start, stop, end;  /* images: at a time, those in hand, and where the share ends */
    long first, count;             /* the tiles in hand */
    Tile *layout;                  /* of a whole group */
    float *windows, *products;     /* (runs of channels, planes, TILES, LANES) */
    float *x, *dy;                 /* a group's, where a batch norm computes them */
} Work;

static uint64_t inside(Shape s, long top, long left) {
    uint64_t bits = 0;
    for (long i = 0; i < 6; i++)
        for (long j = 0; j < 6; j++)
            if (0 <= top + i && top + i < s.height && 0 <= left + j && left + j < s.width) bits |= 1ul << (6 * i + j);
    return bits;
}

static float *buffer(long floats) {
    return aligned_alloc(64, (floats + 15) / 16 * 64); /* so that no vector straddles two cache lines */
}

/* Rows beyond the tiles in hand may be multiplied too, but nothing reads their products. */
static float *planes_for(long channels, long planes) { return buffer(channels / LANES * planes * PLANE); }

/* Returns 0 if memory ran out. */
static int begin(Work *w, Shape s) {
    long step = s.winograd ? 4 : s.stride, planes = s.winograd ? 36 : 1, depth = s.winograd ? s.inputs : 9 * s.inputs;
    long across = (s.width + step - 1) / step, per_image = (s.height + step - 1) / step * across;
    long x_rows = s.height * s.width, y_rows = s.winograd ? x_rows : per_image;
    long group = (TILES + per_image - 1) / per_image;
    *w = (Work){s, planes, depth, per_image, x_rows, y_rows,
                x_rows * s.inputs / per_image, y_rows * s.outputs / per_image, group,
                .stop = share(s.images, 0), .end = share(s.images, 1),
                .layout = malloc(group * per_image * sizeof(Tile)),
                .windows = planes_for(depth, planes), .products = planes_for(s.outputs, planes),
                .x = buffer(group * x_rows * s.inputs), .dy = buffer(group * y_rows * s.outputs)};
    for (long t = 0; w->layout && t < group * per_image; t++) {
        long top = t % per_image / across * step, left = t % across * step;
        long corner = t / per_image * x_rows + top * s.width + left;
        w->layout[t] = (Tile){corner, inside(s, top - 1, left - 1), inside(s, top, left)};
    }
    return w->layout && w->windows && w->products && w->x && w->dy;
}

/* Take the next images in hand, or the next of their tiles. Each returns 0 when there are none left. */
static long next_group(Work *w) {
    w->start = w->stop, w->stop = least(w->start + w->group, w->end), w->first = w->count = 0;
    return w->stop - w->start;
}

static long next_tiles(Work *w) {
    w->first += w->count;
    return w->count = least(TILES, (w->stop - w->start) * w->per_image - w->first);
}

static void finish(Work *w) { free(w->layout), free(w->windows), free(w->products), free(w->x), free(w->dy); }

/* The group in hand, as a batch norm's range of rows, and within all the inputs or outputs. */
#define ROWS_IN(w) (w)->start * (w)->x_rows, (w)->stop * (w)->x_rows
#define ROWS_OUT(w) (w)->start * (w)->y_rows, (w)->stop * (w)->y_rows

INLINE float *group_in(const Work *w, float *x) { return x ? x + w->start * w->x_rows * w->shape.inputs : NULL; }

INLINE float *group_out(const Work *w, float *y) { return y ? y + w->start * w->y_rows * w->shape.outputs : NULL; }

/* Tile t's window in x, and the tile itself in y, from channel c on. */
INLINE Grid window(const Work *w, float *x, long t, long c) {
    long across = w->shape.inputs, down = w->shape.width * across;
    Tile place = w->layout[w->first + t];
    return (Grid){x + place.corner * across - down - across + c, down, across, place.window};
}

INLINE Grid tile(const Work *w, float *y, long t, long c) {
    long across = w->shape.outputs;
    Tile place = w->layout[w->first + t];
    return (Grid){y + place.corner * across + c, w->shape.width * across, across, place.tile};
}

/* Tile t's 36 planes in a buffer, from channel c on; and its one vector, where there is one plane. */
INLINE Grid planes(float *buffer, long t, long c) {
    return (Grid){buffer + c / LANES * 36 * PLANE + t * LANES, 6 * PLANE, PLANE, -1};
}

INLINE float *run(float *buffer, long t, long c) { return buffer + c / LANES * PLANE + t * LANES; }

/* One plane of a buffer, with a row for each tile; and one plane of filters that has `columns`. */
INLINE Matrix by_tile(const Work *w, float *buffer, long p) {
    return (Matrix){buffer + p * PLANE, LANES, w->planes * PLANE};
}

INLINE Matrix plain(const Work *w, float *filters, long p, long columns) {
    return (Matrix){filters + p * w->depth * w->shape.outputs, columns, LANES};
}

/* Ask for part p of what the tiles in hand will need in the next group, so that it comes from memory meanwhile. */
INLINE void fetch(const Work *w, const float *images, long per_tile, long p) {
    long part = (w->count * per_tile + w->planes - 1) / w->planes;
    long start = (w->first + w->group * w->per_image) * per_tile + p * part;
    for (long i = 0; images && i < part; i += 16) __builtin_prefetch(images + start + i);
}

INLINE void fetch_in(const Work *w, float *x, long p) { fetch(w, group_in(w, x), w->x_tile, p); }

INLINE void fetch_out(const Work *w, float *y, long p) { fetch(w, group_out(w, y), w->y_tile, p); }

/* ---- The steps, and their transposes ---- */

#define EACH(t, c, channels) for (long t = 0; t < w->count; t++) for (long c = 0; c < (channels); c += LANES)

static void gather(const Work *restrict w, float *x) {
    long inputs = w->shape.inputs;
    if (w->shape.winograd)
        EACH(t, c, inputs) transform(window_in, 6, 6, SET, window(w, x, t, c), planes(w->windows, t, c), NULL, c);
    else
        EACH(t, c, inputs) UNROLLED(k, 9) {
            Grid pixels = window(w, x, t, c);
            AT(run(w->windows, t, k * inputs + c)) = has(pixels, k / 3, k % 3) ? AT(point(pixels, k / 3, k % 3)) : ZERO;
        }
}

static void gather_back(const Work *restrict w, float *dx) {
    long inputs = w->shape.inputs;
    if (w->shape.winograd)
        EACH(t, c, inputs) transform(window_back, 6, 6, ADD, planes(w->windows, t, c), window(w, dx, t, c), NULL, c);
    else
        EACH(t, c, inputs) UNROLLED(k, 9) {
            Grid pixels = window(w, dx, t, c);
            if (has(pixels, k / 3, k % 3)) AT(point(pixels, k / 3, k % 3)) += AT(run(w->windows, t, k * inputs + c));
        }
}

static void emit(const Work *restrict w, Tail tail) {
    long outputs = w->shape.outputs;
    if (w->shape.winograd)
        EACH(t, c, outputs) transform(tile_out, 6, 4, SET, planes(w->products, t, c), tile(w, tail.y, t, c), &tail, c);
    else
        EACH(t, c, outputs) {
            float *target = tail.y + (w->first + t) * outputs + c;
            AT(target) = finished(&tail, c, target, AT(run(w->products, t, c)));
        }
}

static void emit_back(const Work *restrict w, float *dy) {
    long outputs = w->shape.outputs;
    if (w->shape.winograd)
        EACH(t, c, outputs) transform(tile_back, 4, 6, SET, tile(w, dy, t, c), planes(w->products, t, c), NULL, c);
    else
        EACH(t, c, outputs) AT(run(w->products, t, c)) = AT(dy + (w->first + t) * outputs + c);
}

/* ---- Entry points. They return nonzero if memory ran out. ---- */

/* `filters` is (planes, depth, outputs). With `before`, x passes that batch norm first; `after` gets y's statistics. */
int convolve(int threads, const Shape *shape, float *x, float *filters, float *bias, float *shortcut, long relu,
             float *y, const Norm *before, const Norm *after) {
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        Work work, *w = &work;
        failed = !begin(w, *shape);
        long outputs = shape->outputs;
        while (!failed && next_group(w)) {
            if (before) apply(*before, ROWS_IN(w), w->x);
            while (next_tiles(w)) {
                gather(w, before ? w->x : group_in(w, x));
                for (long p = 0; p < w->planes; p++) {
                    Matrix windows = by_tile(w, w->windows, p), products = by_tile(w, w->products, p);
                    fetch_in(w, x, p), fetch_out(w, y, p), fetch_out(w, shortcut, p);
                    multiply(0, w->count, w->depth, outputs, windows, plain(w, filters, p, outputs), products);
                }
                emit(w, (Tail){bias, group_out(w, shortcut), group_out(w, y), relu});
            }
            if (after) add_moments(*after, ROWS_OUT(w));
        }
        finish(w);
    }
    if (after && !failed) settle(*after, threads);
    return failed;
}

/* `transposed` is (planes, outputs, depth). Each thread adds to its own part of `dfilters`, which is (threads, planes,
   depth, outputs), and with `add` dx keeps what it holds too. Either gradient may be NULL. With `after`, dy passes back
   through that batch norm first; `before` gets its gradients from dx. */
int convolve_back(int threads, const Shape *shape, float *x, float *transposed, float *dy, float *dx, long add,
                  float *dfilters, const Norm *before, const Norm *after) {
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        Work work, *w = &work;
        failed = !begin(w, *shape);
        long depth = w->depth, outputs = shape->outputs, own = omp_get_thread_num() * w->planes;
        long image = w->x_rows * shape->inputs;
        while (!failed && next_group(w)) {
            if (after) apply_back(*after, ROWS_OUT(w), w->dy);
            if (before && dfilters) apply(*before, ROWS_IN(w), w->x);
            if (dx && !add) memset(group_in(w, dx), 0, (w->stop - w->start) * image * sizeof(float));
            while (next_tiles(w)) {
                emit_back(w, after ? w->dy : group_out(w, dy));
                if (dfilters) gather(w, before ? w->x : group_in(w, x));
                for (long p = 0; p < w->planes; p++) {
                    Matrix windows = by_tile(w, w->windows, p), products = by_tile(w, w->products, p);
                    fetch_in(w, x, p), fetch_in(w, dx, p), fetch_out(w, dy, p);
                    if (dfilters)
                        multiply(1, depth, w->count, outputs, windows, products, plain(w, dfilters, own + p, outputs));
                    if (after) fetch_out(w, after->x, p), fetch_out(w, after->y, p), fetch_out(w, after->dshortcut, p);
                    if (dx) multiply(0, w->count, outputs, depth, products, plain(w, transposed, p, depth), windows);
                }
                if (dx) gather_back(w, group_in(w, dx));
            }
            if (before) add_moments_back(*before, ROWS_IN(w));
        }
        finish(w);
    }
    if (before && !failed) settle_back(*before, threads);
    return failed;
}
