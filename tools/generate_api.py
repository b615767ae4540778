#!/usr/bin/env python3
"""Write, or check, the function tables in include/cudrive/api/generated.

A table holds names and version guards only. Signatures come from the user's own headers.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASES = "12.0 12.1 12.2 12.3 12.4 12.5 12.6 12.8 12.9 13.0 13.1 13.2 13.3 13.4 13.5".split()


@dataclass(frozen=True)
class Library:
    """One CUDA library: where its header comes from and what its declarations look like."""

    name: str
    header: str
    wheel: str
    declaration: str
    optional: bool = False
    since: str = RELEASES[0]
    cuda12_wheel: str = ""
    # For a library that counts its own versions: that of each release whose header we can get.
    versions: dict[str, str] = field(default_factory=dict)
    # The conda-forge package for each release that has no wheel.
    conda: dict[str, str] = field(default_factory=dict)

    def releases(self) -> list[str]:
        """The releases that its table is made from."""
        return list(self.versions) or RELEASES[RELEASES.index(self.since) :]

    def package(self, release: str) -> str:
        """The wheel with one release's header."""
        return (
            f"{self.cuda12_wheel or self.wheel}-cu12" if release.startswith("12.") else self.wheel
        )


LIBRARIES = (
    Library("driver", "cuda.h", "nvidia-cuda-runtime", r"\bCUresult\s+(?:CUDAAPI\s+)?(cu\w+)\s*\("),
    Library("nvrtc", "nvrtc.h", "nvidia-cuda-nvrtc", r"(?:\bnvrtcResult\s|\*)\s*(nvrtc\w+)\s*\("),
    Library(
        "nvjitlink",
        "nvJitLink.h",
        "nvidia-nvjitlink",
        r"\bnvJitLinkResult\s+(nvJitLink\w+)\s*\(",
        optional=True,
    ),
    Library(
        "nvvm",
        "nvvm.h",
        "nvidia-nvvm",
        r"(?:\bnvvmResult\s|\*)\s*(nvvm\w+)\s*\(",
        optional=True,
        cuda12_wheel="nvidia-cuda-nvcc",
    ),
    Library(
        "nvfatbin",
        "nvFatbin.h",
        "nvidia-nvfatbin",
        r"(?:\bnvFatbinResult\s|\*)\s*(nvFatbin\w+)\s*\(",
        optional=True,
        since="12.4",
    ),
    Library(
        "cufile",
        "cufile.h",
        "nvidia-cufile",
        r"\b(?:CUfileError_t|ssize_t|long|void)\s+(cuFile\w+)\s*\(",
        optional=True,
        versions={
            "12.1": "1.6",
            "12.2": "1.7",
            "12.4": "1.9",
            "12.6": "1.11",
            "12.8": "1.13",
            "12.9": "1.14",
            "13.0": "1.15",
            "13.1": "1.16",
            "13.2": "1.17",
            "13.3": "1.18",
            "13.4": "1.19",
            "13.5": "1.20",
        },
        conda=dict.fromkeys(["12.1", "12.2", "12.4"], "libcufile-dev"),
    ),
    Library(
        "nvml",
        "nvml.h",
        "nvidia-nvml-dev",
        r"(?:\bnvmlReturn_t\s+(?:DECLDIR\s+)?|\bchar\s*\*\s*)(nvml[A-Z]\w+)\s*\(",
        optional=True,
    ),
)


def preprocess(header: str, folder: Path, *flags: str) -> str:
    """Run g++'s preprocessor over one header, and drop the comments."""
    command = ["g++", "-std=c++20", "-xc++", "-E", "-P", *flags, "-I", str(folder)]
    command += ["-I", str(ROOT / "include"), "-"]
    text = subprocess.run(
        command, input=f"#include <{header}>\n", stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)


def declared(library: Library, folder: Path) -> set[str]:
    """The functions as the header spells them, before its macros rename any."""
    text = preprocess(library.header, folder, "-fdirectives-only")
    return set(re.findall(library.declaration, text))


def cuda_version(folder: Path) -> int:
    """The CUDA_VERSION of the headers in a folder."""
    found = re.search(r"#define CUDA_VERSION (\d+)", preprocess("cuda.h", folder, "-dM"))
    if found is None:
        sys.exit(f"{folder}/cuda.h defines no CUDA_VERSION")
    return int(found[1])


def download(library: Library, release: str, scratch: Path) -> bytes:
    """One release's header, from NVIDIA's wheel or else from conda-forge."""
    version = library.versions.get(release, release)
    if release in library.conda:
        command = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "--override-channels"]
        command += ["-c", "conda-forge", "--prefix", str(scratch / "conda")]
        subprocess.run([*command, f"{library.conda[release]}={version}"], check=True)
        return next(scratch.rglob(library.header)).read_bytes()

    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", "--dest", str(scratch)]
    subprocess.run([*command, f"{library.package(release)}=={version}.*"], check=True)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        return wheel.read(next(n for n in wheel.namelist() if n.endswith("/" + library.header)))


def fetch(release: str, cache: Path) -> Path:
    """Download one release's headers, unless the cache has them."""
    folder = cache / release
    folder.mkdir(parents=True, exist_ok=True)
    for library in LIBRARIES:
        if release in library.releases() and not (folder / library.header).exists():
            with tempfile.TemporaryDirectory() as scratch:
                (folder / library.header).write_bytes(download(library, release, Path(scratch)))
    return folder


