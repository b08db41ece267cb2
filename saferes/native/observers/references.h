/* The live references to driver objects. Each retain is one, so an extra retain has its own line. */
#pragma once
#include "places.h"

enum { BUCKETS = 1 << 15, MOST_KINDS = 32 };

/* What one driver function does. Each of the last three is the number of an argument, or -1.
   `size` may also be ASK_FOR_SIZE. */
enum { UNWATCHED, CREATES, RETAINS, RELEASES, ENQUEUES, MAPS, CREATES_KERNELS, RELEASES_LIST };
typedef struct {
    int action, kind, space, is_memory, object, size, rows;
} Call;

typedef struct Reference {
    struct Reference *next;
    uintptr_t handle;
    void *context; /* The CUDA context that takes it along, if any. */
    uint64_t serial, bytes;
    int kind, space;
    Library *library;
    Place *place; /* Null if another observer counts it. */
} Reference;

static Reference *buckets[BUCKETS];
static uint64_t made[MOST_KINDS], changes, reported;
static volatile int logging;

static Reference **bucket_of(uintptr_t handle) { return &buckets[mix_hash(0, handle) % BUCKETS]; }

/* The caller holds the lock. */
static void unlink_reference(Reference **link) {
    Reference *reference = *link;
    *link = reference->next;
    if (reference->place) reported--, changes++;
    leave_place(reference->place);
    free(reference);
}

static void add_reference(const Call *call, uintptr_t handle, uint64_t bytes, Library *library,
                          void *context) {
    Reference *reference = handle && library ? malloc(sizeof *reference) : NULL;
    if (!reference) return;
    lock_log();
    /* Logging may have ended during the call, and Python's frames may be gone by now. */
    int claimed = !logging || library->role == ALL_CLAIMED ||
                  (library->role == MEMORY_CLAIMED && call->is_memory);
    Place *place = claimed ? NULL : this_place(library);
    if (place && place->is_ours) place = NULL;
    if (place) place->users++, made[call->kind]++, reported++, changes++;
    Reference **bucket = bucket_of(handle);
    *reference = (Reference){
        *bucket, handle, context, changes, bytes, call->kind, call->space, library, place};
    *bucket = reference;
    unlock_log();
}

/* The newest reference of `library` goes. One that has none was handed another's. */
static void drop_reference(const Call *call, uintptr_t handle, Library *library) {
    Reference **found = NULL;
    lock_log();
    for (Reference **link = bucket_of(handle); *link; link = &(*link)->next) {
        if ((*link)->handle != handle || (*link)->space != call->space) continue;
        if (!found || (*link)->library == library) found = link;
        if (!library || (*link)->library == library) break;
    }
    if (found) unlink_reference(found);
    unlock_log();
}

#define ANY_CONTEXT ((void *)1)

/* Those of one CUDA context, of any, or with null all. */
static void drop_references(void *context) {
    lock_log();
    for (int i = 0; i < BUCKETS; i++) {
        for (Reference **link = &buckets[i]; *link;) {
            void *own = (*link)->context;
            if (!context || own == context || (own && context == ANY_CONTEXT)) unlink_reference(link);
            else link = &(*link)->next;
        }
    }
    unlock_log();
}

/* Copies, since making Python objects can run a finalizer that calls the driver. */
static Reference *copy_references(size_t *count) {
    lock_log();
    Reference *copies = malloc((reported + 1) * sizeof *copies);
    *count = 0;
    for (int i = 0; copies && *count < reported && i < BUCKETS; i++) {
        for (Reference *reference = buckets[i]; reference; reference = reference->next) {
            if (!reference->place) continue;
            reference->place->users++;
            copies[(*count)++] = *reference;
        }
    }
    unlock_log();
    return copies;
}

static void free_copies(Reference *copies, size_t count) {
    lock_log();
    for (size_t i = 0; i < count; i++) leave_place(copies[i].place);
    unlock_log();
    free(copies);
}

static void start_logging(PyObject *folder) {
    if (!own_folder) {
        void *frame;
        backtrace(&frame, 1); /* The first call loads the unwinder. */
        own_folder = Py_NewRef(folder);
        pthread_atfork(lock_log, unlock_log, unlock_log);
    }
    logging = 1;
}
