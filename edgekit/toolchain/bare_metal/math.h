/* The part of math.h that the kernels use, for images that are built without a C library. */
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define sqrtf __builtin_sqrtf
double exp(double), log(double), sqrt(double), floor(double), log1p(double), asinh(double);
float logf(float), log1pf(float), asinhf(float), nextafterf(float, float);
