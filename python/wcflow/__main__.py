import sys

from wcflow_command import main

sys.exit(main())
