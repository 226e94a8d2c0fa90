"""Emits the loops that a user wrote, which must notice Ctrl-C without slowing down.

A function counts the work that it has done, and looks for signals when that reaches a limit. An
innermost loop runs in blocks of steps and counts between them, so its body holds no such code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fnad.backends.compiler.indices import are_fixed
from fnad.backends.compiler.loop_ir import stores_in
from fnad.backends.compiler.plan_ir import Kernel, Repeat, Step, walk
from fnad.backends.llvm.builder import IRValue, Local
from fnad.backends.llvm.frames import Frame
from fnad.backends.llvm.runtime.python_api import check_signals

WORK_BETWEEN_SIGNAL_CHECKS = 1 << 22
# What a step over a run-time length counts as, at least, since it may be very long.
_WORK_OF_UNKNOWN_LENGTH = WORK_BETWEEN_SIGNAL_CHECKS // 64
# Beyond this many statements, LLVM's loop passes take longer than a first call should.
_MOST_OPTIMISED_STORES = 200


def is_worth_optimising(step: Repeat) -> bool:
    """Whether LLVM's loop passes pay: they do for scalar code, and vector code is tight already."""
    steps = list(walk([step]))
    stores = [
        path for each in steps if isinstance(each, Kernel) for _, path in stores_in(each.body)
    ]
    innermost = [each for each in steps if isinstance(each, Repeat) and not _holds(each, Repeat)]
    return len(stores) <= _MOST_OPTIMISED_STORES and any(map(_is_scalar, innermost))


def _holds(step: Step, kind: type[Step]) -> bool:
    return any(isinstance(inner, kind) for block in step.blocks for inner in walk(block))


def _is_scalar(step: Repeat) -> bool:
    kernels = [each for each in walk(step.body) if isinstance(each, Kernel)]
    return not any(path for kernel in kernels for _, path in stores_in(kernel.body))


def has_run_time_work(step: Step) -> bool:
    """Whether `step.work` is only a guess, leaving aside the steps within it."""
    if isinstance(step, Kernel):
        loops = [loop for _, path in stores_in(step.body) for loop in path]
        return not are_fixed(loop.axis.extent for loop in loops)
    if isinstance(step, Repeat):
        return step.length is None
    return not all(buffer.is_fixed for buffer in step.reads)


def _counts_its_work(step: Step) -> bool:
    """Whether it is a loop that may run for long."""
    if not isinstance(step, Repeat):
        return False
    return step.work > WORK_BETWEEN_SIGNAL_CHECKS // 16 or any(map(has_run_time_work, walk([step])))


def _uncounted_work(steps: Sequence[Step]) -> int:
    def own(step: Step) -> int:
        if _counts_its_work(step):
            return 0
        if step.blocks and not isinstance(step, Repeat):
            return max(map(_uncounted_work, step.blocks))
        return max(step.work, _WORK_OF_UNKNOWN_LENGTH * has_run_time_work(step))

    return 1 + sum(map(own, steps))


def write_repeat(
    frame: Frame,
    step: Repeat,
    fuel: Local,
    write_body: Callable[[], None],
    leave_if: Callable[[IRValue], None],
) -> None:
    """`fuel` is the work that is left until the next look for signals."""
    function = frame.function
    count = frame.load(step.count) if step.count else function.constant("i64", step.length or 0)
    begun, end = (function.variable(value) for value in (function.constant("i64", 0), count))

    def run(stop: IRValue) -> None:
        with function.when(begun.get() < stop), function.repeat() as stop_if:
            number = begun.get()
            following = number.binary("add nuw nsw", 1)
            begun.set(following)
            frame.pointer(step.counter).store(following)
            frame.pointer(step.index).store(count - following if step.reverse else number)
            write_body()
            if step.flag:
                is_done = frame.pointer(step.flag).load("i8").equals(0)
                end.set(is_done.select(0, end.get()))
                stop_if(is_done)
            stop_if(following >= stop)

    def spend(work: IRValue) -> None:
        fuel.set(fuel.get() - work)
        with function.when(fuel.get() < 0, rarely=True):
            fuel.set(function.constant("i64", WORK_BETWEEN_SIGNAL_CHECKS))
            leave_if(check_signals(function))

    frame.pointer(step.counter).store(begun.get())
    if not _counts_its_work(step):
        return run(count)
    work = min(_uncounted_work(step.body), WORK_BETWEEN_SIGNAL_CHECKS)
    with function.repeat() as stop_if:
        first = begun.get()
        run(first + (count - first).intrinsic("smin", WORK_BETWEEN_SIGNAL_CHECKS // work))
        spend((begun.get() - first) * work)
        stop_if(begun.get() >= end.get())
