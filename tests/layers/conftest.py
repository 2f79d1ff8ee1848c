import ctypes

import numpy as np
import pytest

from tests.support import HAS_COMPILER
from thorflow.layers.kernels import build


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="module", params=["native", 4, 8, 16])
def call(request, libraries):
    """Calls a kernel at one vector width. A list is a tensor of integers."""
    if not HAS_COMPILER:
        pytest.skip("There is no C++ compiler.")
    path = build.library()
    assert path, "The kernels did not build. The log says why."
    if request.param != "native":  # as on NEON, AVX2 and AVX-512; the compiler emulates the width
        if request.param == 16 and build.has_bfloat16():
            pytest.skip("it is the native width")
        path = build.build(libraries, f"-DLANES={request.param}", "-O1")
    library = ctypes.CDLL(str(path))
    usual_threads = library.omp_get_max_threads()

    def call(name, inputs, output_shapes, threads):
        outputs = [np.full(shape, np.nan, np.float32) for shape in output_shapes]
        tensors = [
            np.array(t, np.int32) if isinstance(t, list) else np.ascontiguousarray(t, np.float32)
            for t in inputs
        ] + outputs
        shapes = [np.array(tensor.shape, np.int64) for tensor in tensors]
        pointers = ctypes.c_void_p * len(tensors)
        library.omp_set_num_threads(threads)
        getattr(library, name)(
            len(tensors),
            pointers(*(tensor.ctypes.data for tensor in tensors)),
            (ctypes.c_int * len(tensors))(*(tensor.ndim for tensor in tensors)),
            pointers(*(shape.ctypes.data for shape in shapes)),
            *(None, None, None),
        )
        return outputs

    call.path = path
    yield call
    library.omp_set_num_threads(usual_threads)
