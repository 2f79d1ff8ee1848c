"""What the installed MindSpore says of Ascend, and what a saved graph asks of it."""

import functools
import re
from pathlib import Path

import mindspore as ms

from thorflow.cluster.launch import call_on_ranks

INSTALLED = Path(ms.__file__).parent
# They order a graph or arrange its values, and are no kernels.
STRUCTURE = {"Depend", "Load", "MakeTuple", "TupleGetItem", "UpdateState", "make_list"}
_NODE = re.compile(
    r"^ *%\d+\(.*?\) = (?:PrimFunc_)?(\w+).*\n *: \((.*)\) -> \((.*)\)$", re.MULTILINE
)
_TENSOR = re.compile(r"Tensor\[(\w+)\]\]?, \(([^()]*)\)")
_TYPES = {"Float32", "Float16", "BFloat16", "Int32", "Int64", "UInt8", "Bool"}
_MOST_AXES = 8  # of an aclnn tensor
# The floats that each operator may be given. One that is missing fails, until someone has looked
# it up. An operator that Thorflow needs only in float32 is held to that, whatever else it takes.
_TAKEN_BY = {
    "Float32 Float16 BFloat16": """
        Add AddN Argmax BatchMatMul BiasAdd BiasAddGrad Cast Concat Conv2D Conv2DBackpropFilter
        Conv2DBackpropInput Divs Erf Exp Gather MatMul Mul Muls Neg Pad PowTensorScalar RealDiv
        ReduceMean ReLU ReluGrad Reshape SplitWithSize Stack StridedSlice StridedSliceGrad SumExt
        Tile Transpose""",
    "Float32 Float16": """
        BatchNorm BatchNormGrad ExpandDims MaxPool MaxPoolGrad Slice Squeeze UnsortedSegmentSum
        Unstack""",
    "Float32": """
        Abs Adam AddScalar AllReduce ApplyMomentum Assign ClampScalar Div EqScalar Equal FillV2
        Floor Greater GreaterEqual IsFinite LayerNorm LayerNormGrad Less LessEqual Log Log1p
        LogSoftmax LogSoftmaxGrad MaskedFillScalar Maximum Minimum NMSWithMask OneHot Pow Reciprocal
        ReduceMax ReduceMin Rsqrt RsqrtGrad Select Sign Softmax SoftmaxBackward Split Sqrt Square
        Sub TensorMove TopK""",
    "": "LogicalAnd LogicalNot NotEqual",
}
_FLOATS = {name: set(kinds.split()) for kinds, names in _TAKEN_BY.items() for name in names.split()}
_PRODUCTS = re.compile("Conv2D|MatMul")


@functools.cache
def with_kernels():
    """By an aclnn kernel in the Ascend library, or an adapter to one of CANN's own operators."""
    library = (INSTALLED / "lib/plugin/libmindspore_ops_ascend.so").read_bytes()
    headers = (INSTALLED / "include").glob("**/ascend/res_manager/op_adapter/op_declare/*.h")
    adapters = re.findall(r"DECLARE_OP_ADAPTER\((\w+)\)", "".join(map(Path.read_text, headers)))
    return {*map(bytes.decode, re.findall(rb"\d([A-Z][A-Za-z0-9]*?)Ascend", library)), *adapters}


def is_declared(name):
    """Where MindSpore's manual lists platforms, it has the last word."""
    for public in (getattr(ms.ops, spelling, None) for spelling in (name, name.lower())):
        if platforms := re.search(r"Supported Platforms:\s*(``.*)", public.__doc__ or ""):
            return "Ascend" in platforms[1]
    return name in with_kernels()


def operators_of(function, job, ranks, folder):
    """Each one's name, and the types and shapes of the tensors that it takes and gives."""
    saving = {
        "MS_DEV_SAVE_GRAPHS": "1",
        "MS_DEV_SAVE_GRAPHS_PATH": str(folder),
        "MS_DEV_DUMP_IR_PASSES": "validate",
    }
    call_on_ranks(function, job, ranks, saving)
    text = "".join(map(Path.read_text, folder.rglob("*validate*.ir")))
    return {
        (name, tuple(_TENSOR.findall(takes)), tuple(_TENSOR.findall(gives)))
        for name, takes, gives in _NODE.findall(text)
        if name not in STRUCTURE
    }


def faults_of(operators):
    return sorted(
        {f"{name}: {fault}" for name, *tensors in operators if (fault := _fault(name, *tensors))}
    )


def _fault(name, takes, gives):
    if not is_declared(name):
        return "not declared for Ascend"
    for kind, shape in (*takes, *gives):
        if kind not in _TYPES:
            return kind
        if shape.count(",") >= _MOST_AXES or "-" in shape:
            return f"the shape {shape}"
    kinds = [kind for kind, _ in takes]
    if _PRODUCTS.search(name) and len({kind for kind in kinds if "Float" in kind}) > 1:
        return f"operands of {kinds}"
    if name == "BatchNorm" and (kinds[0] == "BFloat16" or set(kinds[1:]) != {"Float32"}):
        return f"inputs of {kinds}"
    if name not in _FLOATS:
        return "no rule for its types"
    if others := {kind for kind in kinds if "Float" in kind} - _FLOATS[name]:
        return f"it does not take {others.pop()}"
    return None
