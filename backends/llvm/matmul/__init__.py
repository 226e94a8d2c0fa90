"""Matrix products for generated code.

`plan` cuts a product into blocks at compile time, and writes down how in a table. The routines
that read the table are generic over sizes, and each is compiled once, when first needed: the
`driver` walks the blocks, `packing` copies awkward operands into order, and `tiles` multiplies.

The order of each sum depends on shapes and strides alone, so threads never change a result.
"""

from __future__ import annotations

from fnad.backends.llvm.builder import IRFunction, IRValue, Record
from fnad.backends.llvm.matmul.driver import task_routine
from fnad.backends.llvm.matmul.layout import CALL
from fnad.backends.llvm.matmul.plan import Product, make_plan
from fnad.backends.llvm.runtime.threads import parallel_for_address

__all__ = ["Product", "emit_matmul"]


def emit_matmul(function: IRFunction, product: Product, a: IRValue, b: IRValue, c: IRValue) -> None:
    """Emit `c = a @ b`, given pointers to the first elements. `c` must overlap neither operand."""
    if product.c_strides[1] != 1 or (product.n == 1 and product.c_strides[0] == 1):
        product, a, b = product.transposed(), b, a  # vectors run along the rows of c
    words, tasks = make_plan(product)
    call = Record(function.allocate("i64", len(CALL)), CALL)
    call["plan"], call["a"], call["b"], call["c"] = function.table(words), a, b, c
    task = function.constant("ptr", task_routine())
    if tasks == 1:
        function.call("void", task, call.pointer, function.constant("i64", 0))
    else:
        count = function.constant("i64", tasks)
        function.call("void", parallel_for_address(), task, call.pointer, count)
