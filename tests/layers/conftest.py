import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernel_call import call_kernel
from tests.support import HAS_COMPILER
from thorflow.layers.kernels import build, processor
from thorflow.layers.kernels.processor import ForOneDnn, Kind


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="module", params=["native", "onednn", "arm", 8, 16])
def call(request, libraries):
    """Calls a kernel of one back end or vector width. A list is a tensor of integers."""
    if not HAS_COMPILER:
        pytest.skip("There is no C++ compiler.")
    path = build.library()
    assert path, "The kernels did not build. The log says why."
    if request.param in (8, 16):  # as on AVX2 and AVX-512; the compiler emulates the width
        if request.param == 16 and build.has_bfloat16():
            pytest.skip("it is the native width")
        path = build.build(libraries, f"-DLANES={request.param}", "-O1")
    library = ctypes.CDLL(str(path))
    with ExitStack() as stack:
        stack.callback(library.omp_set_num_threads, library.omp_get_max_threads())
        run = partial(run_here, library)
        if request.param == "arm":
            run = stack.enter_context(emulated_arm(libraries))
        if request.param == "onednn":
            processor.use_onednn(path, ForOneDnn(Kind.ALL, Kind.ALL))
            stack.callback(processor.use_onednn, path, processor.choose_back_ends())

        def call(name, inputs, output_shapes, threads):
            outputs = [np.full(shape, np.nan, np.float32) for shape in output_shapes]
            tensors = [
                np.array(t, np.int32) if isinstance(t, list) else np.ascontiguousarray(t, "f4")
                for t in inputs
            ]
            run(name, tensors + outputs, threads)
            return outputs

        call.path = path
        call.back_end = request.param
        yield call


def run_here(library, name, tensors, threads):
    library.omp_set_num_threads(threads)
    call_kernel(library, name, *tensors)


@contextmanager
def emulated_arm(folder):
    compiler = "aarch64-linux-gnu-g++"
    if not (shutil.which(compiler) and shutil.which("qemu-aarch64")):
        pytest.skip("It needs Debian's g++-aarch64-linux-gnu and qemu-user.")
    kernels = build.build(folder, "-O1", cross_compiler=compiler)
    source = Path(__file__).with_name("kernel_server.cpp")
    subprocess.run([compiler, "-fopenmp", source, "-ldl", "-o", folder / "server"], check=True)
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", folder / "server", kernels]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, env={"OMP_WAIT_POLICY": "passive", **os.environ}, **pipes
    ) as arm:

        def run(name, tensors, threads):
            arm.stdin.write(
                name.encode().ljust(64, b"\0") + np.int64([threads, len(tensors)]).tobytes()
            )
            for tensor in tensors:
                arm.stdin.write(np.int64([tensor.ndim, *tensor.shape]).tobytes() + tensor.tobytes())
            arm.stdin.flush()
            for tensor in tensors:
                found = np.frombuffer(arm.stdout.read(tensor.nbytes), tensor.dtype)
                tensor[...] = found.reshape(tensor.shape)

        yield run
