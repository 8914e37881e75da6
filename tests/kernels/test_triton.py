"""What can be checked of the Triton kernels with no GPU."""

import pytest

from tests.support import python

triton = pytest.importorskip("triton")

POINTERS = {"rowptr": "*i64", "col": "*i32", "rows": "*i64", "starts": "*i64"}
SCALARS = {
    "scale": "fp32",
    "add_scale": "fp32",
    "width": "i32",
    "size": "i64",
    "eps": "fp32",
    "seed": "i32",
    "COLUMNS": "constexpr",
}


def test_the_kernel_suite_passes_in_the_interpreter():
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/kernels/test_backends.py"
    assert " passed" in python(*arguments, TRITON_INTERPRET="1").stdout


@pytest.mark.parametrize(("architecture", "table"), [(80, "*fp32"), (90, "*bf16")])
@pytest.mark.parametrize("name", ["heads", "tails", "gather", "scatter", "perturb", "update"])
def test_compiles(name, architecture, table):
    from triton.backends.compiler import GPUTarget  # noqa: PLC0415

    from tgl_lightgcn.kernels.cuda import programs  # noqa: PLC0415

    program = getattr(programs, name)
    types = {**POINTERS, **SCALARS, "x": table, "addend": table}
    signature = {arg: types.get(arg, "*fp32") for arg in program.arg_names}
    source = triton.compiler.ASTSource(program, signature, {"COLUMNS": 64})
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": 2})
    assert f"sm_{architecture}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