def guard(present: list[bool], versions: list[int]) -> str:
    """The condition under which a function is declared; empty if it always is."""
    spans = []
    index = 0
    for there, run in groupby(present):
        end = index + len(list(run))
        if there:
            bounds = [f"CUDA_VERSION >= {versions[index]}"] if index > 0 else []
            bounds += [f"CUDA_VERSION < {versions[end]}"] if end < len(versions) else []
            spans.append(" && ".join(bounds))
        index = end
    return spans[0] if len(spans) == 1 else " || ".join(f"({span})" for span in spans)


def table(library: Library, folders: list[Path]) -> str:
    """The text of one library's table, from its headers in order of release."""
    versions = [cuda_version(folder) for folder in folders]
    names = [declared(library, folder) for folder in folders]
    rows = sorted(
        (guard([name in release for release in names], versions), name)
        for name in set[str]().union(*names)
    )
    lines = [
        f"// The functions of {library.header}, CUDA {library.releases()[0]} to {RELEASES[-1]}.",
        "// Written by tools/generate_api.py. Define CUDRIVE_FUNCTION(name), then include this.",
    ]
    for condition, group in groupby(rows, key=lambda row: row[0]):
        entries = [f"CUDRIVE_FUNCTION({name})" for _, name in group]
        lines += ["", f"#if {condition}", *entries, "#endif"] if condition else ["", *entries]
    return "\n".join(lines) + "\n"


def stream_dependent(folders: list[Path]) -> str:
    """The text of the list of the driver's functions that have a form for each default stream."""
    names = set[str]()
    for folder in folders:
        header = (folder / "cuda.h").read_text("utf-8")
        names.update(re.findall(r"__CUDA_API_PT(?:DS|SZ)\((cu\w+)\)", header))
    lines = [
        "// The functions of cuda.h that depend on the default stream, for the drop-in header.",
        "// Written by tools/generate_api.py.",
        *(f"#define CUDRIVE_DETAIL_LISTED_{name}(own) , own" for name in sorted(names)),
        "#define CUDRIVE_DETAIL_LISTED_cuGetProcAddress_v2(own) , own",
    ]
    return "\n".join(dict.fromkeys(lines)) + "\n"


def nvjitlink_exports(folders: list[Path]) -> str:
    """The text that names the export behind a function of each release's nvJitLink.h."""
    lines = [
        "// The export behind a function of nvJitLink.h, for the drop-in header.",
        "// Written by tools/generate_api.py.",
    ]
    for folder in folders:
        text = preprocess("nvJitLink.h", folder, "-fdirectives-only")
        [suffix] = set(re.findall(r"extern nvJitLinkResult\s+__nvJitLink[A-Za-z]+(\w+)\s*\(", text))
        lines += [
            f"#{'if' if folder == folders[0] else 'elif'} CUDA_VERSION / 10 == "
            f"{cuda_version(folder) // 10}",
            f"#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##{suffix}",
        ]
    return "\n".join([*lines, "#endif"]) + "\n"


def check(library: Library, folder: Path) -> bool:
    """Whether cudrive::api has exactly the functions that a folder's header declares."""
    # Our header includes NVIDIA's, from wherever a toolkit keeps it.
    ours = preprocess(f"cudrive/api/{library.name}.hpp", folder)
    wanted = set(re.findall(library.declaration, ours))
    # A function that is declared and then renamed can be called only by its new name.
    macros = preprocess(f"cudrive/api/{library.name}.hpp", folder, "-dM")
    wanted -= set(re.findall(r"^#define (\w+) \1_v\d+$", macros, re.MULTILINE))
    offered = set(re.findall(r"entry_point<decltype\(::\s*(\w+)\s*\)>", ours))
    if library.optional and not wanted and not (folder / library.header).exists():
        print(f"{folder / library.header}: absent")
        return not offered
    print(f"{folder / library.header}: {len(wanted & offered)} of {len(wanted)} functions")
    for name in sorted(wanted ^ offered):
        print(f"  {'missing from the table' if name in wanted else 'not declared'}: {name}")
    return bool(wanted) and wanted == offered


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check",
        nargs="+",
        metavar="FOLDER_OR_RELEASE",
        help="compare the tables with the headers in each folder, or of each release (12.0)",
    )
    parser.add_argument("--cache", type=Path, default=ROOT / ".deps" / "headers")
    arguments = parser.parse_args()

    if arguments.check:
        results = [
            check(library, fetch(place, arguments.cache) if place in RELEASES else Path(place))
            for place in arguments.check
            for library in LIBRARIES
            if place not in RELEASES or place in library.releases()
        ]
        return 0 if all(results) else 1

    everything = [fetch(release, arguments.cache) for release in RELEASES]
    texts = {
        library.name: table(library, [fetch(each, arguments.cache) for each in library.releases()])
        for library in LIBRARIES
    }
    texts["stream_dependent"] = stream_dependent(everything)
    texts["nvjitlink_exports"] = nvjitlink_exports(everything)
    for name, text in texts.items():
        (ROOT / "include" / "cudrive" / "api" / "generated" / f"{name}.inc").write_text(
            text, "utf-8"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
