import sys

from tenancy_admin.cli import main

sys.exit(main())
