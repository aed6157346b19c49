import device


class Runtime:
    def deserialize_cuda_engine(self, data):
        return ICudaEngine()


class ICudaEngine:
    def create_execution_context(self):
        return IExecutionContext()


class IExecutionContext:
    def execute_v2(self, bindings):
        device.wait(device.enqueue(device.INFER_S))

    def execute_async_v2(self, bindings, stream_handle):
        device.enqueue(device.INFER_S)

    def execute_async_v3(self, stream_handle):
        device.enqueue(device.INFER_S)
