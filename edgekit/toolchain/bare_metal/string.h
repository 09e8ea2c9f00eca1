/* The part of string.h that the kernels use, for images that are built without a C library. */
#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset
