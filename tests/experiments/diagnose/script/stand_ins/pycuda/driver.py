import device


class Stream:
    handle = 7

    def synchronize(self):
        device.wait()


class Context:
    @staticmethod
    def synchronize():
        device.wait()


class Event:
    def record(self, stream):
        self.done = device.enqueue(0)

    def synchronize(self):
        device.wait(self.done)


def memcpy_htod_async(dest, src, stream=None):
    device.enqueue(device.COPY_S)


def memcpy_htod(dest, src):
    device.wait(device.enqueue(device.COPY_S))


memcpy_dtoh_async, memcpy_dtoh = memcpy_htod_async, memcpy_htod
