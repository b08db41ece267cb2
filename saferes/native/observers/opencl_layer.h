/* A layer for OpenCL loaders, which find it through OPENCL_LAYERS.
 *
 * It needs no OpenCL header: the dispatch table has a fixed order, and every argument is an integer
 * or a pointer, so on 64-bit Linux one function type can forward them all.
 */
#pragma once
#include "references.h"

enum { SLOTS = 150, MOST_LOADERS = 3, GET_MEM_OBJECT_INFO = 20, ENQUEUE_MARKER = 62 };
enum { ASK_FOR_SIZE = -2, CL_MEM_SIZE = 0x1102 };
enum { CL_INVALID_VALUE = -30, CL_LAYER_API_VERSION = 0x4240 };

typedef uintptr_t word;
#define WORDS word a0, word a1, word a2, word a3, word a4, word a5, word a6, word a7, word a8, \
              word a9, word a10, word a11, word a12, word a13
typedef word (*Function)(WORDS);

static Call opencl_calls[SLOTS];
/* pyopencl brings a loader of its own, and a C library links the system's. */
static const Function *layers_below[MOST_LOADERS];
static int loader_count;

static uint64_t size_of(const Call *call, word object, const word *a, const Function *below) {
    size_t size = call->size >= 0 ? a[call->size] : 0;
    if (call->size == ASK_FOR_SIZE && object)
        below[GET_MEM_OBJECT_INFO](object, CL_MEM_SIZE, sizeof size, (word)&size, 0, 0, 0, 0, 0, 0,
                                   0, 0, 0, 0);
    return size;
}

static word forward(int loader, int slot, word *a, void *return_address) {
    const Function *below = layers_below[loader];
    const Call *call = &opencl_calls[slot];
    int action = logging ? call->action : UNWATCHED;
    word object = call->object < 0 ? 0 : a[call->object];
    if ((action == ENQUEUES || action == MAPS) && !object) action = UNWATCHED; /* No event. */
    Library *library = action ? calling_library(return_address) : NULL;
    uint32_t kernels = 0;

    /* Before the call, after which another thread may be given the handle. */
    if (action == RELEASES) drop_reference(call, object, library);
    for (uint32_t i = 0; action == RELEASES_LIST && a[2] && !a[3] && i < (uint32_t)a[1]; i++)
        drop_reference(call, ((word *)a[2])[i], library);
    if (action == CREATES_KERNELS && !a[3]) a[3] = (word)&kernels;

    word result = below[slot](a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                              a[11], a[12], a[13]);
    if (action == CREATES || action == MAPS ? !result : (int32_t)result != 0) return result;
    if (action == CREATES)
        add_reference(call, result, size_of(call, result, a, below), library, NULL);
    if (action == RETAINS) add_reference(call, object, 0, library, NULL);
    if (action == ENQUEUES || action == MAPS) add_reference(call, *(word *)object, 0, library, NULL);
    if (action == RELEASES_LIST && object)
        add_reference(&opencl_calls[ENQUEUE_MARKER], *(word *)object, 0, library, NULL);
    for (uint32_t i = 0; action == CREATES_KERNELS && a[2] && i < *(uint32_t *)a[3]; i++)
        add_reference(call, ((word *)a[2])[i], 0, library, NULL);
    return result;
}

#define TEN(X, l, t) X(l, t##0) X(l, t##1) X(l, t##2) X(l, t##3) X(l, t##4) \
                     X(l, t##5) X(l, t##6) X(l, t##7) X(l, t##8) X(l, t##9)
#define EACH_SLOT(X, l) TEN(X, l, ) TEN(X, l, 1) TEN(X, l, 2) TEN(X, l, 3) TEN(X, l, 4) \
    TEN(X, l, 5) TEN(X, l, 6) TEN(X, l, 7) TEN(X, l, 8) TEN(X, l, 9) TEN(X, l, 10) \
    TEN(X, l, 11) TEN(X, l, 12) TEN(X, l, 13) TEN(X, l, 14)
#define DEFINE_HOOK(l, slot) \
    static word hook_##l##_##slot(WORDS) { \
        word a[] = {a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13}; \
        return forward(l, slot, a, __builtin_return_address(0)); \
    }
#define NAME_HOOK(l, slot) hook_##l##_##slot,
EACH_SLOT(DEFINE_HOOK, 0) EACH_SLOT(DEFINE_HOOK, 1) EACH_SLOT(DEFINE_HOOK, 2)
static const Function hooks[MOST_LOADERS][SLOTS] = {
    {EACH_SLOT(NAME_HOOK, 0)}, {EACH_SLOT(NAME_HOOK, 1)}, {EACH_SLOT(NAME_HOOK, 2)}};

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int clGetLayerInfo(uint32_t name, size_t size, void *value, size_t *size_out) {
    uint32_t version = 100;
    if (name != CL_LAYER_API_VERSION || (value && size < sizeof version)) return CL_INVALID_VALUE;
    if (value) memcpy(value, &version, sizeof version);
    if (size_out) *size_out = sizeof version;
    return 0;
}

EXPORTED int clInitLayer(uint32_t count, const Function *target, uint32_t *count_out,
                         const Function **table_out) {
    if (!own_folder || loader_count == MOST_LOADERS) return CL_INVALID_VALUE;
    Function *below = malloc(2 * count * sizeof *below), *table = below + count;
    if (!below) return CL_INVALID_VALUE;
    int loader = loader_count++;
    for (uint32_t slot = 0; slot < count; slot++) {
        below[slot] = table[slot] = target[slot];
        if (slot < SLOTS && opencl_calls[slot].action) table[slot] = hooks[loader][slot];
    }
    layers_below[loader] = below;
    *count_out = count;
    *table_out = table;
    return 0;
}

EXPORTED int clInitLayerWithProperties(uint32_t count, const Function *target, uint32_t *count_out,
                                       const Function **table_out, const void *properties) {
    (void)properties;
    return clInitLayer(count, target, count_out, table_out);
}

EXPORTED int clDeinitLayer(void) { return 0; }
