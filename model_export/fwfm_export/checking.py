"""`fwfm publish --check`: scores a new model and the live one on the same labelled rows."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

import fwfm
from fwfm.bundle.manifest import Manifest
from fwfm.errors import FwfmError
from fwfm.folder.quality import refuse_worse
from fwfm_export.data import DataOptions, Paths, Table, open_table
from fwfm_export.evaluation import model_scores
from fwfm_export.scoring import scored, with_remembered_token
from fwfm_export.training.lineage import learnt_already

log = logging.getLogger(__name__)


class QualityCheck:
    """The `check` of `fwfm.publish`, on the labelled rows `data`. `options` are those of `DataOptions`."""

    def __init__(self, data: Paths, **options: Any) -> None:
        self._table = open_table(data, DataOptions.checked(options))  # once, as it may be a pipe

    def __call__(self, bundle: Path, live_bundle: Path | None) -> None:
        new = fwfm.load(bundle)
        learnt = learnt_already(new.manifest, self._table)
        if learnt:
            raise FwfmError(
                f"not published: the new model has learnt {learnt[0]}, so a check on it proves nothing; "
                "give rows that it has not seen, or leave out --check"
            )
        if live_bundle is None:
            model_scores(new, self._table_for(new.manifest))
            log.info("no version is live, so there is none to compare with")
            return

        live = fwfm.load(live_bundle)
        learnt = learnt_already(live.manifest, self._table)
        if learnt:
            log.warning("the live version has learnt %s, so this check favours it", learnt[0])
        rows = model_scores(new, self._table_for(new.manifest, live.manifest))
        live_scores = [scores for _, scores in scored(live, self._table_for(live.manifest))]
        refuse_worse(rows.outcomes, rows.probabilities, np.concatenate(live_scores))

    def _table_for(self, model: Manifest, other: Manifest | None = None) -> Table:
        """Rows keep their weights though only `other` remembers the column: `model` may have missed it."""
        options = with_remembered_token(self._table.options, model)
        if other and not (options.weight or model.weight_column):
            column = other.weight_column
            if column and column in self._table and column not in model.names:
                options = options.model_copy(update={"weight": column})
        return Table(self._table.sources, options)
