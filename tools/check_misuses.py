#!/usr/bin/env python3
"""Check that common misuses fail to compile, each with a message of the library's own."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "tests/survival/misuses.cpp"
PLACE = re.compile(rf"{re.escape(SOURCE.name)}:(\d+):")
ERROR = re.compile(r"\berror: ")


def expectations() -> dict[int, str]:
    """For each marked line, a pattern for one line of the compiler's output."""
    patterns = {}
    for number, line in enumerate(SOURCE.read_text("utf-8").splitlines(), 1):
        if found := re.search(r"; +// says: (.+)", line):
            patterns[number] = rf"error: .*cudrive: .*{re.escape(found[1])}"
        elif found := re.search(r"; +// shows: (\w+)", line):
            patterns[number] = f"{found[1]}|has been explicitly deleted"  # clang shows that line
        elif found := re.search(r"; +// concept: (\w+)", line):
            patterns[number] = rf"(satisfaction of|does not satisfy|because) '[\w:]*\b{found[1]}\b"
    return patterns


def diagnose(command: list[str], text: str = "") -> list[str]:
    """What the compiler says."""
    run = subprocess.run(
        command, input=text, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"}
    )
    return run.stderr.splitlines()


def by_line(output: list[str], clang: bool) -> dict[int, str]:
    """The messages that each line of the source led to; 0 has those that name none."""
    # g++ names the line ahead of an error inside a template, and clang in a note after it.
    starts = ERROR if clang else PLACE
    groups = [""]
    for line in output:
        if starts.search(line):
            groups.append("")
        groups[-1] += line + "\n"
    messages: dict[int, str] = defaultdict(str)
    for group in groups:
        place = PLACE.search(group)
        messages[int(place[1]) if place else 0] += group
    return messages


def check_misuses(compiler: list[str]) -> list[str]:
    version = subprocess.run([*compiler, "--version"], capture_output=True, text=True).stdout
    clang = "clang" in version
    # Source lines are not shown, since a marker would match itself.
    flags = (
        ["-ferror-limit=0", "-fno-caret-diagnostics"] if clang else ["-fno-diagnostics-show-caret"]
    )
    output = diagnose([*compiler, "-std=c++20", "-fsyntax-only", "-w", *flags, str(SOURCE)])
    messages = by_line(output, clang)
    expected = expectations()
    problems = [
        f"{SOURCE}:{number}: expected /{pattern}/, and got:\n{messages[number] or 'nothing'}"
        for number, pattern in expected.items()
        if not re.search(pattern, messages[number])
    ]
    problems += [
        f"{SOURCE}:{number}: unexpected:\n{text}"
        for number, text in messages.items()
        if number not in expected and ERROR.search(text)
    ]
    print(f"{len(expected)} misuses")
    return problems


def check_old_standard(compiler: list[str]) -> list[str]:
    """As C++17, the first error from any front header must be ours."""
    top = ROOT / "include"
    problems = []
    headers = {*top.glob("cudrive/*.hpp"), top / "cudrive/api/driver.hpp"}
    for header in sorted(headers - {top / "cudrive/device_sender.hpp"}):  # kernels may be older
        output = diagnose(
            [*compiler, "-std=c++17", "-Wfatal-errors", "-fsyntax-only", "-w", "-xc++", "-"],
            f"#include <{header.relative_to(top)}>\n",
        )
        first = next(filter(ERROR.search, output), "no error")
        if "cudrive needs C++20" not in first:
            problems.append(f"{header}, as C++17: {first}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="CXX names the compiler.")
    parser.add_argument("cuda_include", help="the folder of cuda.h")
    compiler = shlex.split(os.environ.get("CXX", "g++"))
    cuda = parser.parse_args().cuda_include
    compiler += [f"-I{ROOT / 'include'}", "-idirafter", cuda, "-idirafter", f"{cuda}/cccl"]
    problems = check_misuses(compiler) + check_old_standard(compiler)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
