/* Independent fused multiply-adds on registers: the most that this core can do. Returns how many it did. */
#include "ek_vector.h"

#define CHAINS 12

__attribute__((visibility("default"))) int peak(int rounds) {
    static volatile float opaque = 0.5f;
    const ek_vec factor = ek_splat(opaque);
    ek_vec sums[CHAINS];
    EK_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = ek_splat(opaque);
    for (int round = 0; round < rounds; round++) {
        EK_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = ek_fma(factor, factor, sums[i]);
    }
    EK_UNROLL for (int i = 0; i < CHAINS; i++) opaque = ek_lane_sum(sums[i]) > 0 ? 0.5f : 0.25f;
    return rounds * CHAINS * EK_LANES;
}
