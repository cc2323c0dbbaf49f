"""Intel oneDAL, through scikit-learn-intelex."""

import numpy as np
from sklearnex import ensemble

from benchmarks.contestants import Job, Unsupported, scikit_learn
from benchmarks.tables import Table


class Entry(scikit_learn.Entry):
    forests = ensemble

    def __init__(self, job: Job, table: Table) -> None:
        # It would hand missing values to scikit-learn without a word.
        if job.kind not in ("forest", "extra_trees") or np.isnan(table.X).any():
            raise Unsupported
        super().__init__(job, table)
