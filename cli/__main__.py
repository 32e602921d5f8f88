import sys

from chainfold.cli import main

sys.exit(main())
