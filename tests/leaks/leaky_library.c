/* A C library on OpenCL that can be told to forget a release. It needs no OpenCL header. */
#include <stddef.h>

void *clCreateBuffer(void *, unsigned long, size_t, void *, int *);
int clReleaseMemObject(void *), clRetainEvent(void *), clReleaseEvent(void *);
int clEnqueueMarkerWithWaitList(void *, unsigned, void *, void **), clFinish(void *);

int filter(void *context, int forgets) {
    void *scratch = clCreateBuffer(context, 1, 1 << 20, NULL, NULL);
    return forgets ? !scratch : clReleaseMemObject(scratch);
}

void serve(void *context) {
    while (!filter(context, 0)) continue;
}

int inspect(void *event, int forgets) {
    return clRetainEvent(event) || (!forgets && clReleaseEvent(event));
}

void *mark(void *queue) {
    void *event = NULL;
    clEnqueueMarkerWithWaitList(queue, 0, NULL, &event);
    clFinish(queue);
    return event;
}
