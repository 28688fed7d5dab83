"""`python -m outof`"""

import sys

from outof.cli import program

sys.exit(program())
