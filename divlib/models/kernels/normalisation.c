/* The entry points for a batch norm's passes, each over all of its rows. */

#include "normalisation.h"

int moments(int threads, const Norm *n) {
#pragma omp parallel num_threads(threads)
    add_moments(*n, share(n->rows, 0), share(n->rows, 1));
    settle(*n, threads);
    return 0;
}

int normalise(int threads, const Norm *n, float *y) {
#pragma omp parallel num_threads(threads)
    apply(*n, share(n->rows, 0), share(n->rows, 1), y + share(n->rows, 0) * n->channels);
    return 0;
}

int moments_back(int threads, const Norm *n) {
#pragma omp parallel num_threads(threads)
    add_moments_back(*n, share(n->rows, 0), share(n->rows, 1));
    settle_back(*n, threads);
    return 0;
}

int normalise_back(int threads, const Norm *n, float *dx) {
#pragma omp parallel num_threads(threads)
    apply_back(*n, share(n->rows, 0), share(n->rows, 1), dx + share(n->rows, 0) * n->channels);
    return 0;
}
