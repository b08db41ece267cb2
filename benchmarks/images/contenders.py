"""Each contender has a method for the rows that it takes part in, which gives a `Loop`."""

import numpy as np

from benchmarks.images.work import SAMPLE, SAMPLES, corner_and_sizes, only, repeated
from saferes import gpu


class Ours:
    def __init__(self, device, stack):
        self.s = stack.enter_context(gpu.session(device))
        self.drain = self.s.synchronize

    def upload(self, data, index):
        image = self.s.image(data.shape, data.dtype)
        return repeated(lambda: image.upload(data), image.download, data)

    def download(self, data, index):
        image, out = self.s.image(data), np.zeros_like(data)
        return repeated(lambda: image.download(out), lambda: out, data)

    def copy(self, data, index):
        x, y = self.s.upload(data), self.s.zeros(data.shape, data.dtype)
        return repeated(lambda: y[index].copy_from(x[index]), y.download, only(data, index))

    def gather(self, data, index):
        x = self.s.upload(data)
        return repeated(lambda: x[index].download(), x[index].download, data[index])

    def launch(self, data, index):
        sample, texture = self.s.kernel(SAMPLE), self.s.image(data).texture()
        out = self.s.zeros(SAMPLES, np.float32)
        return repeated(lambda: sample(texture, out, 0.5, threads=SAMPLES), out.download, data[0])


class InPyOpenCL:
    def __init__(self, device, stack):
        import pyopencl as cl

        self.cl, self.context = cl, cl.Context([cl.Device.from_int_ptr(device.handle)])
        self.queue = cl.CommandQueue(self.context)
        self.drain = self.queue.finish

    def _image_copies(self, data):
        cl, out = self.cl, np.zeros_like(data)
        pixel = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
        image = cl.create_image(self.context, cl.mem_flags.READ_WRITE, pixel, data.shape)

        def copy(target, source):
            cl.enqueue_copy(self.queue, target, source, origin=(0, 0), region=data.shape)
            return out

        return lambda: copy(image, data), lambda: copy(out, image)

    def upload(self, data, index):
        return repeated(*self._image_copies(data), data)

    def download(self, data, index):
        upload, download = self._image_copies(data)
        upload()
        return repeated(download, download, data)

    def copy(self, data, index):
        from pyopencl.array import to_device

        x, y = to_device(self.queue, data), to_device(self.queue, np.zeros_like(data))
        (corner, sizes), pitches = corner_and_sizes(data, index), data.strides[:1]
        box = {"src_origin": corner, "dst_origin": corner, "region": sizes}
        box |= {"src_pitches": pitches, "dst_pitches": pitches}
        return repeated(
            lambda: self.cl.enqueue_copy(self.queue, y.data, x.data, **box),
            y.get,
            only(data, index),
        )


class InCudaBindings:
    def __init__(self, device, stack):
        from cuda.bindings import driver

        self.driver, self._stack = driver, stack
        context = self._own("cuDevicePrimaryCtxRetain", None, device.handle)
        stack.callback(driver.cuDevicePrimaryCtxRelease, device.handle)
        self._call("cuCtxSetCurrent", context)
        self.stream = self._own("cuStreamCreate", "cuStreamDestroy", 1)

    def _call(self, name, *arguments):
        status, *results = getattr(self.driver, name)(*arguments)
        if status:
            raise RuntimeError(f"{name}: {status}")
        return results

    def _own(self, create, destroy, *arguments):
        (handle,) = self._call(create, *arguments)
        if destroy:
            self._stack.callback(getattr(self.driver, destroy), handle)
        return handle

    def drain(self):
        self._call("cuStreamSynchronize", self.stream)

    def _copier(self, sizes, pitch, target, source, corner=(0, 0)):
        """Each side is a kind of memory and its handle."""
        copy = self.driver.CUDA_MEMCPY2D()
        copy.WidthInBytes, copy.Height = sizes
        for side, (kind, handle) in ("dst", target), ("src", source):
            memory = getattr(self.driver.CUmemorytype, f"CU_MEMORYTYPE_{kind.upper()}")
            fields = {"MemoryType": memory, kind: handle, "Pitch": pitch}
            for name, value in (fields | {"XInBytes": corner[0], "Y": corner[1]}).items():
                setattr(copy, side + name, value)
        return lambda: self._call("cuMemcpy2DAsync", copy, self.stream)

    def _host_copies(self, data, place):
        out, pitch = np.zeros_like(data), data.strides[0]
        up = self._copier((pitch, len(data)), pitch, place, ("Host", data.ctypes.data))
        down = self._copier((pitch, len(data)), pitch, ("Host", out.ctypes.data), place)

        def download():
            down()
            self.drain()
            return out

        return up, download

    def _array(self, data):
        wanted = self.driver.CUDA_ARRAY_DESCRIPTOR()
        wanted.Height, wanted.Width = data.shape
        wanted.Format, wanted.NumChannels = self.driver.CUarray_format.CU_AD_FORMAT_FLOAT, 1
        return "Array", self._own("cuArrayCreate", "cuArrayDestroy", wanted)

    def upload(self, data, index):
        return repeated(*self._host_copies(data, self._array(data)), data)

    def download(self, data, index):
        upload, download = self._host_copies(data, self._array(data))
        upload()
        return repeated(download, download, data)

    def copy(self, data, index):
        x, y = (("Device", self._own("cuMemAlloc", "cuMemFree", data.nbytes)) for _ in "xy")
        self._host_copies(data, x)[0]()
        self._call("cuMemsetD8Async", y[1], 0, data.nbytes, self.stream)
        corner, sizes = corner_and_sizes(data, index)
        copy = self._copier(sizes, data.strides[0], y, x, corner)
        return repeated(copy, self._host_copies(data, y)[1], only(data, index))


class InCuPy:
    def __init__(self, device, stack):
        import cupy

        self.cupy = cupy
        stack.enter_context(cupy.cuda.Device(device.handle))
        self.drain = cupy.cuda.get_current_stream().synchronize

    def copy(self, data, index):
        x, y = self.cupy.asarray(data), self.cupy.zeros(data.shape, data.dtype)
        return repeated(lambda: y.__setitem__(index, x[index]), y.get, only(data, index))

    def gather(self, data, index):
        x = self.cupy.asarray(data)
        return repeated(lambda: x[index].get(), x[index].get, data[index])

    def launch(self, data, index):
        runtime, textures = self.cupy.cuda.runtime, self.cupy.cuda.texture
        pixel = textures.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
        array = textures.CUDAarray(pixel, *data.shape)
        array.copy_from(data)
        texture = textures.TextureObject(
            textures.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array),
            textures.TextureDescriptor((runtime.cudaAddressModeClamp,) * 2),
        )
        sample, out = self.cupy.RawKernel(SAMPLE, "sample"), self.cupy.zeros(SAMPLES, np.float32)
        x = np.float32(0.5)
        return repeated(lambda: sample((1,), (SAMPLES,), (texture, out, x)), out.get, data[0])
