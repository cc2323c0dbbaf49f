"""Intel oneDAL, through scikit-learn-intelex."""

import numpy as np
from sklearnex import ensemble, linear_model

from benchmarks.contestants import Job, Unsupported, scikit_learn
from benchmarks.tables import Table


class Entry(scikit_learn.Entry):
    forests = ensemble
    linear = linear_model

    def __init__(self, job: Job, table: Table) -> None:
        # It would hand these to scikit-learn without a word.
        if job.kind in ("adaboost", "bagged_softmax") or np.isnan(table.X).any():
            raise Unsupported
        super().__init__(job, table)
