#!/usr/bin/env python3
"""Check that every header compiles alone in both modes, and includes only what its folder may."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

INCLUDE = Path(__file__).resolve().parent.parent / "include"

# What each folder may include, besides itself and whatever those may.
LAYERS: dict[str, list[str]] = {
    "core": [],
    "loader": ["core"],
    "api": ["loader"],
    "callback": ["core"],
    "driver": ["api"],
    "lifetime": ["driver", "callback"],
    "gpu": ["lifetime"],
    "memory": ["gpu"],
    "kernel": ["memory"],
    "async": ["gpu"],
    "jit": ["gpu"],
    "texture": ["memory"],
    "ipc": ["memory"],
    "graph": ["kernel"],
    "batch": ["graph", "async"],
    "io": ["async", "memory"],
    "notify": ["async", "memory"],
    "interop": ["batch", "texture", "ipc", "jit", "notify", "io"],
    "sim": ["loader"],
}

# These are precompiled for the headers that include them anyway. That changes the order of a
# header's includes, and gives it nothing that it did not ask for.
COMMON = [
    "core/error.hpp",
    "core/hook_stack.hpp",
    "loader/entry_point.hpp",
    "driver/operation.hpp",
    "gpu/device.hpp",
    "memory/buffer.hpp",
    "async/detail/promise.hpp",
    "jit/image.hpp",
    "sim/detail/objects.hpp",
]

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]

PUBLIC = re.compile(
    r"(api/|interop/)?\w+\.hpp|sim/implementation\.hpp|callback/callback_registry\.hpp"
)

Graph = dict[str, set[str]]


def read_includes(*, definitions: bool = True) -> Graph:
    """The library's headers, each with those that it names: with its definitions, or without."""
    top = INCLUDE / "cudrive"
    includes: Graph = {}
    for path in sorted(top.rglob("*.hpp")):
        text = path.read_text("utf-8")
        if not definitions:
            text = text.partition("\n#if CUDRIVE_DEFINITIONS\n")[0]
        named = re.findall(r"^#include <cudrive/(.+\.hpp)>", text, re.MULTILINE)
        includes[str(path.relative_to(top))] = set(named)
    return includes


def closure(graph: Graph) -> Graph:
    """Each node with all that it reaches."""
    reached: Graph = {}
    for node in TopologicalSorter(graph).static_order():
        direct = graph.get(node, set())
        reached[node] = direct.union(*(reached[other] for other in direct))
    return reached


def layer(header: str) -> str:
    """A header's folder; empty for a front header, which may include any and none includes."""
    return header.partition("/")[0] if "/" in header else ""


def layering_faults(includes: Graph) -> list[str]:
    """A message for each include that its folder may not have."""
    allowed = closure({name: set(below) for name, below in LAYERS.items()})
    return [
        f"{header} may not include {other}"
        for header, others in includes.items()
        for other in sorted(others)
        if layer(header) and layer(other) not in {layer(header), *allowed[layer(header)]}
    ]


def static_faults() -> list[str]:
    """A message for each static variable that plugins would share in one mode and not the other.

    Error categories are exempt, since they are compared by name.
    """
    body = re.compile(r"(?ms)^(?:\[\[[^\n]*\]\] )?CUDRIVE_(?:OUT_OF_LINE|INLINE) .*?^\}")
    variable = re.compile(r"^ +static (?!constexpr|detail::lasting_category).*", re.MULTILINE)
    return [
        f"{path.name}: move this into an inline function: {line.strip()}"
        for path in sorted(INCLUDE.rglob("*.hpp"))
        for function in body.findall(path.read_text("utf-8"))
        for line in variable.findall(function)
    ]


def compile_faults(reached: Graph, wanted: set[str], flags: list[str], scratch: Path) -> list[str]:
    """The compiler's complaints about each header that does not compile alone."""
    compiler = ["g++", "-std=c++20", *WARNINGS, "-Winvalid-pch", "-I", str(INCLUDE), *flags]
    common = set(COMMON) if len(wanted) > len(COMMON) else set()

    def compile_one(header: str, *arguments: str) -> str:
        source = scratch / header
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(f"#include <cudrive/{header}>\n", encoding="utf-8")
        done = subprocess.run(
            [*compiler, *arguments, str(source)], capture_output=True, text=True, check=False
        )
        return f"{header} does not compile alone:\n{done.stderr}" if done.returncode else ""

    def check(header: str) -> str:
        usable = sorted(reached[header] & common, key=lambda other: len(reached[other]))
        prefix = ["-include", str(scratch / usable[-1])] if usable else []
        return compile_one(header, *prefix, "-fsyntax-only", "-xc++")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = list(pool.map(lambda header: compile_one(header, "-xc++-header"), common))
        faults += pool.map(check, sorted(wanted - common))
    return [fault for fault in faults if fault]


def code_faults(fronts: list[str], flags: list[str], scratch: Path) -> list[str]:
    """A message if a file that only includes these has code, which every file would then have."""
    source = "".join(f"#include <cudrive/{header}>\n" for header in fronts)
    output = scratch / "unused.o"
    command = ["g++", "-std=c++20", "-DCUDRIVE_SIM_SEPARATE", "-I", str(INCLUDE), *flags]
    subprocess.run(
        [*command, "-c", "-o", output, "-xc++", "-"], input=source, text=True, check=True
    )
    size = output.stat().st_size
    return [f"the headers alone compile to {size} bytes"] if size > 8192 else []


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cuda_headers", help="the folder with cuda.h")
    parser.add_argument(
        "--public", action="store_true", help="compile alone only the headers that users include"
    )
    arguments = parser.parse_args()
    cuda_headers: str = arguments.cuda_headers

    # From CUDA 13, CCCL has a folder of its own.
    flags = ["-idirafter", cuda_headers, "-idirafter", f"{cuda_headers}/cccl"]

    includes = read_includes()
    faults = layering_faults(includes) + static_faults()
    wanted = {name for name in includes if not arguments.public or PUBLIC.fullmatch(name)}
    # The suite compiles these: the first where stdexec is installed.
    wanted -= {"interop/stdexec.hpp", "implementation.hpp"}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            apart = closure(read_includes(definitions=False))
            faults += compile_faults(apart, wanted, ["-DCUDRIVE_SEPARATE", *flags], Path(scratch))
            # All that the other mode adds is in the headers that cudrive.hpp reaches.
            whole = closure(includes)
            faults += compile_faults(whole, wanted & whole["cudrive.hpp"], flags, Path(scratch))
            faults += code_faults(
                [name for name in wanted if not layer(name)], flags, Path(scratch)
            )
    except CycleError as cycle:
        faults.append(f"headers include each other: {', '.join(cycle.args[1])}")
    print(
        *faults,
        f"{len(wanted)} of {len(includes)} headers compiled, {len(faults)} faults",
        sep="\n",
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
