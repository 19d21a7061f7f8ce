"""Check every causal family of the installed transformers against hooks written by hand."""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

from transformers.utils import logging

from tests.families import table
from tests.families.check import check_family
from tests.families.shrink import FAMILIES, VARIANTS
from tests.tiny import tiny_tokenizer


def main():
    parser = argparse.ArgumentParser("python -m tests.families", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY", help="by default all, for the manual's table")
    names, known = parser.parse_args().names, sorted([*FAMILIES, *VARIANTS])
    if unknown := [name for name in names if name not in known]:
        parser.error(f"transformers has no causal family {unknown[0]!r}")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.simplefilter("ignore")

    tokenizer, outcomes = tiny_tokenizer(), []
    for name in names or known:
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(found := check_family(name, tokenizer, Path(folder)))
        print(f"{name}: {found.state}: {' '.join(found.detail.split())[:200]}", flush=True)
    print(table.tally(outcomes))
    if not names:
        table.write(outcomes)
    return any(outcome.state == "wrong" for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
