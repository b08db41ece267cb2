/* Walks a thread's Python frames, innermost first, without making frame objects.
 *
 * A thread may walk its own frames without the GIL, since nobody else changes them. That needs
 * CPython's private layout. On a version that is not known here, only a thread with the GIL has any.
 */
#pragma once
#include <Python.h>
#include <stdint.h>

typedef struct {
    void *next;
    PyCodeObject *code;
    int offset; /* Of the instruction, in bytes. */
} StackCursor;

#if PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED)

#ifndef Py_BUILD_CORE
#define Py_BUILD_CORE 1
#endif
#if PY_VERSION_HEX >= 0x030E0000
#include "internal/pycore_interpframe_structs.h"
#else
#include "internal/pycore_frame.h"
#endif

static inline StackCursor stack_start(PyThreadState *thread) {
    StackCursor cursor = {NULL, NULL, 0};
#if PY_VERSION_HEX >= 0x030D0000
    if (thread) cursor.next = thread->current_frame;
#else
    if (thread) cursor.next = thread->cframe->current_frame;
#endif
    return cursor;
}

static inline int stack_next(StackCursor *cursor) {
    _PyInterpreterFrame *frame = (_PyInterpreterFrame *)cursor->next;
#if PY_VERSION_HEX >= 0x030C0000
    /* These stand for calls from C, and have no code. */
    while (frame && frame->owner > FRAME_OWNED_BY_FRAME_OBJECT) frame = frame->previous;
#endif
    if (!frame) return 0;
#if PY_VERSION_HEX >= 0x030E0000
    cursor->code = (PyCodeObject *)(frame->f_executable.bits & ~(uintptr_t)3);
#elif PY_VERSION_HEX >= 0x030D0000
    cursor->code = (PyCodeObject *)frame->f_executable;
#else
    cursor->code = frame->f_code;
#endif
#if PY_VERSION_HEX >= 0x030D0000
    cursor->offset = (int)((char *)frame->instr_ptr - cursor->code->co_code_adaptive);
#else
    cursor->offset = (int)((char *)frame->prev_instr - cursor->code->co_code_adaptive);
#endif
    cursor->next = frame->previous;
    return 1;
}

#else

static inline StackCursor stack_start(PyThreadState *thread) {
    StackCursor cursor = {thread && PyGILState_Check() ? PyEval_GetFrame() : NULL, NULL, 0};
    return cursor;
}

static inline int stack_next(StackCursor *cursor) {
    PyFrameObject *frame = (PyFrameObject *)cursor->next;
    if (!frame) return 0;
    cursor->code = PyFrame_GetCode(frame);
    cursor->offset = PyFrame_GetLasti(frame);
    cursor->next = PyFrame_GetBack(frame);
    /* The running frames keep both alive. */
    Py_DECREF(cursor->code);
    Py_XDECREF((PyObject *)cursor->next);
    return 1;
}

#endif

static inline uint64_t mix_hash(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ (hash >> 29);
}

/* The file name tells code from earlier code that had its address. */
static inline uint64_t stack_hash(PyThreadState *thread) {
    uint64_t hash = 0;
    for (StackCursor cursor = stack_start(thread); stack_next(&cursor);) {
        hash = mix_hash(hash, (uintptr_t)cursor.code ^ (uint64_t)cursor.offset << 47);
        hash += (uintptr_t)cursor.code->co_filename;
    }
    return hash;
}
