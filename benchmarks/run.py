"""Run every benchmark, or those named. Each prints its ratios to peers as Markdown tables."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import main

if __name__ == "__main__":
    scripts = sorted(Path(__file__).parent.glob("bench_*.py"))
    run = partial(subprocess.run, check=True)
    names = {path.stem.removeprefix("bench_"): path for path in scripts}
    main({name: partial(run, [sys.executable, path]) for name, path in names.items()}, __doc__)
