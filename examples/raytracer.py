"""A ray tracer that takes its structs from a C header, and moves a ball without a new upload.

    python examples/raytracer.py [--out raytracer.ppm] [--width 480] [--frames 4]

The classes below are plain Python: they share only the names of their fields with raytracer.h.
Each frame is checked against NumPy. The picture shows the frames one below the other.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes import gpu

Vector = tuple[float, float, float]
Floats = NDArray[np.floating[Any]]

SOURCE = Path(__file__).with_suffix(".cl")
LENGTHS = {"triangles": "count"}  # What C cannot say: how many a pointer leads to,
TAGS = {"shape": ("kind", ["Sphere", "Box", "Mesh"])}  # and which types are behind a `void *`.
SUN, SKY, BOUNCES, NEAR = (-3 / 7, 6 / 7, -2 / 7), (0.6, 0.8, 1.0), 3, 1e-3
EDGE_SHARE = 0.003  # Of the pixels. At an edge, float32 may round a ray to the other side.


@dataclass
class Material:
    colour: Vector
    finish: int


@dataclass
class Sphere:
    centre: Vector
    radius: float


@dataclass
class Box:
    low: Vector
    high: Vector


@dataclass
class Triangle:
    a: Vector
    b: Vector
    c: Vector


@dataclass
class Mesh:
    triangles: list[Triangle]


Shape = Sphere | Box | Mesh
Things = list[tuple[Shape, Material]]


@dataclass
class Node:
    bounds: Box
    left: Node | None = None
    right: Node | None = None
    shape: Shape | None = None
    material: Material | None = None


def make_things(finish: Any, ball: Sphere) -> Things:
    base = [(1.2, -1.5, 7.0), (2.9, -1.5, 7.4), (2.6, -1.5, 9.0), (1.0, -1.5, 8.6)]
    pyramid = Mesh([Triangle(base[i - 1], base[i], (1.9, 0.6, 8.0)) for i in range(4)])
    lamp = Material((1.0, 0.9, 0.4), finish.GLOWING)
    return [
        (ball, Material((0.9, 0.15, 0.1), finish.MATTE)),
        (pyramid, Material((0.2, 0.7, 0.3), finish.MATTE)),
        (Sphere((-0.4, -0.2, 9.0), 1.3), Material((0.8, 0.8, 0.8), finish.MIRROR)),
        (Box((-3.3, -1.5, 7.5), (-2.1, 0.3, 8.7)), Material((0.2, 0.4, 0.9), finish.MATTE)),
        (Box((-9, -2, 1), (9, -1.5, 14)), Material((0.9, 0.85, 0.8), finish.MATTE)),
        *[(Sphere((x, 2.2, 11.0), 0.2), lamp) for x in range(-4, 5, 2)],
    ]


def box_around(*shapes: Shape) -> Box:
    points: list[Any] = []
    for shape in shapes:
        match shape:
            case Sphere(centre, radius):
                points += [np.subtract(centre, radius), np.add(centre, radius)]
            case Box(low, high):
                points += [low, high]
            case Mesh(triangles):
                points += [corner for each in triangles for corner in (each.a, each.b, each.c)]
    return Box(tuple(np.min(points, axis=0)), tuple(np.max(points, axis=0)))


def build(things: Things) -> Node:
    bounds = box_around(*(shape for shape, _ in things))
    if len(things) == 1:
        return Node(bounds, shape=things[0][0], material=things[0][1])
    axis, half = np.subtract(bounds.high, bounds.low).argmax(), len(things) // 2
    things = sorted(things, key=lambda thing: box_around(thing[0]).low[axis])
    return Node(bounds, build(things[:half]), build(things[half:]))


def refit(node: Node, moved: Shape) -> list[Node]:
    """Fit the boxes above a shape to its new place, and return their nodes."""
    if node.left and node.right:
        below = refit(node.left, moved) or refit(node.right, moved)
        if below:
            node.bounds = box_around(node.left.bounds, node.right.bounds)
            return [*below, node]
    elif node.shape is moved:
        node.bounds = box_around(moved)
        return [node]
    return []


def animate(s: gpu.Scope, width: int, height: int, frames: int) -> Iterator[tuple[Floats, Floats]]:
    """Each frame, from the device and from NumPy."""
    program = s.program(SOURCE)
    finish = program.enum("Finish")
    ball = Sphere((-1.8, -1.0, 6.0), 0.5)
    things = make_things(finish, ball)
    root = build(things)
    scene = s.mirror(root, program.struct("Node", lengths=LENGTHS, tags=TAGS))
    picture = s.empty((height, width, 3), np.float32)
    for frame in range(frames):
        if frame:
            part = frame / (frames - 1)
            ball.centre = (-1.8 + 3.6 * part, -1.0 + 8 * part * (1 - part), 6.0)
            scene.push(ball, *refit(root, ball))  # The rest of the scene stays where it is.
        program["render"](scene, SUN, BOUNCES, width, height, picture, threads=width * height)
        yield picture.download(), reference(things, finish, width, height)


# The check. It knows no tree: every ray meets every shape, in float64.


def meet(shape: Shape, start: Floats, along: Floats) -> Iterator[tuple[Floats, Floats]]:
    """For each surface of the shape, every ray's distance to it (or NaN), and its normal there."""
    match shape:
        case Sphere(centre, radius):
            away = start - centre
            middle = -np.sum(away * along, axis=1)
            t = middle - np.sqrt(middle**2 - np.sum(away**2, axis=1) + radius**2)
            yield t, (away + t[:, None] * along) / radius
        case Box(low, high):
            for axis in range(3):
                for side in (low, high):
                    t = (side[axis] - start[:, axis]) / along[:, axis]
                    at = start + t[:, None] * along
                    inside = np.delete((at >= low) & (at <= high), axis, axis=1).all(axis=1)
                    yield np.where(inside, t, np.nan), np.eye(3)[axis]
        case Mesh(triangles):
            for each in triangles:
                edges = np.subtract([each.b, each.c], each.a)
                normal = np.cross(*edges)
                t = (each.a - start) @ normal / (along @ normal)
                u, v = ((start + t[:, None] * along - each.a) @ np.linalg.pinv(edges)).T
                inside = (u >= 0) & (v >= 0) & (u + v <= 1)
                yield np.where(inside, t, np.nan), normal / np.linalg.norm(normal)


