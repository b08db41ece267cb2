/* Where a driver call came from: which shared library, and which Python lines.
 *
 * All of this runs on the caller's thread, mostly without the GIL, and taking it can deadlock.
 */
#pragma once
#include "../python_stack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#if __has_include(<execinfo.h>)
#include <execinfo.h>
#else
static int backtrace(void **frames, int most) { return 0; } /* As with musl. */
#endif

/* What a library's calls mean. Python says which paths have which. */
enum { UNCLAIMED, MEMORY_CLAIMED, ALL_CLAIMED, PASSES_ON };
enum { MOST_RULES = 32, MOST_C_FRAMES = 16, CACHED = 4096 };

typedef struct Library {
    struct Library *next;
    int role;
    char path[];
} Library;

/* A file name is copied, since its code may be gone when the log is read. */
typedef struct {
    void *file;
    Py_ssize_t length;
    int width, line;
} PythonLine;

typedef struct {
    uint64_t hash;
    long users;
    Library *library;
    int is_ours, depth;
    PythonLine lines[]; /* Innermost first. */
} Place;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static struct { char *text; int role; } rules[MOST_RULES];
static PyObject *own_folder;
static Library *libraries;
static struct { uintptr_t page; Library *library; } pages[CACHED];
static Place *places[CACHED];

static void lock_log(void) { pthread_mutex_lock(&log_lock); }
static void unlock_log(void) { pthread_mutex_unlock(&log_lock); }

static int role_of(const char *path) {
    for (int i = 0; i < MOST_RULES && rules[i].text; i++)
        if (strstr(path, rules[i].text)) return rules[i].role;
    return UNCLAIMED;
}

/* A null `text` ends the list. */
static void set_rule(int index, const char *text, int role) {
    if (index >= MOST_RULES) return;
    lock_log();
    free(rules[index].text);
    rules[index].text = text ? strdup(text) : NULL;
    rules[index].role = role;
    for (Library *known = libraries; known; known = known->next) known->role = role_of(known->path);
    unlock_log();
}

static Library *library_at(void *address) {
    uintptr_t page = (uintptr_t)address >> 12;
    size_t slot = mix_hash(0, page) % CACHED;
    lock_log();
    Library *library = pages[slot].page == page ? pages[slot].library : NULL;
    unlock_log();
    if (library) return library;

    Dl_info info; /* Without our lock: a library's constructor may call the driver. */
    const char *path = dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
    lock_log();
    for (library = libraries; library && strcmp(library->path, path);) library = library->next;
    if (!library && (library = malloc(sizeof *library + strlen(path) + 1))) {
        strcpy(library->path, path);
        library->role = role_of(path);
        library->next = libraries;
        libraries = library;
    }
    pages[slot].page = page;
    pages[slot].library = library;
    unlock_log();
    return library;
}

/* Unwinding is slow. OpenCL loaders jump to a layer, so there the return address is enough. */
static Library *calling_library(void *return_address) {
    Library *library = library_at(return_address);
    if (!library || library->role != PASSES_ON) return library;
    void *frames[MOST_C_FRAMES];
    int count = backtrace(frames, MOST_C_FRAMES);
    for (int i = 0; i < count && library && library->role == PASSES_ON; i++)
        library = library_at(frames[i]);
    return library;
}

/* The caller holds the lock. */
static void leave_place(Place *place) {
    if (!place || --place->users) return;
    for (int i = 0; i < place->depth; i++) free(place->lines[i].file);
    free(place);
}

static int is_own_file(PyObject *file) {
    Py_ssize_t length = PyUnicode_GET_LENGTH(own_folder);
    if (PyUnicode_GET_LENGTH(file) < length) return 0;
    for (Py_ssize_t i = 0; i < length; i++)
        if (PyUnicode_READ_CHAR(file, i) != PyUnicode_READ_CHAR(own_folder, i)) return 0;
    return 1;
}

static Place *new_place(PyThreadState *thread, Library *library, uint64_t hash) {
    int depth = 0;
    for (StackCursor cursor = stack_start(thread); stack_next(&cursor);) depth++;
    Place *place = calloc(1, sizeof *place + depth * sizeof(PythonLine));
    if (!place) return NULL;
    place->hash = hash;
    place->library = library;
    for (StackCursor cursor = stack_start(thread); stack_next(&cursor);) {
        PyObject *file = cursor.code->co_filename;
        PythonLine *line = &place->lines[place->depth];
        line->length = PyUnicode_GET_LENGTH(file);
        line->width = PyUnicode_KIND(file);
        line->line = PyCode_Addr2Line(cursor.code, cursor.offset);
        if (!(line->file = malloc(line->length * line->width + 1))) break;
        memcpy(line->file, PyUnicode_DATA(file), line->length * line->width);
        if (!place->depth++) place->is_ours = is_own_file(file);
    }
    return place;
}

/* The caller holds the lock, and counts itself among the users if it keeps the place. */
static Place *this_place(Library *library) {
    PyThreadState *thread = PyGILState_GetThisThreadState();
    uint64_t hash = mix_hash(stack_hash(thread), (uintptr_t)library);
    Place **slot = &places[hash % CACHED];
    if (!*slot || (*slot)->hash != hash) {
        leave_place(*slot);
        if ((*slot = new_place(thread, library, hash))) (*slot)->users = 1;
    }
    return *slot;
}
