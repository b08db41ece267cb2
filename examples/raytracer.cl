// The kernel of raytracer.py, for OpenCL and CUDA. The eye is at the origin and looks along z.
#include "raytracer.h"

#define NEAR 1e-3f  // Nearer hits are the surface that the ray has just left.

typedef struct { float3 from, along; } Ray;
typedef struct { float t; float3 normal; __global Material *material; } Hit;

void keep_nearer(Hit *hit, float t, float3 normal) {
    if (t > NEAR && t < hit->t) {
        hit->t = t;
        hit->normal = normal;
    }
}

// Where the ray enters the box, and through which face; INFINITY if it misses.
float enter(Ray ray, Box box, float3 *normal) {
    float3 a = (box.low - ray.from) / ray.along, b = (box.high - ray.from) / ray.along;
    float3 in = fmin(a, b), out = fmax(a, b);
    float first = fmax(in.x, fmax(in.y, in.z)), last = fmin(out.x, fmin(out.y, out.z));
    *normal = step(first, in);
    return first <= last && last > 0 ? first : INFINITY;
}

void hit_sphere(Ray ray, __global Sphere *sphere, Hit *hit) {
    float3 to = sphere->centre - ray.from;
    float middle = dot(to, ray.along);
    float square = middle * middle - dot(to, to) + sphere->radius * sphere->radius;
    if (square < 0) return;
    float t = middle - sqrt(square);
    keep_nearer(hit, t, t * ray.along - to);
}

void hit_box(Ray ray, __global Box *box, Hit *hit) {
    float3 normal;
    float t = enter(ray, *box, &normal);
    keep_nearer(hit, t, normal);
}

void hit_mesh(Ray ray, __global Mesh *mesh, Hit *hit) {
    for (int i = 0; i < mesh->count; i++) {
        Triangle face = mesh->triangles[i];
        float3 ab = face.b - face.a, ac = face.c - face.a, to = face.a - ray.from;
        float3 normal = cross(ab, ac), side = cross(to, ray.along);
        float facing = dot(normal, ray.along);
        float u = dot(ac, side) / facing, v = -dot(ab, side) / facing;
        if (u >= 0 && v >= 0 && u + v <= 1) keep_nearer(hit, dot(normal, to) / facing, normal);
    }
}

// The nearest hit. It has no material if the ray meets nothing.
Hit trace(__global const Node *root, Ray ray) {
    Hit hit = {INFINITY, (float3)(0, 0, 0), 0};
    __global const Node *later[32];
    int depth = 0;
    later[depth++] = root;
    while (depth) {
        __global const Node *node = later[--depth];
        float3 unused;
        float nearest = hit.t;
        if (enter(ray, node->bounds, &unused) >= nearest) continue;
        if (!node->shape) {
            later[depth++] = node->left;
            later[depth++] = node->right;
            continue;
        }
        switch (node->kind) {
            case SPHERE: hit_sphere(ray, (__global Sphere *)node->shape, &hit); break;
            case BOX: hit_box(ray, (__global Box *)node->shape, &hit); break;
            case MESH: hit_mesh(ray, (__global Mesh *)node->shape, &hit); break;
        }
        if (hit.t < nearest) hit.material = node->material;
    }
    return hit;
}

float3 shade(__global const Node *root, Ray ray, float3 sun, int bounces) {
    float3 colour = (float3)(1, 1, 1);
    for (int i = 0; i <= bounces; i++) {
        Hit hit = trace(root, ray);
        if (!hit.material) break;
        colour *= hit.material->colour;
        if (hit.material->finish == GLOWING) return colour;
        float3 normal = normalize(dot(hit.normal, ray.along) < 0 ? hit.normal : -hit.normal);
        ray.from += hit.t * ray.along + NEAR * normal;
        if (hit.material->finish == MATTE) {
            ray.along = sun;
            float light = trace(root, ray).material ? 0.0f : fmax(dot(normal, sun), 0.0f);
            return colour * (0.25f + 0.75f * light);
        }
        ray.along -= 2 * dot(ray.along, normal) * normal;
    }
    return colour * (float3)(0.6f, 0.8f, 1);  // The sky.
}

__kernel void render(__global const Node *root, float3 sun, int bounces, int width, int height,
                     __global float *picture) {
    int pixel = get_global_id(0);
    float x = pixel % width + 0.5f - 0.5f * width, y = 0.5f * height - (pixel / width + 0.5f);
    Ray ray = {(float3)(0, 0, 0), normalize((float3)(x, y, width))};
    vstore3(shade(root, ray, sun, bounces), pixel, picture);
}