def nearest(things: Things, start: Floats, along: Floats) -> tuple[Any, Floats, Floats]:
    """For each ray, the index of the thing that it hits (or -1), the distance and the normal."""
    which, best, normals = np.full(len(start), -1), np.full(len(start), np.inf), along.copy()
    with np.errstate(invalid="ignore", divide="ignore"):
        for index, (shape, _) in enumerate(things):
            for t, normal in meet(shape, start, along):
                wins = (t > NEAR) & (t < best)
                which[wins], best[wins] = index, t[wins]
                np.copyto(normals, normal, where=wins[:, None])
    return which, best, -np.sign(np.sum(normals * along, axis=1, keepdims=True)) * normals


def shade(things: Things, finish: Any, start: Floats, along: Floats, bounces: int) -> Floats:
    colours = np.full(start.shape, SKY)
    if bounces < 0:
        return colours
    which, t, normals = nearest(things, start, along)
    for index in np.unique(which[which >= 0]):
        material, rays = things[index][1], which == index
        normal, way = normals[rays], along[rays]
        at = start[rays] + t[rays, None] * way + NEAR * normal
        colours[rays] = material.colour
        if material.finish == finish.MATTE:
            is_lit = nearest(things, at, np.full(at.shape, SUN))[0] < 0
            colours[rays] *= 0.25 + 0.75 * (is_lit * (normal @ SUN).clip(0))[:, None]
        elif material.finish == finish.MIRROR:
            way = way - 2 * np.sum(way * normal, axis=1, keepdims=True) * normal
            colours[rays] *= shade(things, finish, at, way, bounces - 1)
    return colours


def reference(things: Things, finish: Any, width: int, height: int) -> Floats:
    y, x = np.indices((height, width)).reshape(2, -1) + 0.5
    along = np.stack([x - width / 2, height / 2 - y, np.full_like(x, width)], axis=1)
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    return shade(things, finish, np.zeros_like(along), along, BOUNCES).reshape(height, width, 3)


def write_ppm(path: Path, picture: Floats) -> None:
    height, width, _ = picture.shape
    pixels = (255 * picture.clip(0, 1) ** (1 / 2.2)).round().astype(np.uint8)
    path.write_bytes(b"P6 %d %d 255\n" % (width, height) + pixels.tobytes())


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("raytracer.ppm"), help="a PPM file")
    parser.add_argument("--width", type=int, default=480, help="in pixels (default: 480)")
    parser.add_argument("--frames", type=int, default=4, help="how many (default: 4)")
    parser.add_argument("--device", help="part of a device's name")
    parser.add_argument("--backend", choices=["cuda", "opencl"])
    arguments = parser.parse_args(argv)
    width, height = arguments.width, arguments.width * 5 // 8
    if width < 32 or arguments.frames < 1:
        parser.error("it needs a width of 32 or more, and at least one frame")
    pictures, agrees = [], True
    try:
        with gpu.session(arguments.device, backend=arguments.backend) as s:
            if not s.device.real_pointers:
                raise gpu.UnsupportedError(
                    f"{s.device.name} has no shared virtual memory, so it cannot follow the "
                    "pointers in raytracer.h. Choose another device with --device."
                )
            print(f"{width} by {height} pixels, on {s.device.name}")
            for frame, (got, expected) in enumerate(animate(s, width, height, arguments.frames)):
                wrong = ~np.isclose(got, expected, rtol=0, atol=0.01).all(axis=2)
                print(f"frame {frame}: {wrong.sum():,} of {wrong.size:,} pixels differ from NumPy")
                agrees &= bool(wrong.mean() <= EDGE_SHARE)
                pictures.append(got)
        write_ppm(arguments.out, np.concatenate(pictures))
    except (OSError, gpu.Error) as error:
        print(f"raytracer: {error}", file=sys.stderr)
        return 2
    print(f"wrote {arguments.out};", "every frame agrees" if agrees else "too many pixels differ")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
