// The arithmetic coder (9.3.4), for a whole slice in parallel, to exactly the standard's bytes.
//
// After a less probable symbol the range is one of only four values, and after a flush it starts afresh. The bins are
// cut into runs at such places, and each run is measured from all four. Chaining the measures gives every run's range
// and bit position. Each run then adds its share of `codILow` into one long number, whose carries are resolved last.
#pragma once

#include "job.cuh"

// Table 9-44. State 63 is that of `end_of_slice_flag`.
alignas(4) TABLE u8 LPS_RANGES[64][4] = {
    {128, 176, 208, 240}, {128, 167, 197, 227}, {128, 158, 187, 216}, {123, 150, 178, 205}, {116, 142, 169, 195},
    {111, 135, 160, 185}, {105, 128, 152, 175}, {100, 122, 144, 166}, {95, 116, 137, 158},  {90, 110, 130, 150},
    {85, 104, 123, 142},  {81, 99, 117, 135},   {77, 94, 111, 128},   {73, 89, 105, 122},   {69, 85, 100, 116},
    {66, 80, 95, 110},    {62, 76, 90, 104},    {59, 72, 86, 99},     {56, 69, 81, 94},     {53, 65, 77, 89},
    {51, 62, 73, 85},     {48, 59, 69, 80},     {46, 56, 66, 76},     {43, 53, 63, 72},     {41, 50, 59, 69},
    {39, 48, 56, 65},     {37, 45, 54, 62},     {35, 43, 51, 59},     {33, 41, 48, 56},     {32, 39, 46, 53},
    {30, 37, 43, 50},     {29, 35, 41, 48},     {27, 33, 39, 45},     {26, 31, 37, 43},     {24, 30, 35, 41},
    {23, 28, 33, 39},     {22, 27, 32, 37},     {21, 26, 30, 35},     {20, 24, 29, 33},     {19, 23, 27, 31},
    {18, 22, 26, 30},     {17, 21, 25, 28},     {16, 20, 23, 27},     {15, 19, 22, 25},     {14, 18, 21, 24},
    {14, 17, 20, 23},     {13, 16, 19, 22},     {12, 15, 18, 21},     {12, 14, 17, 20},     {11, 14, 16, 19},
    {11, 13, 15, 18},     {10, 12, 15, 17},     {10, 12, 14, 16},     {9, 11, 13, 15},      {9, 11, 12, 14},
    {8, 10, 12, 14},      {8, 9, 11, 13},       {7, 9, 11, 12},       {7, 9, 10, 12},       {7, 8, 10, 11},
    {6, 8, 9, 11},        {6, 7, 9, 10},        {6, 7, 8, 9},         {2, 2, 2, 2}};

constexpr int FLUSH = 2 * TERMINATE + 1;
constexpr int FIRST_RANGE = 510;

INLINE bool is_lps(int bin) { return (bin & ~126) == 1; }
INLINE bool can_cut_after(int bin) { return is_lps(bin) || bin == FLUSH; }
INLINE int whole_bytes(int bits) { return (bits + 7) & ~7; }

// The four values of `rangeTabLPS` for a resolved bin, a byte each.
INLINE u32 lps_ranges(int bin) { return *reinterpret_cast<const u32*>(LPS_RANGES[min(bin / 2, 63)]); }

// Follows how far a run moves the code on, and no more.
struct Measurer {
    int bits;
    // The bits up to the first padding, or -1.
    int head;

    INLINE void add(int) {}
    INLINE void shift(int count) { bits += count; }

    INLINE void flush() {
        if (head < 0) {
            head = bits + 9;
            bits = 0;
        } else {
            bits = whole_bytes(bits + 9);
        }
    }
};

// Adds a run's share to the limbs.
struct LimbWriter {
    const CabacJob& job;
    int bits;
    // What is still to be added. Its lowest bit is bit `bits + 8` of the code.
    u32 low;

    INLINE void add(int value) { low += value; }

    INLINE void shift(int count) {
        if (count && low >> 22) spill();
        low <<= count;
        bits += count;
    }

    // 9.3.4.5. The code's last bit is set. Nothing but `low` has been added there, as a spill comes before a shift.
    INLINE void flush() {
        low |= 1;
        spill();
        bits = whole_bytes(bits + 9);
    }

