// Crops, turns, flips and scales any format in one pass, by the tables of src/plan/picture/resample.rs.
//
// A block makes a tile of one component. Each warp first filters down the source's columns for one of the
// tile's rows, which reads memory in order, and leaves the sums in shared memory. Then the block filters across.
#include "samples.cuh"

// src/cuda/convert/resample.rs launches blocks of WARP by TILE_ROWS threads.
constexpr int WARP = 32, TILE_ROWS = 8, MAX_TILE_WIDTH = 128;
// How many sums a thread keeps going at once, which hides latency and shares each weight.
constexpr int LANES = 4;

struct Shape {
    Pass pass;
    int transpose, shifts[3], black[3];
};

// The weights lie tap by tap, so that neighbouring threads read neighbouring weights.
struct Axis {
    Address starts, weights;
    int taps, outputs, shown_begin, shown_end;

    INLINE int start(int output) const { return load<int>(starts + u32(4 * output)); }
    INLINE int weight(int output, int tap) const { return load<short>(weights + u32(2 * (tap * outputs + output))); }
    INLINE bool shows(int output) const { return output >= shown_begin && output < shown_end; }
};

struct Tiling {
    Axis across, down;
    // In outputs, and the most source columns that so many outputs read.
    int tile_width, pitch;
};

struct Arguments {
    Picture source, target;
    Tiling luma, chroma;
};

// Filters `count` columns from `first` down to output row `y`.
INLINE void filter_down(int* sums, const Plane& plane, const Component& component, const Axis& down, int shift, int first,
                        int count, int y) {
    const Address top = row_of(plane, down.start(y));
    NO_UNROLL for (int column = threadIdx.x; column < count; column += LANES * WARP) {
        int lanes[LANES] = {};
        Address row = top;
        _Pragma("unroll 3") for (int tap = 0; tap < down.taps; tap++, row += plane.stride) {
            const int weight = down.weight(y, tap);
            UNROLL for (int k = 0; k < LANES; k++) {
                lanes[k] += weight * read_sample(row, component, first + min(column + k * WARP, count - 1));
            }
        }
        UNROLL for (int k = 0; k < LANES; k++) {
            if (column + k * WARP < count) sums[column + k * WARP] = (lanes[k] + (1 << (shift - 1))) >> shift;
        }
    }
}

INLINE void resample_tile(const Shape& shape, const Arguments& args, int c, const Tiling& tiling) {
    const Axis &across = tiling.across, &down = tiling.down;
    const int left = blockIdx.x * tiling.tile_width, top = blockIdx.y * TILE_ROWS;
    if (left >= across.outputs || top >= down.outputs) return;
    const int right = min(left + tiling.tile_width, across.outputs);
    const int one_end = across.start(left), other_end = across.start(right - 1), first = min(one_end, other_end);

    int* const tile = shared_memory<int>();
    const bool in_source = c < shape.pass.source.count;
    if (in_source) {
        filter_down(tile + threadIdx.y * tiling.pitch, args.source.planes[c], shape.pass.source.components[c], down,
                    shape.shifts[c], first, abs(one_end - other_end) + across.taps, min(top + int(threadIdx.y), down.outputs - 1));
    }
    __syncthreads();

    const int thread = threadIdx.y * WARP + threadIdx.x;
    const int x = left + thread % MAX_TILE_WIDTH, row = thread / MAX_TILE_WIDTH * LANES;
    if (x >= right) return;
    const int* const sums = tile + row * tiling.pitch + across.start(x) - first;
    int lanes[LANES] = {};
    _Pragma("unroll 3") for (int tap = 0; in_source && tap < across.taps; tap++) {
        const int weight = across.weight(x, tap);
        UNROLL for (int k = 0; k < LANES; k++) lanes[k] += weight * sums[k * tiling.pitch + tap];
    }
    UNROLL for (int k = 0; k < LANES; k++) {
        const int y = top + row + k;
        if (y >= down.outputs) break;
        const int sum = across.shows(x) && down.shows(y) ? lanes[k] : shape.black[c];
        write_sample(shape.pass, args.target, c, shape.transpose ? y : x, shape.transpose ? x : y, {sum, sum, sum});
    }
}

KERNEL(256) void resample(const Arguments args) {
    const Shape shape = loaded_shape<Shape>();
    if (blockIdx.z == 0) resample_tile(shape, args, 0, args.luma);
    if (blockIdx.z == 1) resample_tile(shape, args, 1, args.chroma);
    if (blockIdx.z == 2) resample_tile(shape, args, 2, args.chroma);
}
