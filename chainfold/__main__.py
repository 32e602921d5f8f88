import sys

from chainfold.cli.main import main

sys.exit(main())
