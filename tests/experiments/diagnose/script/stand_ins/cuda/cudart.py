import device


def cudaMemcpyAsync(dst, src, count, kind, stream):
    device.enqueue(device.COPY_S)


def cudaStreamSynchronize(stream):
    device.wait()


def cudaDeviceSynchronize():
    device.wait()


def cudaEventCreateWithFlags(flags):
    return 0, []


def cudaEventRecord(event, stream):
    event.append(device.enqueue(0))


def cudaEventSynchronize(event):
    device.wait(event[0])


def cudaEventDestroy(event):
    event.clear()


def cudaStreamBeginCapture(stream, mode):
    device.capturing = True


def cudaStreamEndCapture(stream):
    device.capturing = False
