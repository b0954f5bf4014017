"""`python -m fanwire` runs the command that was installed with this package."""

import os
import sys
from importlib.metadata import files
from typing import NoReturn


def main() -> NoReturn:
    for file in files("fanwire") or ():
        if file.name == "fanwire" and os.path.isfile(command := str(file.locate())):
            os.execv(command, ["fanwire", *sys.argv[1:]])
    sys.exit(
        "fanwire: error: the command is not where this installation has recorded it, "
        "as after pip install --target; install the wheel into a virtual environment"
    )


if __name__ == "__main__":
    main()
