/* An OpenCL loader layer that counts objects and calls, and fails a chosen call.
 *
 * It needs no OpenCL header: the dispatch table has a fixed order, and every argument is an integer
 * or a pointer, so on 64-bit Linux one function type can forward them all. opencl.py reads it.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uintptr_t word;
#define PARAMETERS word a0, word a1, word a2, word a3, word a4, word a5, word a6, word a7, \
                   word a8, word a9, word a10, word a11, word a12, word a13
#define ARGUMENTS a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13
typedef word (*function)(PARAMETERS);

enum { SLOTS = 149, BUCKETS = 1 << 14, NONE = -1, INVALID_VALUE = -30 };
enum { SVM_FREE = 127 }; /* It has no status, so it cannot fail. */
enum kind { CONTEXT, QUEUE, MEM, SVM, PROGRAM, KERNEL, EVENT, SAMPLER, MAPPING, KINDS };
enum role { PLAIN, CREATE, RETAIN, RELEASE, CREATE_KERNELS, RELEASE_SVM_LIST };

/* Slot, name, role and kind, then which arguments are the object, the event, the status and the
 * size. A CREATE's object is its result. */
#define CALLS(X) \
    MAKES(X, 4, clCreateContext, CONTEXT, 5) MAKES(X, 5, clCreateContextFromType, CONTEXT, 4) \
    COUNTED(X, 6, Context, CONTEXT) \
    MAKES(X, 9, clCreateCommandQueue, QUEUE, 3) \
    MAKES(X, 123, clCreateCommandQueueWithProperties, QUEUE, 3) \
    COUNTED(X, 10, CommandQueue, QUEUE) \
    X(14, clCreateBuffer, CREATE, MEM, NONE, NONE, 4, 2) \
    X(146, clCreateBufferWithProperties, CREATE, MEM, NONE, NONE, 5, 3) \
    MAKES(X, 82, clCreateSubBuffer, MEM, 4) MAKES(X, 124, clCreatePipe, MEM, 5) \
    MAKES(X, 15, clCreateImage2D, MEM, 7) MAKES(X, 16, clCreateImage3D, MEM, 9) \
    MAKES(X, 96, clCreateImage, MEM, 5) MAKES(X, 147, clCreateImageWithProperties, MEM, 6) \
    COUNTED(X, 17, MemObject, MEM) \
    X(126, clSVMAlloc, CREATE, SVM, NONE, NONE, NONE, 2) \
    X(SVM_FREE, clSVMFree, RELEASE, SVM, 1, NONE, NONE, NONE) \
    X(128, clEnqueueSVMFree, RELEASE_SVM_LIST, SVM, NONE, 7, NONE, NONE) \
    MAKES(X, 22, clCreateSampler, SAMPLER, 4) \
    MAKES(X, 133, clCreateSamplerWithProperties, SAMPLER, 2) \
    COUNTED(X, 23, Sampler, SAMPLER) \
    MAKES(X, 26, clCreateProgramWithSource, PROGRAM, 4) \
    MAKES(X, 27, clCreateProgramWithBinary, PROGRAM, 6) \
    MAKES(X, 97, clCreateProgramWithBuiltInKernels, PROGRAM, 4) \
    MAKES(X, 99, clLinkProgram, PROGRAM, 8) MAKES(X, 138, clCreateProgramWithIL, PROGRAM, 3) \
    COUNTED(X, 28, Program, PROGRAM) \
    MAKES(X, 34, clCreateKernel, KERNEL, 2) MAKES(X, 137, clCloneKernel, KERNEL, 1) \
    X(35, clCreateKernelsInProgram, CREATE_KERNELS, KERNEL, NONE, NONE, NONE, NONE) \
    COUNTED(X, 36, Kernel, KERNEL) \
    MAKES(X, 84, clCreateUserEvent, EVENT, 1) COUNTED(X, 43, Event, EVENT) \
    X(56, clEnqueueMapBuffer, CREATE, MAPPING, NONE, 8, 9, NONE) \
    X(57, clEnqueueMapImage, CREATE, MAPPING, NONE, 10, 11, NONE) \
    X(58, clEnqueueUnmapMemObject, RELEASE, MAPPING, 2, 5, NONE, NONE) \
    QUEUES(X, 48, ReadBuffer, 8) QUEUES(X, 49, WriteBuffer, 8) QUEUES(X, 50, CopyBuffer, 8) \
    QUEUES(X, 51, ReadImage, 10) QUEUES(X, 52, WriteImage, 10) QUEUES(X, 53, CopyImage, 8) \
    QUEUES(X, 54, CopyImageToBuffer, 8) QUEUES(X, 55, CopyBufferToImage, 8) \
    QUEUES(X, 59, NDRangeKernel, 8) QUEUES(X, 60, Task, 4) QUEUES(X, 61, NativeKernel, 9) \
    QUEUES(X, 62, Marker, 1) QUEUES(X, 63, WaitForEvents, NONE) QUEUES(X, 64, Barrier, NONE) \
    QUEUES(X, 86, ReadBufferRect, 13) QUEUES(X, 87, WriteBufferRect, 13) \
    QUEUES(X, 88, CopyBufferRect, 12) QUEUES(X, 102, FillBuffer, 8) QUEUES(X, 103, FillImage, 7) \
    QUEUES(X, 104, MigrateMemObjects, 6) QUEUES(X, 105, MarkerWithWaitList, 3) \
    QUEUES(X, 106, BarrierWithWaitList, 3) QUEUES(X, 129, SVMMemcpy, 7) \
    QUEUES(X, 130, SVMMemFill, 7) QUEUES(X, 131, SVMMap, 7) QUEUES(X, 132, SVMUnmap, 4) \
    QUEUES(X, 139, SVMMigrateMem, 7) \
    OTHER(X, 1, clGetPlatformInfo) OTHER(X, 2, clGetDeviceIDs) OTHER(X, 3, clGetDeviceInfo) \
    OTHER(X, 8, clGetContextInfo) OTHER(X, 12, clGetCommandQueueInfo) \
    OTHER(X, 19, clGetSupportedImageFormats) \
    OTHER(X, 20, clGetMemObjectInfo) OTHER(X, 30, clBuildProgram) OTHER(X, 32, clGetProgramInfo) \
    OTHER(X, 33, clGetProgramBuildInfo) OTHER(X, 38, clSetKernelArg) OTHER(X, 39, clGetKernelInfo) \
    OTHER(X, 40, clGetKernelWorkGroupInfo) OTHER(X, 41, clWaitForEvents) \
    OTHER(X, 42, clGetEventInfo) OTHER(X, 45, clGetEventProfilingInfo) OTHER(X, 46, clFlush) \
    OTHER(X, 47, clFinish) OTHER(X, 81, clSetEventCallback) OTHER(X, 85, clSetUserEventStatus) \
    OTHER(X, 98, clCompileProgram) OTHER(X, 101, clGetKernelArgInfo) \
    OTHER(X, 134, clSetKernelArgSVMPointer) OTHER(X, 135, clSetKernelExecInfo)
