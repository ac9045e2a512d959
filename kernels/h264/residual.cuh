// Codes what a prediction leaves of a macroblock. Each of the first 27 lanes takes the block of its own number.
#pragma once

#include "transform.cuh"

struct Residual {
    Draft drafts[32];
    // The blocks' DC coefficients: on their way to the lanes that code them, and then on their way back.
    int dcs[BLOCKS];
    u8 counts[32];
};

// How levels are chosen.
struct Thrift {
    // What is added to a coefficient before it is rounded down, and the squared error that a bit is worth.
    int rounding, bit_price;
    bool thorough;

    INLINE static Thrift of(const Job& job, bool intra) {
        const bool thorough = job.preset == BEST;
        // Every later picture gains from a keyframe's quality, so its bits are cheaper.
        return {thorough ? 28 : intra ? 26 : 23, job.austerity * (job.keyframe ? 200 : 370), thorough};
    }
};

struct Coded {
    PerLane<Block> rebuilt;
    PerLane<Outcome> outcomes;
};

// Chroma's 2×2 transform (8.5.11.1), which is its own inverse.
INLINE void mix_four(int* values) {
    const int a = values[0] + values[1], b = values[0] - values[1];
    const int c = values[2] + values[3], d = values[2] - values[3];
    values[0] = a + c, values[1] = b + d, values[2] = a - c, values[3] = b - d;
}

// Whole groups of empty blocks cost nothing, so a group must earn what it costs to say that it is there.
INLINE void drop_poor_groups(PerLane<Outcome>& outcomes, int bit_price, bool intra, bool skippable) {
    // Bounded, so that their sums can't overflow.
    const auto gains = per_lane([&](int lane) {
        return lane < CODED_BLOCKS ? min(outcomes[lane].error_without - outcomes[lane].cost(bit_price), 1 << 24) : 0;
    });
    const auto by_four = sum_over(gains, 3), by_eight = sum_over(by_four, 4), by_sixteen = sum_over(by_eight, 8);
    const int chroma_ac = from_lane(by_eight, CHROMA) - 2 * bit_price;
    const int chroma =
        max(chroma_ac, 0) + from_lane(gains, CHROMA_DC) + from_lane(gains, CHROMA_DC + 1) - 3 * bit_price;
    const auto luma = per_lane([&](int lane) { return intra ? by_sixteen[lane] : by_four[lane]; });
    const auto kept = sums_of(12, [&](int lane) { return max(luma[lane], 0); });
    const bool nothing = !intra && from_lane(kept, 0) + max(chroma, 0) <= (skippable ? 8 * bit_price : 0);
    each_lane([&](int lane) {
        const int gain = lane < CHROMA ? luma[lane] : lane < BLOCKS ? min(chroma_ac, chroma) : chroma;
        if (nothing || (gain <= 0 && lane != LUMA_DC)) outcomes[lane].drop(), outcomes[lane].bits = 0;
    });
}

