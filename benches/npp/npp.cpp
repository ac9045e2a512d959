// Times NPP at 2160p on the jobs that `vidlane bench kernels` also has, in the same way: pictures of noise, taken
// in turn from 1 GiB so that no cache holds them, queued back to back on one stream; the median of five batches.
//
// It prints a line for each job: vidlane's name for it, a tab, and microseconds a picture.
#include <cuda_runtime.h>
#include <npp.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

// NPP's warnings are positive, and they too mean that it did not do quite what was asked.
#define CHECK(call)                                              \
    if (const int status = (call)) {                             \
        std::fprintf(stderr, "%s returned %d\n", #call, status); \
        std::exit(1);                                            \
    }

constexpr NppiSize FULL = {3840, 2160}, SHRUNK = {2560, 1440};
constexpr size_t POOL_BYTES = size_t{1} << 30;

NppStreamContext context;

// Hands out the next picture of a buffer, and starts again at its end.
class Pool {
    Npp8u* start;
    size_t used = 0;

   public:
    Pool() {
        std::vector<unsigned> noise(4 << 20);
        std::generate(noise.begin(), noise.end(), std::mt19937());
        const size_t bytes = noise.size() * sizeof noise[0];
        CHECK(cudaMalloc(&start, POOL_BYTES));
        for (size_t at = 0; at < POOL_BYTES; at += bytes)
            CHECK(cudaMemcpy(start + at, noise.data(), bytes, cudaMemcpyHostToDevice));
        CHECK(cudaDeviceSynchronize());
    }

    Npp8u* next(NppiSize size, int bits_per_pixel) {
        const size_t bytes = size_t(size.width) * size.height * bits_per_pixel / 8;
        if (used + bytes > POOL_BYTES) used = 0;
        used += bytes;
        return start + used - bytes;
    }
};

struct I420 {
    Npp8u* planes[3];
    int strides[3];
    NppiSize sizes[3];

    I420(Pool& pool, NppiSize size) {
        for (int i = 0; i < 3; i++) {
            sizes[i] = i ? NppiSize{size.width / 2, size.height / 2} : size;
            planes[i] = pool.next(sizes[i], 8), strides[i] = sizes[i].width;
        }
    }
};

NppiRect whole(NppiSize size) { return {0, 0, size.width, size.height}; }

void uyvy_to_nv12(const Npp8u* uyvy, Npp8u* nv12) {
    Npp8u* chroma = nv12 + FULL.width * FULL.height;
    CHECK(
        nppiCbYCr422ToYCbCr420_8u_C2P2R_Ctx(uyvy, 2 * FULL.width, nv12, FULL.width, chroma, FULL.width, FULL, context));
}

void uyvy_to_i420(const Npp8u* uyvy, I420 target) {
    CHECK(nppiCbYCr422ToYCbCr420_8u_C2P3R_Ctx(uyvy, 2 * FULL.width, target.planes, target.strides, FULL, context));
}

void rgb_to_i420(const Npp8u* rgb, I420 target) {
    CHECK(nppiRGBToYCbCr420_8u_C3P3R_Ctx(rgb, 3 * FULL.width, target.planes, target.strides, FULL, context));
}

void bayer_to_i420(const Npp8u* bayer, Npp8u* rgb, I420 target) {
    CHECK(nppiCFAToRGB_8u_C1C3R_Ctx(bayer, FULL.width, FULL, whole(FULL), rgb, 3 * FULL.width, NPPI_BAYER_RGGB,
                                    NPPI_INTER_UNDEFINED, context));
    rgb_to_i420(rgb, target);
}

void shrink(const I420& from, I420 to) {
    for (int i = 0; i < 3; i++) {
        CHECK(nppiResize_8u_C1R_Ctx(from.planes[i], from.strides[i], from.sizes[i], whole(from.sizes[i]), to.planes[i],
                                    to.strides[i], to.sizes[i], whole(to.sizes[i]), NPPI_INTER_LANCZOS, context));
    }
}

void report(const char* name, const std::function<void()>& job) {
    constexpr int RUNS = 256;
    std::vector<double> times;
    for (int batch = -1; batch < 5; batch++) {
        const auto start = std::chrono::steady_clock::now();
        for (int run = 0; run < RUNS; run++) job();
        CHECK(cudaStreamSynchronize(context.hStream));
        const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
        if (batch >= 0) times.push_back(time.count() / RUNS);
    }
    std::sort(times.begin(), times.end());
    std::printf("%s\t%.1f\n", name, times[2]);
}

void describe_device() {
    cudaDeviceProp device;
    CHECK(cudaGetDeviceProperties(&device, 0));
    CHECK(cudaStreamCreateWithFlags(&context.hStream, cudaStreamNonBlocking));
    context.nStreamFlags = cudaStreamNonBlocking;
    context.nMultiProcessorCount = device.multiProcessorCount;
    context.nMaxThreadsPerMultiProcessor = device.maxThreadsPerMultiProcessor;
    context.nMaxThreadsPerBlock = device.maxThreadsPerBlock;
    context.nSharedMemPerBlock = device.sharedMemPerBlock;
    context.nCudaDevAttrComputeCapabilityMajor = device.major;
    context.nCudaDevAttrComputeCapabilityMinor = device.minor;
}

int main() {
    describe_device();
    Pool in, out, scratch;
    // What lies between two steps is always in one place, where the cache can help NPP.
    Npp8u* rgb = scratch.next(FULL, 24);
    const I420 between(scratch, FULL);

    report("uyvy422 to nv12", [&] { uyvy_to_nv12(in.next(FULL, 16), out.next(FULL, 12)); });
    report("uyvy422 to yuv420p", [&] { uyvy_to_i420(in.next(FULL, 16), {out, FULL}); });
    report("rgb24 to yuv420p", [&] { rgb_to_i420(in.next(FULL, 24), {out, FULL}); });
    report("bayer_rggb8 to yuv420p", [&] { bayer_to_i420(in.next(FULL, 8), rgb, {out, FULL}); });
    report("uyvy422 to yuv420p shrink lanczos", [&] {
        uyvy_to_i420(in.next(FULL, 16), between);
        shrink(between, {out, SHRUNK});
    });
    report("rgb24 to yuv420p shrink lanczos", [&] {
        rgb_to_i420(in.next(FULL, 24), between);
        shrink(between, {out, SHRUNK});
    });
    report("bayer_rggb8 to yuv420p shrink lanczos", [&] {
        bayer_to_i420(in.next(FULL, 8), rgb, between);
        shrink(between, {out, SHRUNK});
    });
}