#define MAKES(X, slot, name, kind, status) X(slot, name, CREATE, kind, NONE, NONE, status, NONE)
#define COUNTED(X, slot, name, kind) \
    X(slot, clRetain##name, RETAIN, kind, 0, NONE, NONE, NONE) \
    X(slot + 1, clRelease##name, RELEASE, kind, 0, NONE, NONE, NONE)
#define QUEUES(X, slot, name, event) X(slot, clEnqueue##name, PLAIN, 0, NONE, event, NONE, NONE)
#define OTHER(X, slot, name) X(slot, name, PLAIN, 0, NONE, NONE, NONE, NONE)

#define DESCRIBE(slot, name, ...) [slot] = {#name, __VA_ARGS__},
static const struct call {
    const char *name;
    int role, kind, object, event, status, size;
} calls[SLOTS] = {CALLS(DESCRIBE)};

static struct object {
    struct object *next;
    word handle;
    int kind;
    int64_t references, serial, bytes;
} *objects[BUCKETS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static function below[SLOTS], table[SLOTS];
static struct { int64_t countdown; int slot, code, sticky; } plan;

int64_t witness_serial, witness_calls[SLOTS], witness_created[KINDS], witness_double_frees[KINDS];
int witness_failed_slot = NONE, witness_installed;

/* The link that points to the object, or to NULL if there is none. The caller holds the lock. */
static struct object **find(int kind, word handle) {
    struct object **link = &objects[(handle * 0x9E3779B97F4A7C15u) >> 50];
    while (*link && ((*link)->handle != handle || (*link)->kind != kind)) link = &(*link)->next;
    return link;
}

static void add_reference(int kind, word handle, int created, int64_t bytes) {
    pthread_mutex_lock(&lock);
    struct object **link = find(kind, handle);
    if (!*link) {
        *link = malloc(sizeof **link);
        **link = (struct object){NULL, handle, kind, 0, ++witness_serial, bytes};
    }
    (*link)->references++;
    witness_created[kind] += created;
    pthread_mutex_unlock(&lock);
}

/* Gives 0 for a double free. */
static int drop_reference(int kind, word handle) {
    pthread_mutex_lock(&lock);
    struct object **link = find(kind, handle), *object = *link;
    int known = object != NULL;
    if (!known) {
        witness_double_frees[kind]++;
    } else if (--object->references == 0) {
        *link = object->next;
        free(object);
    }
    pthread_mutex_unlock(&lock);
    return known;
}

/* Counts the call, and gives the error to fail it with, or 0. */
static int planned_error(int slot) {
    int error = 0;
    pthread_mutex_lock(&lock);
    witness_calls[slot]++;
    int chosen = plan.slot == NONE ? slot != SVM_FREE : plan.slot == slot;
    if (plan.countdown > 0 && chosen && --plan.countdown == 0) {
        error = plan.code;
        plan.countdown = plan.sticky;
        if (witness_failed_slot == NONE) witness_failed_slot = slot;
    }
    pthread_mutex_unlock(&lock);
    return error;
}

static word intercept(int slot, word *a) {
    const struct call *call = &calls[slot];
    int error = planned_error(slot);
    uint32_t kernel_count = 0;
    if (error) {
        if (call->status != NONE && a[call->status]) *(int32_t *)a[call->status] = error;
        return call->role == CREATE ? 0 : (word)error;
    }
    if (call->role == RELEASE) {
        word handle = a[call->object];
        if (handle && !drop_reference(call->kind, handle)) return (word)INVALID_VALUE;
    } else if (call->role == RELEASE_SVM_LIST) {
        for (uint32_t i = 0; !a[3] && i < (uint32_t)a[1]; i++)
            if (!drop_reference(SVM, ((word *)a[2])[i])) return (word)INVALID_VALUE;
    }
    if (call->role == CREATE_KERNELS && !a[3]) a[3] = (word)&kernel_count;

    word result = below[slot](a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                              a[11], a[12], a[13]);
    if (call->role == CREATE ? result == 0 : (int32_t)result != 0) return result;
    if (call->role == CREATE)
        add_reference(call->kind, result, 1, call->size == NONE ? 0 : (int64_t)a[call->size]);
    if (call->role == RETAIN) add_reference(call->kind, a[call->object], 0, 0);
    for (uint32_t i = 0; call->role == CREATE_KERNELS && a[2] && i < *(uint32_t *)a[3]; i++)
        add_reference(KERNEL, ((word *)a[2])[i], 1, 0);
    if (call->event != NONE && a[call->event]) add_reference(EVENT, *(word *)a[call->event], 1, 0);
    return result;
}

#define DEFINE(slot, name, ...) \
    static word on_##name(PARAMETERS) { return intercept(slot, (word[]){ARGUMENTS}); }
CALLS(DEFINE)

const char *witness_call_name(int slot) { return calls[slot].name; }

void witness_fail(int64_t countdown, int slot, int code, int sticky) {
    pthread_mutex_lock(&lock);
    plan.countdown = countdown, plan.slot = slot, plan.code = code, plan.sticky = sticky;
    if (countdown) witness_failed_slot = NONE;
    pthread_mutex_unlock(&lock);
}

/* Adds up the objects made after `serial`: a count for each kind, then their bytes. */
void witness_live(int64_t serial, int64_t *totals) {
    pthread_mutex_lock(&lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (struct object *object = objects[bucket]; object; object = object->next)
            if (object->serial > serial) totals[object->kind]++, totals[KINDS] += object->bytes;
    pthread_mutex_unlock(&lock);
}

int64_t witness_references(word handle) {
    int64_t references = 0;
    pthread_mutex_lock(&lock);
    for (int kind = 0; kind < KINDS; kind++) {
        struct object *object = *find(kind, handle);
        if (object) references += object->references;
    }
    pthread_mutex_unlock(&lock);
    return references;
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }

int clGetLayerInfo(uint32_t name, size_t size, void *value, size_t *size_out) {
    enum { LAYER_API_VERSION = 0x4240 };
    uint32_t version = 100;
    if (name != LAYER_API_VERSION || (value && size < sizeof version)) return INVALID_VALUE;
    if (value) memcpy(value, &version, sizeof version);
    if (size_out) *size_out = sizeof version;
    return 0;
}

int clInitLayer(uint32_t count, const function *target, uint32_t *count_out, const function **out) {
    if (count < SLOTS) return INVALID_VALUE;
    memcpy(below, target, sizeof below);
    memcpy(table, target, sizeof table);
#define INSTALL(slot, name, ...) table[slot] = on_##name;
    CALLS(INSTALL)
    if (!witness_installed++) pthread_atfork(take_lock, give_lock, give_lock);
    *count_out = SLOTS;
    *out = table;
    return 0;
}

int clInitLayerWithProperties(uint32_t count, const function *target, uint32_t *count_out,
                              const function **out, const void *properties) {
    (void)properties;
    return clInitLayer(count, target, count_out, out);
}

int clDeinitLayer(void) { return 0; }
