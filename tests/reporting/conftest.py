import pytest

import dalsegno
from tests.helpers import interrupted_after
from tests.recipes import REGRESSION


@pytest.fixture
def run(tmp_path):
    """A run that was restarted from step 3, and is stopped at step 9."""
    folder = tmp_path / "runs" / "<b>run &amp; %{y} <!--<script>"
    for step in (3, 9):
        with interrupted_after(step):
            dalsegno.train(REGRESSION, out=folder)
    return folder
