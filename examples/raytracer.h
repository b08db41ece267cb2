// The scene of raytracer.py. Its layout is written down here and nowhere else.
#ifndef RAYTRACER_H
#define RAYTRACER_H

typedef enum { MATTE, MIRROR, GLOWING } Finish;
typedef struct { float3 colour; Finish finish; } Material;

typedef enum { SPHERE, BOX, MESH } Kind;
typedef struct { float3 centre; float radius; } Sphere;
typedef struct { float3 low, high; } Box;
typedef struct { float3 a, b, c; } Triangle;
typedef struct { __global Triangle *triangles; int count; } Mesh;

// A bounding-volume tree. An inner node has two children; a leaf has a shape and its material.
typedef struct Node {
    Box bounds;
    __global struct Node *left, *right;
    Kind kind;             // What `shape` points to.
    __global void *shape;
    __global Material *material;
} Node;

#endif
