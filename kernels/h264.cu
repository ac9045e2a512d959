// The H.264 encoder's kernels, in the order in which a picture meets them. docs/encoder.md explains the design.
//
// Section and table numbers in these files are those of ITU-T H.264.
#include "h264/begin.cuh"
#include "h264/cabac/arithmetic.cuh"
#include "h264/cabac/binarise.cuh"
#include "h264/cabac/states.cuh"
#include "h264/cavlc/pack.cuh"
#include "h264/deblock.cuh"
#include "h264/decide.cuh"
#include "h264/inter.cuh"
#include "h264/intra.cuh"
#include "h264/lookahead/estimate.cuh"
#include "h264/lookahead/prepare.cuh"
#include "h264/lookahead/propagate.cuh"
#include "h264/search.cuh"
#include "h264/syntax.cuh"

// Each with its job, its shared memory, and the blocks that a multiprocessor should fit, which limits its registers.
WARP_KERNEL(prepare, SourceJob, Nothing, 8)
WARP_KERNEL(coarse, SourceJob, CoarseMemory, 6)
WARP_KERNEL(estimate, EstimateJob, Nothing, 4)
WARP_KERNEL(propagate, PropagateJob, Nothing, 8)
WARP_KERNEL(settle_offsets, PropagateJob, Nothing, 8)

WARP_KERNEL(begin, PictureJob, Nothing, 8)
WARP_KERNEL(search, PictureJob, SearchMemory, 5)
WARP_KERNEL(decide, PictureJob, Nothing, 5)
WARP_KERNEL(inter, PictureJob, ResidualMemory, 6)
WARP_KERNEL(intra, PictureJob, IntraMemory, 5)
WARP_KERNEL(syntax, PictureJob, Nothing, 8)
WARP_KERNEL(deblock, PictureJob, DeblockMemory, 8)
WARP_KERNEL(interpolate, PictureJob, Nothing, 5)

WARP_KERNEL(count_bins, CabacJob, LoadedLevels, 8)
WARP_KERNEL(write_bins, CabacJob, LoadedLevels, 8)
WARP_KERNEL(tally, CabacJob, TileMemory, 8)
WARP_KERNEL(allot, CabacJob, Nothing, 8)
WARP_KERNEL(sort, CabacJob, TileMemory, 8)
WARP_KERNEL(adapt, CabacJob, AdaptMemory, 8)
WARP_KERNEL(resolve, CabacJob, TileMemory, 8)
WARP_KERNEL(measure, CabacJob, AdvanceMemory, 8)
WARP_KERNEL(chain, CabacJob, AdvanceMemory, 4)
WARP_KERNEL(encode, CabacJob, Nothing, 8)
WARP_KERNEL(deliver, CabacJob, Nothing, 8)

WARP_KERNEL(write_slots, CavlcJob, CavlcMemory, 8)
WARP_KERNEL(place, CavlcJob, Nothing, 4)
WARP_KERNEL(pack, CavlcJob, Nothing, 8)
