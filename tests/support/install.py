"""`python -m tests.support.install`, as released: the test bed's installer."""

import sys

from loadtest.testbed.install import main

if __name__ == "__main__":
    main(sys.argv[1:])
