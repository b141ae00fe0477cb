import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The public data sets, which are not part of the repository."""
    folder = os.environ.get("DASKDECONV_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set DASKDECONV_DATA to the folder of public data sets")
    return Path(folder)
