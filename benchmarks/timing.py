"""What the benchmark scripts share: a clock, Markdown tables, and running the parts that were named."""

import sys
import time


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings):
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def run_parts(*parts):
    named = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or named:
        named[name]()
