import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from probescope.probes.did import difference_in_differences


@pytest.mark.parametrize("statements", [2, 7, 100])
def test_equals_ols_with_errors_clustered_by_statement(statements):
    rng = np.random.default_rng(statements)
    cells = rng.normal([0.5, -0.2, 0.1, 0.3], 1, (statements, 4)) + rng.normal(size=(statements, 1))
    rows = pd.DataFrame(
        {
            "change": cells.ravel(),
            "correct": [1, 1, 0, 0] * statements,
            "plus": [1, 0, 1, 0] * statements,
            "statement": np.repeat(range(statements), 4),
        }
    )
    ols = smf.ols("change ~ correct * plus", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows["statement"]}, use_t=True
    )
    did = difference_in_differences(cells)
    assert [did.beta0, did.beta1, did.beta2, did.beta3] == pytest.approx(ols.params.tolist())
    assert did.standard_error == pytest.approx(ols.bse.iloc[3])
    assert did.p_value == pytest.approx(ols.pvalues.iloc[3])
    assert [did.low, did.high] == pytest.approx(ols.conf_int().iloc[3].tolist())
    assert did.nie == pytest.approx(abs(ols.params.iloc[3]) / np.sqrt(ols.mse_resid))


@pytest.mark.parametrize("cells", [[[4.0, 1.0, 2.0, 1.0]], [[2.0, 0.0, 0.0, 0.0]] * 5])
def test_differences_that_do_not_vary_give_no_interval(cells):
    did = difference_in_differences(np.array(cells))
    assert did.beta3 == 2
    assert did.low is did.p_value is did.nie is None
