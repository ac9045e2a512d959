// Small helpers, and the way a kernel learns the job that it was loaded for.
#pragma once

#include <device.cuh>

#define UNROLL _Pragma("unroll")
// Keeps the PTX small. The loader can take the pragma out, so that the driver unrolls once it knows the count.
#define NO_UNROLL _Pragma("unroll 1")

INLINE int clamp(int value, int low, int high) { return max(min(value, high), low); }

// The index that stands in for one beyond the ends. It keeps the parity, and so the Bayer colour or the field.
INLINE int reflect(int index, int length) { return min(abs(length - 1 - abs(length - 1 - abs(index))), length - 1); }

INLINE int thread_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int thread_y() { return blockIdx.y * blockDim.y + threadIdx.y; }

template <int Begin, int End> INLINE void read_shape_words(int* words) {
    if constexpr (End - Begin == 1) {
        words[Begin] = shape_word<Begin>();
    } else {
        read_shape_words<Begin, (Begin + End) / 2>(words);
        read_shape_words<(Begin + End) / 2, End>(words);
    }
}

// Every field of the result is a constant by the time the kernel becomes machine code, so
// branching on it is free, and what it rules out costs nothing.
template <class Shape> INLINE Shape loaded_shape() {
    int words[sizeof(Shape) / 4];
    read_shape_words<0, sizeof(Shape) / 4>(words);
    Shape shape;
    memcpy(&shape, words, sizeof shape);
    return shape;
}
