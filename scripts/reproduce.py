"""Runs a paper's study, and draws its figures and tables. Repeating the command resumes it.

  python scripts/reproduce.py all scale=smoke
  python scripts/reproduce.py iwoa_cnn dogs=my_dogs
  python scripts/reproduce.py ebagging faces=ckplus48,my_faces dry_run=true

  scale=smoke|quick|paper   quick by default
  dogs=, faces=             datasets, directories or tables that replace the paper's
  only=STEP,STEP            run these steps, and draw all that are finished
  seeds=N                   replaces each step's number of seeds
  out=DIR                   results/studies by default
  dry_run=true              print the estimate, and stop

Any other key, such as workers=4 or executor.gpus=1, is passed to every run.
"""

import argparse
import signal
from pathlib import Path

from fer_lab.cli.errors import exit_on_error

STUDY_DIRECTORY = Path(__file__).resolve().parents[1] / "experiments"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    study_names = ", ".join(sorted(path.stem for path in STUDY_DIRECTORY.glob("*.yaml")))
    parser.add_argument("study", help=f"all, {study_names}, or the path of a study file")
    parser.add_argument("settings", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    # Deferred, so that --help does not wait for these imports.
    from fer_lab.cli.reproduce import reproduce_studies
    from fer_lab.cli.study_request import read_request

    with exit_on_error():
        reproduce_studies(read_request(arguments.study, arguments.settings, STUDY_DIRECTORY))


if __name__ == "__main__":
    main()
