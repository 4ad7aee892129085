"""Times one sample through an ONNX file on one thread, with bound buffers so that Python adds as little as it can."""

import sys

import numpy as np
import onnxruntime
from timing import report, time_us


def main(name: str, path: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")  # as cotan does
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    x, y = (
        np.random.default_rng(0).normal(size=end.shape).astype(np.float32)
        for end in session.get_inputs() + session.get_outputs()
    )
    binding = session.io_binding()
    binding.bind_cpu_input(session.get_inputs()[0].name, x)
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, np.float32, y.shape, y.ctypes.data)
    report(name, time_us(lambda: session.run_with_iobinding(binding)))


if __name__ == "__main__":
    main(*sys.argv[1:])
