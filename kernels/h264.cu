// The H.264 encoder's kernels, in the order in which a picture meets them. docs/encoder.md explains the design.
//
// Section and table numbers in these files are those of ITU-T H.264.
#include "h264/coarse.cuh"
#include "h264/deblock.cuh"
#include "h264/decide.cuh"
#include "h264/entropy.cuh"
#include "h264/inter.cuh"
#include "h264/intra.cuh"
#include "h264/pack.cuh"
#include "h264/prepare.cuh"
#include "h264/search.cuh"

// Each with its shared memory, and the blocks that a multiprocessor should fit, which limits its registers.
WARP_KERNEL(prepare, Nothing, 8)
WARP_KERNEL(coarse, CoarseMemory, 6)
WARP_KERNEL(search, SearchMemory, 6)
WARP_KERNEL(decide, Nothing, 4)
WARP_KERNEL(inter, Residual, 6)
WARP_KERNEL(intra, IntraMemory, 3)
WARP_KERNEL(entropy, EntropyMemory, 8)
WARP_KERNEL(place, Nothing, 4)
WARP_KERNEL(pack, Nothing, 8)
WARP_KERNEL(deblock, DeblockMemory, 8)
WARP_KERNEL(interpolate, Nothing, 5)
