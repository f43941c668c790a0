/* Vectors of LANES floats, which the compiler is given: 8 for AVX2, and 16 for AVX-512. */

#include <omp.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define AT(pointer) (*(vec *)(pointer))
#define ZERO ((vec){0})
#define WIDE(value) __builtin_convertvector(value, wide)

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef double wide __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

/* `value`, or 0 where `gate` is not positive. A NaN lets it pass, as in PyTorch's ReLU. */
INLINE vec gated(vec value, vec gate) { return (vec)((mask)value & ~(gate <= ZERO)); }

INLINE long least(long a, long b) { return a < b ? a : b; }

/* Where this thread's share of `count` things starts, or with `next` where it ends. */
INLINE long share(long count, int next) { return count * (omp_get_thread_num() + next) / omp_get_num_threads(); }
