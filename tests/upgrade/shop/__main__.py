"""`python -m shop MODULE:FUNCTION...` calls those functions of the project, in order."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name

import django

import smith_django

# An editable install could otherwise stand in for the first release, and the test would prove nothing.
assert Path(smith_django.__file__).parents[1].samefile(os.environ["SHOP_SOURCE"]), smith_django.__file__

django.setup()
for name in sys.argv[1:]:
    resolve_name(f"shop.{name}")()
