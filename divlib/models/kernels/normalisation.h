/* Batch norm in training, with the shortcut and the ReLU that follow it, for channels-last float32 images.

   Each direction takes two passes over the (rows, channels) values: sums for each channel, then an affine map. A pass
   takes a range of rows, so that a convolution can make it on the images that it has in the cache. */

#include <math.h>

#include "vectors.h"

#define ROWS 32    /* summed in float32 at a time; the partial sums are added in float64 */
#define AHEAD 2048 /* floats between the one in use and the one that is asked for from memory */

/* Pointers that are NULL leave their part out. */
typedef struct {
    long rows, channels, relu;
    double eps, momentum;
    float *x, *shortcut, *dy, *dshortcut;
    float *y; /* for the ReLU's gradient; without a shortcut it is cheaper to compute again */
    float *weight, *bias, *running_mean, *running_var;
    float *statistics; /* (2, channels): the mean, and 1 / the deviation */
    float *gradients;  /* (2, channels): the bias's, and the weight's */
    double *sums;      /* (threads, 2, channels), and zero at first */
} Norm;

typedef struct {
    vec mean, inverse, scale, bias;
} Affine;

INLINE vec load(const float *values, long i) { return __builtin_prefetch(values + i + AHEAD), AT(values + i); }

INLINE void store(float *values, long i, vec value) { __builtin_prefetch(values + i + AHEAD), AT(values + i) = value; }

INLINE Affine affine(Norm n, long c) {
    vec inverse = AT(n.statistics + n.channels + c);
    return (Affine){AT(n.statistics + c), inverse, AT(n.weight + c) * inverse, AT(n.bias + c)};
}

/* The gradient that passes the ReLU at value i, which is d above its mean. */
INLINE vec passed(Norm n, Affine a, long i, vec d) {
    if (!n.relu) return load(n.dy, i);
    return n.y ? gated(load(n.dy, i), load(n.y, i)) : gated(load(n.dy, i), d * a.scale + a.bias);
}

INLINE wide *own_sums(Norm n, long i) { return (wide *)(n.sums + omp_get_thread_num() * 2 * n.channels + i); }

static double total(Norm n, int threads, long i) {
    double sum = 0;
    for (int thread = 0; thread < threads; thread++) sum += n.sums[thread * 2 * n.channels + i];
    return sum;
}

/* Rows `start` to `end` in blocks of ROWS, and each block by its runs of channels; then one run's values. */
#define EACH_RUN(c) \
    for (long row = start, count; (count = least(ROWS, end - row)) > 0; row += ROWS) \
        for (long c = 0; c < n.channels; c += LANES)
#define EACH_VALUE(i) for (long i = row * n.channels + c; i < (row + count) * n.channels; i += n.channels)

/* ---- Forward ---- */

/* Σ x and Σ x², by way of the distances from a block's first row, so that little cancels in float32. */
static void add_moments(Norm n, long start, long end) {
    EACH_RUN(c) {
        vec centre = AT(n.x + row * n.channels + c), first = ZERO, second = ZERO;
        EACH_VALUE(i) {
            vec d = load(n.x, i) - centre;
            first += d, second += d * d;
        }
        wide sum = WIDE(first) + (double)count * WIDE(centre);
        *own_sums(n, c) += sum, *own_sums(n, n.channels + c) += WIDE(second) + WIDE(centre) * (sum + WIDE(first));
    }
}

static void settle(Norm n, int threads) {
    for (long c = 0; c < n.channels; c++) {
        double mean = total(n, threads, c) / n.rows;
        double variance = total(n, threads, n.channels + c) / n.rows - mean * mean;
        if (variance < 0) variance = 0;
        n.statistics[c] = mean, n.statistics[n.channels + c] = 1 / sqrt(variance + n.eps);
        if (!n.running_mean) continue;
        n.running_mean[c] += n.momentum * (mean - n.running_mean[c]);
        n.running_var[c] += n.momentum * (variance * n.rows / (n.rows - 1) - n.running_var[c]);
    }
}

/* `y` begins at row `start`. */
static void apply(Norm n, long start, long end, float *y) {
    EACH_RUN(c) {
        Affine a = affine(n, c);
        EACH_VALUE(i) {
            vec value = (load(n.x, i) - a.mean) * a.scale + a.bias;
            if (n.shortcut) value += load(n.shortcut, i);
            store(y, i - start * n.channels, n.relu ? gated(value, value) : value);
        }
    }
}

/* ---- Backward ---- */

static void add_moments_back(Norm n, long start, long end) {
    EACH_RUN(c) {
        Affine a = affine(n, c);
        vec first = ZERO, second = ZERO;
        EACH_VALUE(i) {
            vec d = load(n.x, i) - a.mean, g = passed(n, a, i, d);
            first += g, second += g * d;
        }
        *own_sums(n, c) += WIDE(first), *own_sums(n, n.channels + c) += WIDE(second * a.inverse);
    }
}

static void settle_back(Norm n, int threads) {
    for (long i = 0; i < 2 * n.channels; i++) n.gradients[i] = total(n, threads, i);
}

/* `dx` begins at row `start`. */
static void apply_back(Norm n, long start, long end, float *dx) {
    EACH_RUN(c) {
        Affine a = affine(n, c);
        vec part = a.scale * (-1.f / n.rows);
        vec offset = part * AT(n.gradients + c), slope = part * a.inverse * AT(n.gradients + n.channels + c);
        EACH_VALUE(i) {
            vec d = load(n.x, i) - a.mean, g = passed(n, a, i, d);
            if (n.dshortcut) store(n.dshortcut, i, g);
            store(dx, i - start * n.channels, g * a.scale + d * slope + offset);
        }
    }
}
