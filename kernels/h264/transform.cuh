// Takes one block from samples to levels and back (8.5), within one lane.
#pragma once

#include "cavlc.cuh"

// Coefficients are measured in 64ths of the quantiser's step. So a bit has the same price at every QP.
constexpr int STEP = 64;

// The place of the `i`th coefficient of the zigzag scan, as 4y + x.
INLINE int zigzag(int i) { return 0xFEB7ADC963258410ull >> 4 * i & 15; }

// What turns a coefficient into steps, times 2^15: the inverse of `STEPS`, with the gain of both transforms.
TABLE u16 SCALES[6][3] = {{13107, 8066, 5243}, {11916, 7490, 4660}, {10082, 6554, 4194},
                          {9362, 5825, 3647},  {8192, 5243, 3355},  {7282, 4559, 2893}};

struct Quantiser {
    int scales[3], steps[3], shift;

    INLINE static Quantiser of(int qp) {
        Quantiser quantiser;
        UNROLL for (int i = 0; i < 3; i++) {
            quantiser.scales[i] = SCALES[qp % 6][i], quantiser.steps[i] = STEPS[qp % 6][i] << qp / 6;
        }
        quantiser.shift = 9 + qp / 6;
        return quantiser;
    }

    INLINE static int kind(int place) { return (place & 1) + (place >> 2 & 1); }
};

struct Coefficients {
    int at[16];
};

INLINE Coefficients transform(const Block& source, const Block& prediction) {
    Coefficients result;
    UNROLL for (int x = 0; x < 4; x++) {
        const int a = 1 + (x == 1), b = x == 0 ? 1 : x == 1 ? 1 : 1 - x, sign = x % 2 ? -1 : 1;
        const u32 plus = weights(a, b, sign * b, sign * a), minus = weights(-a, -b, -sign * b, -sign * a);
        int column[4];
        UNROLL for (int y = 0; y < 4; y++) column[y] = dot(source.rows[y], plus, dot(prediction.rows[y], minus, 0));
        const int outer = column[0] + column[3], inner = column[1] + column[2];
        const int outer_slope = column[0] - column[3], inner_slope = column[1] - column[2];
        result.at[x] = outer + inner, result.at[4 + x] = 2 * outer_slope + inner_slope;
        result.at[8 + x] = outer - inner, result.at[12 + x] = outer_slope - 2 * inner_slope;
    }
    return result;
}

// The rows and then the columns of 8.5.12.2. Without the halving it is the Hadamard transform of 8.5.10.
template <int HALVE> INLINE void butterflies(Coefficients& values) {
    UNROLL for (int pass = 0; pass < 2; pass++) {
        UNROLL for (int line = 0; line < 4; line++) {
            const auto at = [&](int i) -> int& { return values.at[pass ? 4 * i + line : 4 * line + i]; };
            const int e = at(0) + at(2), f = at(0) - at(2), g = (at(1) >> HALVE) - at(3), h = at(1) + (at(3) >> HALVE);
            at(0) = e + h, at(1) = f + g, at(2) = f - g, at(3) = e - h;
        }
    }
}

// A block's levels in zigzag order, and what rounding left over. Its odd number of words keeps lanes in their own
// banks.
struct Draft {
    alignas(4) s16 levels[16];
    s16 errors[16], unused[2];

    INLINE Levels packed() const {
        Levels packed;
        UNROLL for (int i = 0; i < 8; i++) packed.pairs[i] = reinterpret_cast<const u32*>(levels)[i];
        return packed;
    }

    INLINE void unpack(const Levels& packed) {
        UNROLL for (int i = 0; i < 8; i++) reinterpret_cast<u32*>(levels)[i] = packed.pairs[i];
    }
};

struct Outcome {
    u32 present;
    // The squared error with these levels, and with none.
    int error, error_without;
    int bits;
    // Of the levels, before any are given up.
    int magnitude;
    // The stream can't carry these levels.
    bool overflows;

    INLINE int cost(int bit_price) const { return error + bit_price * bits; }
    INLINE void drop() { present = 0, error = error_without; }
};

