"""The progress bar of long plain fits."""

import sys
from typing import Any, NamedTuple

QUIET_SECONDS = 2.0


class Progress(NamedTuple):
    """Whether to show a bar: always, never, or (None) for long fits that someone is watching."""

    wanted: bool | None = None

    def bar(self, total: int, unit: str) -> Any:
        """Open a tqdm bar, for use as a context manager."""
        from tqdm import tqdm

        if self.wanted is not None:
            return tqdm(total=total, unit=unit, disable=not self.wanted)
        # A notebook's stderr is no terminal, which is all that tqdm's disable=None looks for.
        disable = False if "ipykernel" in sys.modules else None
        return tqdm(total=total, unit=unit, disable=disable, delay=QUIET_SECONDS, leave=False)
