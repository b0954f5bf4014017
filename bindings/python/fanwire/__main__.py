"""`python -m fanwire` runs the command that was installed with this package."""

import os
import sys
from importlib.metadata import files
from typing import NoReturn


def main() -> NoReturn:
    for file in files("fanwire") or ():
        if file.name == "fanwire":
            os.execv(str(file.locate()), ["fanwire", *sys.argv[1:]])
    sys.exit("this installation of fanwire lacks its command")


if __name__ == "__main__":
    main()
