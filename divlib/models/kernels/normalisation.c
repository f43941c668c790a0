/* Batch norm in training, with the shortcut and the ReLU that follow it, for channels-last float32 images.

   Each direction takes two passes over the (rows, channels) values: sums for each channel, then an affine map.
   normalisation.py does the algebra between the two. Pointers that are NULL leave their part out. */

#include "vectors.h"

#define ROWS 64    /* summed in float32 at a time; the partial sums are added in float64 */
#define AHEAD 2048 /* floats between the one in use and the one that is asked for from memory */

INLINE vec load(const float *values, long i) { return __builtin_prefetch(values + i + AHEAD), AT(values + i); }

INLINE void store(float *values, long i, vec value) { __builtin_prefetch(values + i + AHEAD), AT(values + i) = value; }

/* With d = x − centre, add Σ g and Σ g d to this thread's part of `sums`, which is (threads, 2, channels).
   g is dy where y is positive; without dy it is d, which gives the mean and the variance. */
int moments(int threads, long rows, long channels, const float *x, const float *centre, const float *dy, const float *y,
            double *sums) {
#pragma omp parallel num_threads(threads)
    for (long start = share(rows, 0), end = share(rows, 1); start < end; start += ROWS)
        for (long c = 0; c < channels; c += LANES) {
            vec first = ZERO, second = ZERO;
            for (long row = start; row < end && row < start + ROWS; row++) {
                long i = row * channels + c;
                vec d = load(x, i) - AT(centre + c), g = d;
                if (dy) g = load(dy, i);
                if (y) g = gated(g, load(y, i));
                first += g, second += g * d;
            }
            double *own = sums + omp_get_thread_num() * 2 * channels + c;
            for (int lane = 0; lane < LANES; lane++) own[lane] += first[lane], own[channels + lane] += second[lane];
        }
    return 0;
}

#define EACH(i, c) \
    for (long i = share(rows, 0) * channels, end = share(rows, 1) * channels; i < end;) \
        for (long c = 0; c < channels; c += LANES, i += LANES)

/* y = (x − mean) scale + bias + shortcut, and then the ReLU if it is asked for. */
int normalise(int threads, long rows, long channels, long relu, const float *x, const float *mean, const float *scale,
              const float *bias, const float *shortcut, float *y) {
#pragma omp parallel num_threads(threads)
    EACH(i, c) {
        vec value = (load(x, i) - AT(mean + c)) * AT(scale + c) + AT(bias + c);
        if (shortcut) value += load(shortcut, i);
        store(y, i, relu ? gated(value, value) : value);
    }
    return 0;
}

/* With g as in `moments`: dx = g scale + (x − mean) slope + offset, and dshortcut = g. */
int normalise_back(int threads, long rows, long channels, const float *x, const float *mean, const float *dy,
                   const float *y, const float *scale, const float *slope, const float *offset, float *dx,
                   float *dshortcut) {
#pragma omp parallel num_threads(threads)
    EACH(i, c) {
        vec g = load(dy, i);
        if (y) g = gated(g, load(y, i));
        if (dshortcut) store(dshortcut, i, g);
        store(dx, i, g * AT(scale + c) + (load(x, i) - AT(mean + c)) * AT(slope + c) + AT(offset + c));
    }
    return 0;
}
