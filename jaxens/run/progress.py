"""The progress bar of long plain fits."""

import sys
from typing import Any

QUIET_SECONDS = 2.0


def bar(wanted: bool | None, n_members: int) -> Any:
    """Open a tqdm bar that shows always, never, or (None) in a long fit that someone watches."""
    from tqdm import tqdm

    if wanted is not None:
        return tqdm(total=n_members, unit="member", disable=not wanted)
    # A notebook's stderr is no terminal, which is all that tqdm's disable=None looks for.
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(total=n_members, unit="member", disable=disable, delay=QUIET_SECONDS, leave=False)
