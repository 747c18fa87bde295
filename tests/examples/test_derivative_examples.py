import numpy as np
import pytest

pytest.importorskip("scipy")
pytest.importorskip("matplotlib")

from examples import predator_prey, scipy_activation, survival_model


def test_the_predator_prey_fit_finds_the_true_rates(tmp_path):
    fit = predator_prey.main(tmp_path)
    assert fit.success
    assert (tmp_path / "predator_prey.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(fit.x, predator_prey.TRUE_RATES, rtol=0.03)


def test_the_network_trains_through_scipy_with_one_recording():
    losses = scipy_activation.main()
    assert losses[-1] < 0.005 < 0.1 < losses[0]
    assert scipy_activation.train.experimental_get_tracing_count() == 1


def test_the_standard_errors_are_the_spread_of_repeated_fits(capsys):
    estimates, errors = np.stack(
        [survival_model.fit(survival_model.simulate(500, seed)) for seed in range(60)], 1
    )
    np.testing.assert_allclose(estimates.mean(0), [*survival_model.TRUTH.values()], atol=0.03)
    np.testing.assert_allclose(errors.mean(0), estimates.std(0, ddof=1), rtol=0.3)
    survival_model.main()
    assert "log shape" in capsys.readouterr().out