// If `intra`, it is coded as Intra_16x16.
INLINE Coded code_residual(const Job& job, Residual& memory, const Codes& codes, const PerLane<Block>& source,
                           const PerLane<Block>& prediction, bool intra, bool skippable) {
    const Thrift thrift = Thrift::of(job, intra);
    const auto quantisers = per_lane(
        [&](int lane) { return Quantiser::of(lane < CHROMA || lane == LUMA_DC ? job.qp : chroma_qp(job.qp)); });
    const auto dc_apart = [&](int lane) { return lane < BLOCKS && (intra || lane >= CHROMA); };

    PerLane<Coefficients> values;
    each_lane([&](int lane) {
        values[lane] = lane < BLOCKS ? transform(source[lane], prediction[lane]) : Coefficients{};
        if (dc_apart(lane)) memory.dcs[lane] = values[lane].at[0], values[lane].at[0] = 0;
    });

    Coded coded;
    each_lane([&](int lane) {
        Coefficients& own = values[lane];
        Quantiser quantiser = quantisers[lane];
        if (lane == LUMA_DC && intra) {
            UNROLL for (int i = 0; i < 16; i++) own.at[i] = memory.dcs[block_at(i % 4, i / 4)];
            butterflies<0>(own);
        } else if (lane == CHROMA_DC || lane == CHROMA_DC + 1) {
            int four[4];
            UNROLL for (int i = 0; i < 4; i++) four[i] = memory.dcs[CHROMA + 4 * (lane - CHROMA_DC) + i];
            mix_four(four);
            UNROLL for (int i = 0; i < 4; i++) own.at[zigzag(i)] = four[i];
        }
        if (lane >= BLOCKS) {
            quantiser.scales[1] = quantiser.scales[2] = quantiser.scales[0];
            quantiser.shift += lane == LUMA_DC ? 2 : 1;
        }
        coded.outcomes[lane] = quantise(memory.drafts[lane], thrift.rounding, [&](int i) {
            return own.at[zigzag(i)] * quantiser.scales[Quantiser::kind(zigzag(i))] >> quantiser.shift;
        });
        memory.counts[lane] = count_ones(coded.outcomes[lane].present);
    });

    coded.rebuilt = prediction;
    if (!intra && !lanes_where([&](int lane) { return coded.outcomes[lane].present; })) return coded;
    each_lane([&](int lane) {
        // The neighbours in other macroblocks are not coded yet, so those within this one speak for them.
        const int first = lane < CHROMA ? 0 : lane & ~3, x = block_x(lane - first), y = block_y(lane - first);
        const int left = memory.counts[lane < BLOCKS ? first + block_at(x ? x - 1 : 1, y) : 0];
        const int above = memory.counts[lane < BLOCKS ? first + block_at(x, y ? y - 1 : 1) : 0];
        const Context context =
            lane > LUMA_DC ? Context::of_chroma_dc() : Context::of(dc_apart(lane), left * 2 / 3, above * 2 / 3);
        economise(coded.outcomes[lane], memory.drafts[lane], codes, context, thrift.bit_price, thrift.thorough);
    });
    drop_poor_groups(coded.outcomes, thrift.bit_price, intra, skippable);
    if (!lanes_where([&](int lane) { return coded.outcomes[lane].present; })) return coded;

    each_lane([&](int lane) {
        const s16* levels = memory.drafts[lane].levels;
        const int step = coded.outcomes[lane].present ? quantisers[lane].steps[0] : 0;
        if (lane == LUMA_DC && intra) {
            Coefficients dcs;
            UNROLL for (int i = 0; i < 16; i++) dcs.at[zigzag(i)] = levels[i];
            butterflies<0>(dcs);
            UNROLL for (int i = 0; i < 16; i++) memory.dcs[block_at(i % 4, i / 4)] = (dcs.at[i] * step + 2) >> 2;
        } else if (lane == CHROMA_DC || lane == CHROMA_DC + 1) {
            int four[4] = {levels[0], levels[1], levels[2], levels[3]};
            mix_four(four);
            UNROLL for (int i = 0; i < 4; i++) memory.dcs[CHROMA + 4 * (lane - CHROMA_DC) + i] = four[i] * step >> 1;
        }
    });
    each_lane([&](int lane) {
        if (lane >= BLOCKS) return;
        Coefficients values = dequantise(memory.drafts[lane], coded.outcomes[lane].present, quantisers[lane]);
        if (dc_apart(lane)) values.at[0] = memory.dcs[lane];
        coded.rebuilt[lane] = rebuild(prediction[lane], values, coded.outcomes[lane].overflows);
    });
    return coded;
}

// Leaves the macroblock's samples, levels and counts for the kernels that follow. One that the stream can't carry
// becomes I_PCM: its samples as they are.
INLINE void store_residual(const Job& job, Spot spot, const Residual& memory, const PerLane<Block>& source,
                           const Coded& coded) {
    // Each block's count of bits may be 10 short, as its table was guessed, and a header takes up to 250.
    constexpr int MOST_BITS = 32 * SLOT_WORDS - 10 * CODED_BLOCKS - 250;
    const int bits = sum_of([&](int lane) { return lane < CODED_BLOCKS ? coded.outcomes[lane].bits : 0; });
    const bool raw = bits > MOST_BITS || lanes_where([&](int lane) { return coded.outcomes[lane].overflows; });
    each_lane([&](int lane) {
        if (lane >= CODED_BLOCKS) return;
        Macroblock& macroblock = job.macroblocks[spot.index];
        macroblock.counts[lane] = raw ? 16 : count_ones(coded.outcomes[lane].present);
        if (lane < BLOCKS) job.rebuilt[spot.index * BLOCKS + lane] = raw ? source[lane] : coded.rebuilt[lane];
        if (raw) {
            if (lane == 0) macroblock.kind = I_PCM;
            if (lane < 4) macroblock.vectors[lane] = INTRA;
        } else if (coded.outcomes[lane].present) {
            job.levels[spot.index * CODED_BLOCKS + lane] = memory.drafts[lane].packed();
        }
    });
}

INLINE PerLane<Block> load_source(const Job& job, Spot spot) {
    return per_lane([&](int lane) { return job.source[spot.index * BLOCKS + min(lane, BLOCKS - 1)]; });
}
