import sys

from vfs.cli.main import main

sys.exit(main())
