"""The metric of quickstart.yaml and captions.yaml."""

import re


def says_red(reply: str) -> bool:
    return bool(re.search(r"\bred\b", reply, re.IGNORECASE))
