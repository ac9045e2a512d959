// The quick measure by which vectors and modes are chosen: a clipped SATD, plus lambda times the bits.
//
// A coefficient below the quantiser step will be zeroed, so it costs its squared error. A larger one will be coded, so
// its cost is nearly flat. One measure therefore compares blocks that will be skipped with blocks that won't, which no
// sum of magnitudes can. Costs are in 16ths of a squared sample.
#pragma once

#include "blocks.cuh"

constexpr int MAX_QP = 51;

// More than any choice costs, with room for a tag of 3 bits.
constexpr int NEVER = (1 << 28) - 1;

// Joins a cost with the number of its choice, so that the least of several names the winner.
INLINE int tagged(int cost, int choice) { return (min(cost, NEVER) << 3) + choice; }

struct Prices {
    // The size from which a coefficient will be coded, and what it costs for each unit of its size.
    int knee, slope;
    // Lambda: what a bit costs.
    int bit;

    // `qp` is in 256ths, and may be past the standard's end.
    INLINE static Prices at(int qp) {
        // 16 times the quantiser step. Like every price in these kernels, the factors were tuned on natural footage.
        const int step = times_exp2(10, min(qp, MAX_QP * UNIT) / 6);
        const int lambda = times_exp2(120, min(qp, (MAX_QP + 6) * UNIT) / 3) >> 8;
        return {step * 3 / 16 + 1, step * 7 / 128 + 1, lambda + 1};
    }

    INLINE int of(int coefficient) const {
        const int zeroed = min(abs(coefficient), knee);
        return zeroed * zeroed + abs(coefficient) * slope;
    }

    INLINE int of(const Coefficients& error) const {
        int squares = 0;
        int magnitudes = 0;
        UNROLL for (int i = 0; i < 16; i++) {
            const int zeroed = min(abs(error.at[i]), knee);
            squares += zeroed * zeroed;
            magnitudes += abs(error.at[i]);
        }
        return squares + magnitudes * slope;
    }
};

// The lengths of Exp-Golomb codes (9.1), which are also a fair guess at what CABAC takes.
INLINE int unsigned_bits(int value) { return 2 * top_bit(value + 1) + 1; }
INLINE int signed_bits(int value) { return 2 * top_bit(2 * abs(value) + 1) + 1; }
