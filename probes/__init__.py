"""The mathematics of probing: arrays in, arrays out.

The estimators load on first use, so that the other modules need neither scikit-learn nor numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probescope.probes.attention import AttentionPooled as AttentionPooled
    from probescope.probes.ccs import CCS as CCS
    from probescope.probes.last_token_logistic import LastTokenLogistic as LastTokenLogistic
    from probescope.probes.mean_difference import MeanDifference as MeanDifference
    from probescope.probes.mean_logistic import MeanLogistic as MeanLogistic
    from probescope.probes.sawmil import SawMIL as SawMIL
    from probescope.probes.supervised_pca import SupervisedPCA as SupervisedPCA
    from probescope.probes.svm import MulticlassSVM as MulticlassSVM
    from probescope.probes.ttpd import TTPD as TTPD

_MODULES = {
    "AttentionPooled": "attention",
    "CCS": "ccs",
    "LastTokenLogistic": "last_token_logistic",
    "MeanDifference": "mean_difference",
    "MeanLogistic": "mean_logistic",
    "MulticlassSVM": "svm",
    "SawMIL": "sawmil",
    "SupervisedPCA": "supervised_pca",
    "TTPD": "ttpd",
}

if not TYPE_CHECKING:  # a visible __getattr__ would let any misspelt name through mypy
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
