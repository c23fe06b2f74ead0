"""What the benchmark scripts share: a clock, Markdown tables, and running the parts that were named."""

import io
import re
import subprocess
import sys
import time
from contextlib import redirect_stdout


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def with_peak(code, *arguments):
    """The numbers that code prints in a new process, and then its peak memory in MB. For Linux."""
    peak = 'print(int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1024)'
    return [*map(float, subprocess.check_output([sys.executable, "-c", code + peak, *arguments]).split())]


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


def fill(page, writers, *arguments):
    """Replace the table under each comment of a Markdown page that names one of these functions."""
    named = {writer.__name__: writer for writer in writers}

    def fresh(match):
        if match[1] not in named:
            return match[0]
        with redirect_stdout(io.StringIO()) as text:
            named[match[1]](*arguments)
        return f"<!-- {match[1]} -->\n{text.getvalue()}"

    page.write_text(re.sub(r"<!-- (\w+) -->\n\n(?:\|.*\n)*", fresh, page.read_text("utf-8")), "utf-8")
