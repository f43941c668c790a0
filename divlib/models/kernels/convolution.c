/* A 3x3 convolution with padding 1, and its gradients, for channels-last float32 images.

   The output is cut into tiles, and a few tiles at a time go through three steps while they are in the cache:

       windows = gather(x)        products = windows · filters        y = emit(products)

   With Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), a tile is 4x4 pixels and costs 36 multiplications for each pair
   of channels, in place of 144. Otherwise a tile is one pixel, and its window is a plain copy. The gradients take
   the same steps transposed. convolution.py prepares the filters. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

#define TILES 32                    /* at a time; a multiple of LANES */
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

/* What follows a convolution, while its output is still in the registers: the bias, any shortcut, and any ReLU. */
typedef struct {
    float *bias, *shortcut, *y;
    long relu;
} Tail;

INLINE vec finished(const Tail *tail, long c, const float *target, vec value) {
    value += AT(tail->bias + c);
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
    long image, corner;    /* the corner is its first pixel, counted from the first of all the images */
    uint64_t window, tile; /* which points of each lie inside the image */
} Tile;

typedef struct {
    Shape shape;
    long step, planes, depth, across, per_image; /* `step` is the number of pixels between windows */
    long x_tile, y_tile;                         /* the floats of x and of y for each tile */
    long first, count, end;                      /* the tiles in hand, and where the share ends */
    Tile tiles[TILES], *layout;                  /* `layout` holds the first image's */
    float *windows, *products;                   /* (runs of channels, planes, TILES, LANES) */
} Work;

static uint64_t inside(Shape s, long top, long left) {
    uint64_t bits = 0;
    for (long i = 0; i < 6; i++)
        for (long j = 0; j < 6; j++)
            if (0 <= top + i && top + i < s.height && 0 <= left + j && left + j < s.width) bits |= 1ul << (6 * i + j);
    return bits;
}

static float *buffer(long channels, long planes) {
    long bytes = (channels / LANES * planes * PLANE * sizeof(float) + 63) / 64 * 64;
    float *memory = aligned_alloc(64, bytes); /* so that no vector straddles two cache lines */
    return memory ? memset(memory, 0, bytes) : NULL;
}

/* Returns 0 if memory ran out. */
static int begin(Work *w, Shape s) {
    long step = s.winograd ? 4 : s.stride, planes = s.winograd ? 36 : 1, depth = s.winograd ? s.inputs : 9 * s.inputs;
    long across = (s.width + step - 1) / step, per_image = (s.height + step - 1) / step * across;
    long pixels = s.height * s.width, y_tile = s.winograd ? pixels * s.outputs / per_image : s.outputs;
    *w = (Work){s, step, planes, depth, across, per_image, pixels * s.inputs / per_image, y_tile,
                .first = share(s.images, 0) * per_image, .end = share(s.images, 1) * per_image,
                .layout = malloc(per_image * sizeof(Tile)),
                .windows = buffer(depth, planes), .products = buffer(s.outputs, planes)};
    for (long t = 0; w->layout && t < per_image; t++) {
        long top = t / across * step, left = t % across * step;
        w->layout[t] = (Tile){0, top * s.width + left, inside(s, top - 1, left - 1), inside(s, top, left)};
    }
    return w->layout && w->windows && w->products;
}

/* Take the next tiles in hand. Returns 0 when there are none left. */
static long advance(Work *w) {
    w->first += w->count;
    w->count = w->end - w->first < TILES ? w->end - w->first : TILES;
    for (long t = 0, image = w->first / w->per_image, i = w->first % w->per_image; t < w->count; t++) {
        w->tiles[t] = w->layout[i];
        w->tiles[t].image = image, w->tiles[t].corner += image * w->shape.height * w->shape.width;
        if (++i == w->per_image) i = 0, image++;
    }
    return w->count;
}

static void finish(Work *w) { free(w->layout), free(w->windows), free(w->products); }

/* Tile t's window in x, and the tile itself in y, from channel c on. */
INLINE Grid window(const Work *w, float *x, long t, long c) {
    long across = w->shape.inputs, down = w->shape.width * across;
    return (Grid){x + w->tiles[t].corner * across - down - across + c, down, across, w->tiles[t].window};
}

INLINE Grid tile(const Work *w, float *y, long t, long c) {
    long across = w->shape.outputs;
    return (Grid){y + w->tiles[t].corner * across + c, w->shape.width * across, across, w->tiles[t].tile};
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

/* Ask for part p of the pixels that lie `ahead` tiles on, so that they come from memory during the products. */
INLINE void fetch(const Work *w, const float *images, long per_tile, long ahead, long p) {
    long part = (TILES * per_tile + w->planes - 1) / w->planes, start = (w->first + ahead) * per_tile + p * part;
    for (long i = 0; images && i < part; i += 16) __builtin_prefetch(images + start + i);
}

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
    long inputs = w->shape.inputs, size = w->shape.height * w->shape.width * inputs;
    long opened = (w->first + w->per_image - 1) / w->per_image; /* the images that earlier tiles have touched */
    memset(dx + opened * size, 0, (w->tiles[w->count - 1].image + 1 - opened) * size * sizeof(float));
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

/* `filters` is (planes, depth, outputs). */
int convolve(int threads, const Shape *shape, float *x, float *filters, float *bias, float *shortcut, long relu,
             float *y) {
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        Work work, *w = &work;
        failed = !begin(w, *shape);
        long outputs = shape->outputs;
        while (!failed && advance(w)) {
            gather(w, x);
            for (long p = 0; p < w->planes; p++) {
                Matrix windows = by_tile(w, w->windows, p), products = by_tile(w, w->products, p);
                fetch(w, x, w->x_tile, TILES + w->across, p), fetch(w, y, w->y_tile, w->across, p);
                fetch(w, shortcut, w->y_tile, w->across, p);
                multiply(0, w->count, w->depth, outputs, windows, plain(w, filters, p, outputs), products);
            }
            emit(w, (Tail){bias, shortcut, y, relu});
        }
        finish(w);
    }
    return failed;
}

/* `transposed` is (planes, outputs, depth). Each thread adds to its own part of `dfilters`, which is (threads, planes,
   depth, outputs). Either gradient may be NULL. */
int convolve_back(int threads, const Shape *shape, float *x, float *transposed, float *dy, float *dx, float *dfilters) {
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        Work work, *w = &work;
        failed = !begin(w, *shape);
        long depth = w->depth, outputs = shape->outputs, own = omp_get_thread_num() * w->planes;
        while (!failed && advance(w)) {
            emit_back(w, dy);
            if (dfilters) gather(w, x);
            for (long p = 0; p < w->planes; p++) {
                Matrix windows = by_tile(w, w->windows, p), products = by_tile(w, w->products, p);
                fetch(w, x, w->x_tile, TILES + w->across, p), fetch(w, dy, w->y_tile, TILES + w->across, p);
                if (dfilters)
                    multiply(1, depth, w->count, outputs, windows, products, plain(w, dfilters, own + p, outputs));
                fetch(w, dx, w->x_tile, w->per_image, p);
                if (dx) multiply(0, w->count, outputs, depth, products, plain(w, transposed, p, depth), windows);
            }
            if (dx) gather_back(w, dx);
        }
        finish(w);
    }
    return failed;
}
