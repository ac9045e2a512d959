// Stands in for ../warp.cuh, which explains each item, so that the encoder's own source runs on a CPU.
//
// Warps run one after another, and so do the lanes within a step. It is stricter than a GPU: an index outside its
// buffer, or a wait that would never end, stops the kernel. Shared memory starts as rubbish.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "../../types.cuh"

#define __device__
#define INLINE inline __attribute__((always_inline))
#define TABLE static const
#define UNROLL _Pragma("GCC unroll 32")
#define NO_UNROLL

using std::abs;
using std::max;
using std::min;

struct Fault {
    const char* what;
};

[[noreturn]] __attribute__((noinline, cold)) inline void fault(const char* what) { throw Fault{what}; }

// Returns null, or says what went wrong.
#define WARP_KERNEL(name, Job, Memory, blocks)                                         \
    extern "C" const char* vidlane_h264_##name(const Job* job, size_t job_bytes) try { \
        if (job_bytes != sizeof(Job)) fault("a job of the wrong size");                \
        for (int warp = 0; warp < job->warps; warp++) {                                \
            Memory memory;                                                             \
            memset(static_cast<void*>(&memory), 0x5A + warp, sizeof memory);           \
            name(*job, warp, memory);                                                  \
        }                                                                              \
        return nullptr;                                                                \
    } catch (Fault fault) {                                                            \
        return fault.what;                                                             \
    }

template <class T> struct Buffer {
    T* items;
    Address bytes;

    INLINE T& operator[](int index) const {
        if ((u32(index) + Address(1)) * sizeof(T) > bytes) fault("an index outside its buffer");
        return items[index];
    }

    INLINE T* range(int first, int count) const {
        if (first < 0) fault("an index outside its buffer");
        return &(*this)[first + count - 1] - (count - 1);
    }
};

template <class T> struct PerLane {
    T values[32];

    INLINE T& operator[](int lane) { return values[lane]; }
    INLINE const T& operator[](int lane) const { return values[lane]; }
};

INLINE void require(bool condition, const char* otherwise) {
    if (!condition) fault(otherwise);
}

template <class Work> INLINE void each_lane(Work work) {
    for (int lane = 0; lane < 32; lane++) work(lane);
}

template <class Work> INLINE auto per_lane(Work work) {
    PerLane<decltype(work(0))> results;
    for (int lane = 0; lane < 32; lane++) results[lane] = work(lane);
    return results;
}

template <class Work> INLINE void update_lanes(Work work) { each_lane(work); }

template <class Test> INLINE u32 lanes_where(Test test) {
    u32 lanes = 0;
    for (int lane = 0; lane < 32; lane++) lanes |= u32(bool(test(lane))) << lane;
    return lanes;
}

INLINE int from_lane(const PerLane<int>& values, int lane) { return values[lane]; }

INLINE PerLane<int> from_lanes(const PerLane<int>& values, const PerLane<int>& lanes) {
    return per_lane([&](int lane) { return values[lanes[lane]]; });
}

INLINE PerLane<int> across(const PerLane<int>& values, int bits) {
    return per_lane([&](int lane) { return values[lane ^ bits]; });
}

INLINE PerLane<int> running_sum(PerLane<int> values, int group = 32) {
    for (int lane = 1; lane < 32; lane++) values[lane] += lane % group ? values[lane - 1] : 0;
    return values;
}

INLINE PerLane<u32> lanes_alike(const PerLane<int>& values) {
    u32 lanes[512];
    for (int lane = 0; lane < 32; lane++) lanes[values[lane]] = 0;
    for (int lane = 0; lane < 32; lane++) lanes[values[lane]] |= 1u << lane;
    return per_lane([&](int lane) { return lanes[values[lane]]; });
}

INLINE int draw_ticket(int& counter) { return counter++; }

template <class T> INLINE void post(T& word, T value) { word = value; }
template <class T> INLINE T peek(const T& word) { return word; }
template <class T> INLINE T await(const T& word) {
    if (!word) fault("a wait for a later warp");
    return word;
}

INLINE void fence() {}

INLINE void set_bits(u32& word, u32 bits) { word |= bits; }

template <class T> INLINE T add_to(T& word, T value) { return (word += value) - value; }
INLINE void raise_to(int& word, int value) { word = max(word, value); }

INLINE int count_ones(u32 bits) { return __builtin_popcount(bits); }

INLINE int top_bit(u32 bits) { return bits ? 31 - __builtin_clz(bits) : -1; }

INLINE u32 bytes_from(u32 low, u32 high, int offset) { return (Address(high) << 32 | low) >> (offset & 3) * 8; }

INLINE u32 pick_bytes(u32 low, u32 high, u32 picks) {
    u32 word = 0;
    UNROLL for (int i = 0; i < 4; i++) word |= u32((Address(high) << 32 | low) >> 8 * (picks >> 4 * i & 7) & 255)
                                               << 8 * i;
    return word;
}

INLINE int dot_unsigned(u32 a, u32 b, int sum) {
    UNROLL for (int i = 0; i < 32; i += 8) sum += (a >> i & 255) * (b >> i & 255);
    return sum;
}

INLINE int dot(u32 bytes, u32 weights, int sum) {
    UNROLL for (int i = 0; i < 32; i += 8) sum += int(bytes >> i & 255) * static_cast<signed char>(weights >> i);
    return sum;
}

INLINE int sad(u32 a, u32 b, int sum) {
#ifdef __SSE2__
    return sum + _mm_cvtsi128_si32(_mm_sad_epu8(_mm_cvtsi32_si128(a), _mm_cvtsi32_si128(b)));
#else
    UNROLL for (int i = 0; i < 32; i += 8) sum += abs(int(a >> i & 255) - int(b >> i & 255));
    return sum;
#endif
}