    INLINE void spill() {
        const int last = bits + 8;
        const u64 placed = u64(low) << (31 - last % 32);
        if (u32(placed)) add_to(job.limbs[last / 32], u64(u32(placed)));
        if (placed >> 32) add_to(job.limbs[last / 32 - 1], placed >> 32);
        low = 0;
    }
};

template <class Code> INLINE void renormalise(int& range, Code& code) {
    const int shift = 8 - top_bit(range);
    range <<= shift;
    code.shift(shift);
}

template <class Code> INLINE void encode_bin(int bin, int& range, Code& code) {
    if (bin >= PCM_BYTE) {
        code.add(2 * (bin - PCM_BYTE));
        code.shift(8);
    } else if (bin / 2 == BYPASS) {
        code.shift(1);
        code.add(bin % 2 * range);
    } else {
        const int lps = byte_of(lps_ranges(bin), range >> 6 & 3);
        range -= lps;
        if (bin % 2) {
            code.add(range);
            range = lps;
        }
        if (bin == FLUSH) {
            code.flush();
            range = FIRST_RANGE;
        }
        renormalise(range, code);
    }
}

// Codes eight bins at once if all are the more probable symbol, as in a long stretch of skipped macroblocks.
template <class Code> INLINE bool encode_eight_mps(const CabacJob& job, int first, int& range, Code& code) {
    struct alignas(16) Eight {
        u32 pairs[4];
    };
    const Eight eight = *reinterpret_cast<const Eight*>(job.bins.range(first, 8));
    u32 ranges[8];
    bool all_mps = true;
    UNROLL for (int i = 0; i < 8; i++) {
        const int bin = eight.pairs[i / 2] >> i % 2 * 16 & 0xFFFF;
        all_mps &= (bin & ~126) == 0 || bin == 2 * TERMINATE;
        ranges[i] = lps_ranges(bin);
    }
    if (!all_mps) return false;
    int shifts = 0;
    UNROLL for (int i = 0; i < 8; i++) {
        range -= byte_of(ranges[i], range >> 6 & 3);
        shifts += range < 256;
        range <<= range < 256;
    }
    code.shift(shifts);
    return true;
}

// A run starts after the first cut among its own bins, where `qCodIRangeIdx` was `quarter`, and ends with the first cut
// past them. One with no cut of its own is empty. Returns `qCodIRangeIdx` at its last bin.
template <class Code> INLINE int encode_run(const CabacJob& job, int run, int quarter, Code& code) {
    const int count = job.bin_count();
    const int next_run = min((run + 1) * RUN_BINS, count);
    int i = run * RUN_BINS;
    int range = FIRST_RANGE;
    if (run > 0) {
        while (i < next_run && !can_cut_after(job.bins[i])) i++;
        if (i >= next_run) return quarter;
        const int cut = job.bins[i++];
        if (cut != FLUSH) range = byte_of(lps_ranges(cut), quarter);
        range <<= 8 - top_bit(range);
    }
    NO_UNROLL while (i < count) {
        if (i >= next_run && i % 8 == 0 && i + 8 <= count && encode_eight_mps(job, i, range, code)) {
            i += 8;
            continue;
        }
        const int bin = job.bins[i++];
        quarter = range >> 6 & 3;
        encode_bin(bin, range, code);
        if (i > next_run && can_cut_after(bin)) break;
    }
    return quarter;
}

INLINE int run_count(const CabacJob& job) { return (job.bin_count() + RUN_BINS - 1) / RUN_BINS; }

// The advance of some bins, and then of more.
INLINE Advance followed_by(Advance first, Advance second) {
    if (first.tail < 0) return {(first.head & ~3) + second.head, second.tail};
    const int tail = first.tail + second.head / 4;
    return {(first.head & ~3) + second.head % 4, second.tail < 0 ? tail : whole_bytes(tail) + second.tail};
}

// The bit that an advance from the slice's start comes to, times 4, plus `qCodIRangeIdx` there.
INLINE int end_of(Advance advance) {
    return advance.tail < 0 ? advance.head : 4 * (whole_bytes(advance.head / 4) + advance.tail) + advance.head % 4;
}

// The advance of some bins, and then of more that are given for each range.
INLINE Advance followed_by(Advance first, const Advance* from_each) {
    return followed_by(first, from_each[first.head % 4]);
}

