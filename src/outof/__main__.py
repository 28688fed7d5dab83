"""`python -m outof`"""

import sys

from outof.cli import main

sys.exit(main())