// `coefficient` gives the `i`th of the scan, in 64ths of a step.
template <class Coefficient> INLINE Outcome quantise(Draft& draft, int rounding, Coefficient coefficient) {
    Outcome outcome = {};
    int largest = 0;
    UNROLL for (int i = 0; i < 16; i++) {
        const int value = coefficient(i), size = abs(value), level = u32(size + rounding) / STEP;
        const int error = size - level * STEP, bounded = min(size, 32 * STEP);
        draft.levels[i] = value < 0 ? -level : level, draft.errors[i] = error;
        outcome.present |= u32(level != 0) << i, largest |= level, outcome.magnitude += level;
        outcome.error += error * error, outcome.error_without += bounded * bounded;
    }
    outcome.overflows = largest > MAX_LEVEL;
    return outcome;
}

// 16 × log2, in straight pieces.
INLINE int fine_log(int value) { return 16 * top_bit(value) + (16 * value >> top_bit(value)) - 16; }

// Like `economise`, with a guess at the bits. That needs no loop, and so suits a warp that others are waiting for.
INLINE void economise_roughly(Outcome& outcome, const Codes& codes, Context context, int bit_price) {
    const int count = count_ones(outcome.present), zeros = top_bit(outcome.present) + 1 - count;
    const int empty_bits = codes.tokens[context.table][0][0] >> 8;
    const int sixteenths = count * (24 + 2 * (fine_log(outcome.magnitude | !count) - fine_log(count | !count))) +
                           16 * min(zeros, 3 * count + 3);
    outcome.bits = (codes.tokens[context.table][count][min(count, 2)] >> 8) + 1 + sixteenths / 16;
    if (outcome.error_without + bit_price * empty_bits <= outcome.cost(bit_price)) {
        outcome.drop(), outcome.bits = empty_bits;
    }
}

// Counts the bits, and gives up whatever is not worth its own: single steps if `thorough`, and then the whole block.
INLINE void economise(Outcome& outcome, Draft& draft, const Codes& codes, Context context, int bit_price,
                      bool thorough) {
    outcome.bits = block_bits(codes, context, draft.levels, outcome.present);
    NO_UNROLL for (u32 rest = thorough ? outcome.present : 0; rest;) {
        const int place = top_bit(rest), level = draft.levels[place];
        const int harm = STEP * (2 * draft.errors[place] + STEP);
        rest ^= 1 << place;
        if (harm > bit_price * (abs(level) == 1 ? 12 : 4)) continue;
        draft.levels[place] = level < 0 ? level + 1 : level - 1;
        const u32 present = outcome.present ^ u32(abs(level) == 1) << place;
        const int bits = block_bits(codes, context, draft.levels, present);
        if (harm < bit_price * (outcome.bits - bits)) {
            outcome.present = present, outcome.bits = bits, outcome.error += harm;
        } else {
            draft.levels[place] = level;
        }
    }
    const int empty_bits = codes.tokens[context.table][0][0] >> 8;
    if (outcome.error_without + bit_price * empty_bits <= outcome.cost(bit_price)) {
        outcome.drop(), outcome.bits = empty_bits;
    }
}

INLINE Coefficients dequantise(const Draft& draft, u32 present, const Quantiser& quantiser) {
    Coefficients values;
    UNROLL for (int i = 0; i < 16; i++) {
        values.at[zigzag(i)] = present ? draft.levels[i] * quantiser.steps[Quantiser::kind(zigzag(i))] : 0;
    }
    return values;
}

// Decoders do this in 16 bits. Only harsh noise at the highest QPs comes near their limit.
INLINE Block rebuild(const Block& prediction, Coefficients values, bool& overflows) {
    constexpr int LIMIT = 416;
    values.at[0] += 32 + 64 * LIMIT;
    butterflies<1>(values);
    u32 largest = 0;
    UNROLL for (int i = 0; i < 16; i++) largest = max(largest, u32(values.at[i]));
    overflows |= largest > 2 * 64 * LIMIT;
    return block_of(
        [&](int x, int y) { return clip(byte_of(prediction.rows[y], x) + (values.at[4 * y + x] >> 6) - LIMIT); });
}