struct AdvanceMemory {
    Advance from_each[32][4];
};

// A warp takes a group, and four lanes take a run. They also clear the limbs: no bin makes more than a byte.
INLINE void measure(const CabacJob& job, int group, AdvanceMemory& memory) {
    const int runs = run_count(job);
    // If the bins did not fit, the limbs still hold the levels.
    if (runs == 0 || group * GROUP_RUNS > runs) return;
    each_lane([&](int lane) {
        const int index = 32 * group + lane;
        if (index / 4 <= runs) {
            UNROLL for (int i = 0; i < RUN_BINS / 16; i++) job.limbs[index * RUN_BINS / 16 + i] = 0;
        }
        Measurer code = {0, -1};
        const int quarter = index / 4 < runs ? encode_run(job, index / 4, lane % 4, code) : lane % 4;
        const Advance advance =
            code.head < 0 ? Advance{4 * code.bits + quarter, -1} : Advance{4 * code.head + quarter, code.bits};
        memory.from_each[lane / 4][lane % 4] = advance;
        if (index / 4 < runs) job.advances[index] = advance;
    });
    each_lane([&](int lane) {
        if (lane >= 4 || group * GROUP_RUNS == runs) return;
        Advance so_far = {lane, -1};
        UNROLL for (int run = 0; run < GROUP_RUNS; run++) so_far = followed_by(so_far, memory.from_each[run]);
        job.group_advances[4 * group + lane] = so_far;
    });
}

// One warp finds where every group starts. Each lane first chains its own share of them, from all four ranges.
INLINE void chain(const CabacJob& job, int, AdvanceMemory& memory) {
    const int groups = (run_count(job) + GROUP_RUNS - 1) / GROUP_RUNS;
    const int share = (groups + 31) / 32;
    const auto each_group = [&](int lane, auto work) {
        for (int group = lane * share; group < min((lane + 1) * share, groups); group++)
            work(group, job.group_advances.range(4 * group, 4));
    };
    each_lane([&](int lane) {
        Advance own[4] = {{0, -1}, {1, -1}, {2, -1}, {3, -1}};
        each_group(lane, [&](int, const Advance* from_each) {
            UNROLL for (int i = 0; i < 4; i++) own[i] = followed_by(own[i], from_each);
        });
        UNROLL for (int i = 0; i < 4; i++) memory.from_each[lane][i] = own[i];
    });
    each_lane([&](int lane) {
        Advance so_far = {0, -1};
        NO_UNROLL for (int i = 0; i < lane; i++) so_far = followed_by(so_far, memory.from_each[i]);
        each_group(lane, [&](int group, const Advance* from_each) {
            job.group_starts[group] = so_far;
            so_far = followed_by(so_far, from_each);
        });
        if (lane == 31) job.counters[0].slice_bytes = end_of(so_far) / 32;
    });
}

// A lane takes a run.
INLINE void encode(const CabacJob& job, int warp, Nothing&) {
    each_lane([&](int lane) {
        const int run = 32 * warp + lane;
        if (run >= run_count(job)) return;
        Advance before = job.group_starts[run / GROUP_RUNS];
        NO_UNROLL for (int i = run - run % GROUP_RUNS; i < run; i++) before =
            followed_by(before, job.advances.range(4 * i, 4));
        LimbWriter code = {job, end_of(before) / 4, 0};
        encode_run(job, run, end_of(before) % 4, code);
        code.spill();
    });
}

// Resolves the carries, and writes the bytes into the host's memory. A lane takes a word at a time.
INLINE void deliver(const CabacJob& job, int warp, Nothing&) {
    const Counters counters = job.counters[0];
    const int words = (counters.slice_bytes + 3) / 4;
    each_lane([&](int lane) {
        for (int word = 32 * warp + lane; word < words; word += 32 * job.warps) {
            // A carry is tiny, so a limb that is not nearly full hides all those after it.
            int last = min(word + 1, words - 1);
            while (last < words - 1 && u32(job.limbs[last]) >= 0xFFFF0000) last++;
            u64 sum = 0;
            for (int i = last; i >= word; i--) sum = job.limbs[i] + (sum >> 32);
            job.data[word] = byte_swapped(sum);
        }
        if (warp == 0 && lane == 0) job.status[0] = {counters.slice_bytes, counters.bins, {}};
    });
}
