"""Times fer_lab and comparable libraries (peers), in one run on the same cores.

Each benchmark's last output line is JSON. If it has peers, `ratio` is the speedup over the fastest.
"""

import argparse
import json

from benchmarks import (
    commands,
    copies,
    detect,
    faces,
    load,
    optimizers,
    parity,
    population,
    search,
    smoothing,
    surrogate,
    train,
    video,
)

from fer_lab.cli.errors import exit_on_error

BENCHMARKS = {
    "commands": commands,
    "copies": copies,
    "detect": detect,
    "faces": faces,
    "load": load,
    "optimizers": optimizers,
    "parity": parity,
    "population": population,
    "search": search,
    "smoothing": smoothing,
    "surrogate": surrogate,
    "train": train,
    "video": video,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    for name, module in BENCHMARKS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__))
    arguments = parser.parse_args()
    with exit_on_error():
        result = BENCHMARKS[arguments.benchmark].measure(arguments)
    print(json.dumps({"benchmark": arguments.benchmark, **result}))


if __name__ == "__main__":
    main()
