"""`python -m tests.fuzz START STOP` checks those seeds. Given one seed, it explains that."""

import argparse
import collections
import multiprocessing
import random
import re
import signal
import sys

from tests.fuzz import checks, python_checks

SECONDS_FOR_ONE = 60


def work(check, make_case, items, pipe):
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_ONE)
        case = make_case(item)
        try:
            result = check(case)
        except Exception as error:
            result = f"failed: {type(error).__name__}: " + str(error).partition("\n")[0][:150]
        pipe.send((result, hash(str(case))))


def outcomes(check, make_case, items):
    """The result of each case, and a hash of its program. A crash or a hang costs one case."""
    while items:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        child = context.Process(target=work, args=(check, make_case, items, theirs), daemon=True)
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


def campaign(fuzzer, seeds):
    case_of = lambda seed: fuzzer.draw_case(random.Random(seed))
    counts, programs = collections.Counter(), set()
    for seed, (result, program) in zip(seeds, outcomes(fuzzer.check, case_of, seeds)):
        counts[result.partition(":")[0]] += 1
        programs.add(program)
        if result != "agreed":
            print(seed, result, flush=True)
        if counts.total() % 500 == 0 or seed == seeds[-1]:
            print(f"# to {seed}: {len(programs)} distinct programs, {dict(counts)}", flush=True)
    return not (counts["failed"] or counts["crashed"])


def explain(fuzzer, seed):
    """Print the shortest form of a case that fails in the same way, and run that here."""

    def kinds(cases):
        results = outcomes(fuzzer.check, lambda case: case, cases)
        return (re.sub(r"-?\d\w*", "", result).split(":")[:3] for result, _ in results)

    case = smaller = fuzzer.draw_case(random.Random(seed))
    (failure,) = kinds([case])
    while smaller and failure[0] != "agreed":
        case = smaller
        candidates = sorted(fuzzer.simpler(case), key=lambda each: len(str(each)))
        smaller = next(
            (c for c, kind in zip(candidates, kinds(candidates)) if kind == failure), None
        )
    print(case, flush=True)
    print(fuzzer.check(case))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--python", action="store_true", help="write plain Python, not fnad.lax")
    options = parser.parse_args()
    fuzzer = python_checks if options.python else checks
    if options.stop is None:
        explain(fuzzer, options.start)
    else:
        sys.exit(not campaign(fuzzer, range(options.start, options.stop)))
