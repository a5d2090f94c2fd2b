"""`nnferry.gaps`: will this model run on that back end, and if not, what is missing?"""

from __future__ import annotations

from nnferry.api.storage import check_model
from nnferry.backends.catalog import find_back_end
from nnferry.gap_report.analysis import report_on
from nnferry.gap_report.results import TargetReport
from nnferry.ir import Model
from nnferry.options import PathLike


def gaps(model: Model, target: PathLike) -> TargetReport:
    """Judge each operator of a loaded model for a back end, given by its name or by a target file."""
    check_model(model)
    return report_on(model, model.label, [find_back_end(target)]).targets[0]
