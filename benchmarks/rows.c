/* Calls one contender for each of many rows, so that C is timed against C. Built with CONTENDER defined. */
#include <stddef.h>
#include <string.h>

#if defined(EDGEKIT)
#include "model.h"
static model_context context;
static void one(const void *row, double *y) {
    float out[MODEL_OUTPUTS];
    model_run(&context, row, out);
    *y = out[MODEL_OUTPUTS - 1];
}
#elif defined(M2CGEN)
void score(double *input, double *output);
static void one(const void *row, double *y) {
    double out[OUTPUTS];
    score((double *)row, out);
    *y = out[OUTPUTS - 1];
}
#elif defined(TL2CGEN)
#include "header.h"
static void one(const void *row, double *y) {
    union Entry entries[FEATURES]; /* predict may overwrite them */
    RESULT out[OUTPUTS] = {0};
    memcpy(entries, row, sizeof entries);
    predict(entries, 0, out);
    *y = out[OUTPUTS - 1];
}
#elif defined(EMLEARN)
#include "forest.h"
static void one(const void *row, double *y) {
    float out[OUTPUTS];
    forest_predict_proba(row, FEATURES, out, OUTPUTS);
    *y = out[OUTPUTS - 1];
}
#endif

__attribute__((visibility("default"))) void rows(const char *x, size_t stride, size_t count, double *y) {
    for (size_t i = 0; i < count; i++) one(x + i * stride, y + i);
}
