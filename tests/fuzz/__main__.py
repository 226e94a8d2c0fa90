"""`python -m tests.fuzz START STOP` checks those seeds. Given one seed, it explains that."""

import argparse
import collections
import dataclasses
import multiprocessing
import random
import re
import signal
import sys

from tests.fuzz.checks import check, draw_case

SECONDS_FOR_ONE = 60


def case_of(seed):
    return draw_case(random.Random(seed))


def work(make_case, items, pipe):
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_ONE)
        case = make_case(item)
        try:
            result = check(case)
        except Exception as error:
            result = f"failed: {type(error).__name__}: " + str(error).partition("\n")[0][:150]
        pipe.send((result, hash(case.program.source)))


def outcomes(make_case, items):
    """The result of each case, and a hash of its program. A crash or a hang costs one case."""
    while items:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        child = context.Process(target=work, args=(make_case, items, theirs), daemon=True)
        child.start()
        theirs.close()
        try:
            while items:
                items = items[1:]
                yield ours.recv()
        except EOFError:
            yield "crashed", None
        finally:
            child.kill()
            child.join()


def campaign(seeds):
    counts, programs = collections.Counter(), set()
    for seed, (result, program) in zip(seeds, outcomes(case_of, seeds)):
        counts[result.partition(":")[0]] += 1
        programs.add(program)
        if result != "agreed":
            print(seed, result, flush=True)
        if counts.total() % 500 == 0 or seed == seeds[-1]:
            print(f"# to {seed}: {len(programs)} distinct programs, {dict(counts)}", flush=True)
    return not (counts["failed"] or counts["crashed"])


def simpler(case):
    """Cases with one layer, one statement or one result less."""
    for i in range(len(case.stack)):
        yield dataclasses.replace(case, stack=case.stack[:i] + case.stack[i + 1 :])
    source = case.program.source
    parts = [*re.compile(r" \w+,").finditer(source, source.rindex("return"))]
    for depth in (4, 8, 12):
        parts += re.finditer(rf"(?m)^ {{{depth}}}(?!return| ).*\n( {{{depth + 1}}}.*\n)*", source)
    for part in parts:
        shorter = source[: part.start()] + source[part.end() :]
        yield dataclasses.replace(case, program=dataclasses.replace(case.program, source=shorter))


def explain(seed):
    """Print the shortest form of a case that fails in the same way, and run that here."""

    def kinds(cases):
        return (result.split(":")[:3] for result, _ in outcomes(lambda case: case, cases))

    case = smaller = case_of(seed)
    (failure,) = kinds([case])
    while smaller and failure[0] in ("failed", "crashed"):
        case, candidates = smaller, list(simpler(smaller))
        smaller = next(
            (c for c, kind in zip(candidates, kinds(candidates)) if kind == failure), None
        )
    print(case, flush=True)
    print(check(case))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    options = parser.parse_args()
    if options.stop is None:
        explain(options.start)
    else:
        sys.exit(not campaign(range(options.start, options.stop)))
