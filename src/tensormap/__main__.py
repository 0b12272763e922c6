"""`python -m tensormap` is the `tensormap` command."""

import sys

from tensormap._cli import main

sys.exit(main())
