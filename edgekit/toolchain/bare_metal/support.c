/* Stand-ins for the few library functions that the compiler's own runtime lacks. A board's C library has them. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* The quotient cancels the rounding of 1 + x. */
double log1p(double x) { return 1 + x == 1 || x == INFINITY ? x : log(1 + x) * (x / (1 + x - 1)); }
float log1pf(float x) { return 1 + x == 1 || x == INFINITY ? x : logf(1 + x) * (x / (1 + x - 1)); }

double asinh(double x) {
    const double size = fabs(x), y = size > 1e9 ? log(size) + log(2) : log1p(size + x * x / (1 + sqrt(1 + x * x)));
    return x < 0 ? -y : y;
}

float asinhf(float x) {
    const float size = fabsf(x), y = size > 1e5f ? logf(size) + logf(2) : log1pf(size + x * x / (1 + sqrtf(1 + x * x)));
    return x < 0 ? -y : y;
}

/* Only upward from a probability, as ek_keep_winner needs. */
float nextafterf(float x, float toward) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits += toward > x;
    memcpy(&x, &bits, sizeof bits);
    return x;
}
