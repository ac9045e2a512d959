/* Just enough of libcuda, on host memory, for FFmpeg to reach the NVENC double on a machine with no GPU.
 * It has one device, and runs no kernels. Every call returns a CUresult. */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_SUPPORTED = 801 };
enum { MEMORY_HOST = 1, TEXTURE_ALIGNMENT = 14, MAX_DEPTH = 16 };

/* The device. */

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int *version) { *version = 12010; return OK; }
int cuDeviceGetCount(int *count) { *count = 1; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = 0; return ordinal == 0 ? OK : INVALID_VALUE; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Host memory"); return OK; }
int cuDeviceComputeCapability(int *major, int *minor, int device) { *major = 8; *minor = 9; return OK; }
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR"; return OK; }
int cuGetErrorString(int error, const char **text) { *text = "refused by the stand-in for libcuda"; return OK; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == TEXTURE_ALIGNMENT ? 512 : 0;
    return OK;
}

/* Each thread has a real stack of contexts, as the double checks which one is current. */

static _Thread_local void *contexts[MAX_DEPTH];
static _Thread_local int depth;

int cuCtxGetCurrent(void **context) { *context = depth ? contexts[depth - 1] : NULL; return OK; }

int cuCtxPushCurrent_v2(void *context) {
    if (!context || depth == MAX_DEPTH) return INVALID_CONTEXT;
    contexts[depth++] = context;
    return OK;
}

int cuCtxPopCurrent_v2(void **context) {
    if (!depth) return INVALID_CONTEXT;
    *context = contexts[--depth];
    return OK;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) { return cuCtxPushCurrent_v2(*context = malloc(1)); }
int cuCtxDestroy_v2(void *context) { free(context); return OK; }

/* Allocations are listed, as the double checks that a surface lies in a live one. */

struct allocation { struct allocation *next; size_t size; char bytes[]; };
static struct allocation *allocations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The link to the allocation that holds an address, or the null link at the list's end. */
static struct allocation **find(const char *address) {
    struct allocation **link = &allocations;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->bytes >= (*link)->size) link = &(*link)->next;
    return link;
}

int cuMemAlloc_v2(char **address, size_t size) {
    struct allocation *allocation = malloc(sizeof *allocation + size);
    if (!allocation) return OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *allocation = (struct allocation){allocations, size};
    allocations = allocation;
    pthread_mutex_unlock(&lock);
    *address = allocation->bytes;
    return OK;
}

int cuMemFree_v2(char *address) {
    pthread_mutex_lock(&lock);
    struct allocation **link = find(address), *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&lock);
    int status = found ? OK : INVALID_VALUE;
    free(found);
    return status;
}

int cuMemGetAddressRange_v2(char **base, size_t *size, const char *address) {
    pthread_mutex_lock(&lock);
    struct allocation *found = *find(address);
    if (found) *base = found->bytes, *size = found->size;
    pthread_mutex_unlock(&lock);
    return found ? OK : NOT_FOUND;
}

/* Copies happen at once, so every stream is always idle. */

struct side { size_t x, y; int memory; char *host, *device; void *array; size_t pitch; };
struct copy { struct side from, to; size_t width, height; };

static char *row(const struct side *side, size_t y) {
    return (side->memory == MEMORY_HOST ? side->host : side->device) + (side->y + y) * side->pitch + side->x;
}

int cuMemcpy2DAsync_v2(const struct copy *copy, void *stream) {
    for (size_t y = 0; y < copy->height; y++) memcpy(row(&copy->to, y), row(&copy->from, y), copy->width);
    return OK;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) { memcpy(to, from, size); return OK; }
int cuStreamSynchronize(void *stream) { return OK; }

/* These only need to exist. */

#define ABSENT(name) int name(void) { return NOT_SUPPORTED; }
ABSENT(cuArray3DCreate_v2) ABSENT(cuArrayCreate_v2) ABSENT(cuArrayDestroy) ABSENT(cuCtxGetDevice) ABSENT(cuCtxSetLimit)
ABSENT(cuDevicePrimaryCtxGetState) ABSENT(cuDevicePrimaryCtxRelease) ABSENT(cuDevicePrimaryCtxReset)
ABSENT(cuDevicePrimaryCtxRetain) ABSENT(cuDevicePrimaryCtxSetFlags) ABSENT(cuEventCreate) ABSENT(cuEventDestroy_v2)
ABSENT(cuEventQuery) ABSENT(cuEventRecord) ABSENT(cuEventSynchronize) ABSENT(cuGLGetDevices_v2)
ABSENT(cuGraphicsGLRegisterImage) ABSENT(cuGraphicsMapResources) ABSENT(cuGraphicsResourceGetMappedPointer_v2)
ABSENT(cuGraphicsSubResourceGetMappedArray) ABSENT(cuGraphicsUnmapResources) ABSENT(cuGraphicsUnregisterResource)
ABSENT(cuLaunchKernel) ABSENT(cuLinkAddData) ABSENT(cuLinkComplete) ABSENT(cuLinkCreate) ABSENT(cuLinkDestroy)
ABSENT(cuMemAllocManaged) ABSENT(cuMemAllocPitch_v2) ABSENT(cuMemcpy) ABSENT(cuMemcpy2D_v2) ABSENT(cuMemcpyAsync)
ABSENT(cuMemcpyDtoDAsync_v2) ABSENT(cuMemcpyDtoD_v2) ABSENT(cuMemcpyDtoH_v2) ABSENT(cuMemcpyHtoDAsync_v2)
ABSENT(cuMemcpyHtoD_v2) ABSENT(cuMemsetD8Async) ABSENT(cuModuleGetFunction) ABSENT(cuModuleGetGlobal)
ABSENT(cuModuleLoadData) ABSENT(cuModuleUnload) ABSENT(cuPointerGetAttribute) ABSENT(cuStreamAddCallback)
ABSENT(cuStreamCreate) ABSENT(cuStreamDestroy_v2) ABSENT(cuStreamQuery) ABSENT(cuStreamWaitEvent)
ABSENT(cuTexObjectCreate) ABSENT(cuTexObjectDestroy)
