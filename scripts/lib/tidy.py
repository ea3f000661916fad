#!/usr/bin/env python3
"""Usage: tidy.py BUILD_FOLDER SOURCE...

Runs clang-tidy on the sources, from the top of the checkout. It spends much of its time in the
headers of the standard library and GoogleTest, so the sources of one folder and target are joined
into one translation unit. Their text is pasted, not included, because the static analyzer and
several checks look only at the main file. Sources whose names clash go into separate units.
"""

import bisect
import collections
import concurrent.futures
import dataclasses
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

# A change to a macro makes readability-duplicate-include forget the includes that it has seen.
SEPARATOR = "#undef RDMIO_NEXT_SOURCE\n#define RDMIO_NEXT_SOURCE\n"
MOST_SOURCES_PER_UNIT = 16  # so that the last unit to finish leaves no processor idle for long

# How far the static analyzer follows each function. With its default, 225,000 steps, the branches of
# GoogleTest's assertions cost it about 3 s for each test.
ANALYZER_STEPS = 40_000
ANALYZER_STEPS_IN_TESTS = 5_000


@dataclasses.dataclass(frozen=True)
class Group:
    """What sources must have in common to be joined."""

    folder: Path
    target: str
    working_folder: str
    flags: tuple


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, text=True, errors="replace", check=False,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


class Unit:
    """A generated file that holds the text of several sources."""

    numbers = itertools.count()

    def __init__(self, scratch, group, sources):
        self.group, self.sources = group, sources
        self.path = scratch / f"unit{next(self.numbers)}.cpp"
        # Warnings are left to the builds: here one source's names would shadow another's.
        self.flags = [*group.flags, "-w", "-iquote", str(group.folder)]
        self.lines_before = []
        text = ""
        for source in sources:
            text += SEPARATOR
            self.lines_before.append(text.count("\n"))
            text += source.read_text(encoding="utf-8") + "\n"
        self.path.write_text(text, encoding="utf-8")
        self.location = re.compile(re.escape(str(self.path)) + r":(\d+)")

    def origin(self, line):
        index = max(bisect.bisect_left(self.lines_before, int(line)) - 1, 0)
        return self.sources[index], int(line) - self.lines_before[index]

    def clashing_sources(self):
        """The sources that do not compile behind the others. The first never counts as one."""
        if len(self.sources) == 1:
            return []
        parse = run("clang++-19", *self.flags, "-fsyntax-only", "-ferror-limit=0", self.path,
                    cwd=self.group.working_folder)
        if parse.returncode == 0:
            return []
        errors = re.findall(self.location.pattern + r":\d+: (?:fatal )?error", parse.stdout)
        blamed = {self.origin(line)[0] for line in errors}
        later = self.sources[1:]
        return [source for source in later if source in blamed] or later[len(later) // 2:]

    def tidy(self):
        """Whether the unit is clean, and the findings, at their places in the sources."""
        config = next(file for folder in self.sources[0].parents
                      if (file := folder / ".clang-tidy").exists())
        is_test = self.group.folder.is_relative_to(Path("tests").resolve())
        steps = ANALYZER_STEPS_IN_TESTS if is_test else ANALYZER_STEPS
        result = run("clang-tidy-19", "--quiet", f"--config-file={config}", self.path, "--",
                     *self.flags, "-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={steps}",
                     cwd=self.group.working_folder)
        output = self.location.sub(lambda at: "%s:%d" % self.origin(at[1]), result.stdout)
        output = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", output)
        output = re.sub(r"(?m)^ *\d* \| ", "    ", output)  # the margin has the unit's line numbers
        return result.returncode == 0, output


def read_groups(build):
    """Maps each source in the compile database to its group."""
    groups = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        source = Path(entry["file"]).resolve()
        words = shlex.split(entry["command"])
        output = words.index("-o")  # CMake ends each command with: -o OBJECT -c SOURCE
        target = re.search(r"CMakeFiles/(.+?)\.dir/", words[output + 1])[1]
        groups.setdefault(source, Group(source.parent, target, entry["directory"],
                                        tuple(words[1:output])))
    return groups


def batches(groups, sources):
    """The (group, sources) pairs to check, largest first."""
    members = collections.defaultdict(list)
    for source in sorted(sources):
        members[groups[source]].append(source)
    result = []
    for group, files in members.items():
        parts = -(-len(files) // MOST_SOURCES_PER_UNIT)
        result += [(group, files[part::parts]) for part in range(parts)]
    return sorted(result, key=lambda batch: -sum(file.stat().st_size for file in batch[1]))


def check(scratch, group, sources):
    """Prints the findings in the sources, and returns whether there were none."""
    start = time.monotonic()
    unit = Unit(scratch, group, sources)
    while clashing := unit.clashing_sources():
        unit = Unit(scratch, group, [source for source in unit.sources if source not in clashing])
    clean, output = unit.tidy()
    print(f"{time.monotonic() - start:4.0f} s  {os.path.relpath(group.folder)} ({group.target}): "
          f"{len(unit.sources)} of {len(sources)} sources\n{output}", end="", flush=True)
    rest = [source for source in sources if source not in unit.sources]
    return (check(scratch, group, rest) if rest else True) and clean


def main(build, *sources):
    groups = read_groups(build)
    unbuilt = [source for source in sources if source not in groups]
    for source in unbuilt:
        print(f"{source}: error: no CMake target builds this file", flush=True)

    scratch = build / "units"
    scratch.mkdir(exist_ok=True)
    work = batches(groups, set(sources) - set(unbuilt))
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(lambda batch: check(scratch, *batch), work))
    return 0 if all(clean) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main(*(Path(path).resolve() for path in sys.argv[1:])) if sys.argv[2:] else __doc__)
