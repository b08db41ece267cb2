/* The callback that CUPTI runs around the CUDA driver's create and free calls. */
#pragma once
#include "references.h"

enum { CALLBACK_IDS = 2048, DRIVER_DOMAIN = 1, RESOURCE_DOMAIN = 3, ON_ENTRY = 0 };

/* The start of CUpti_CallbackData. The arguments that are read here all lie in whole words. */
typedef struct {
    int site;
    const char *name;
    const uintptr_t *arguments;
    const int *status;
    const char *symbol;
    void *context;
} CallbackData;

static Call cuda_calls[CALLBACK_IDS];

static void on_cuda_call(void *user_data, int domain, uint32_t id, const void *data) {
    (void)user_data;
    if (!logging) return;
    if (domain == RESOURCE_DOMAIN) { /* Only a context's end is subscribed to. */
        void *context = *(void *const *)data;
        if (context) drop_references(context);
    }
    if (domain != DRIVER_DOMAIN || id >= CALLBACK_IDS) return;
    const CallbackData *about = data;
    const Call *call = &cuda_calls[id];
    const uintptr_t *a = about->arguments;
    if (call->action == RELEASES && about->site == ON_ENTRY) {
        drop_reference(call, a[call->object], NULL);
    } else if (call->action == CREATES && about->site != ON_ENTRY && !*about->status) {
        uintptr_t handle = *(const uintptr_t *)a[call->object];
        uint64_t bytes = call->size < 0 ? 0 : a[call->size] * (call->rows < 0 ? 1 : a[call->rows]);
        drop_reference(call, handle, NULL); /* It went unseen, as a graph's own memory does. */
        add_reference(call, handle, bytes, calling_library(__builtin_return_address(0)),
                      about->context);
    }
}
