import numpy as np

from examples import tour


def test_the_tour_gives_what_it_says(tmp_path):
    results = tour.main(tmp_path)

    assert results["compiled difference"] < 1e-3
    assert results["jacobian shape"] == (16, 2, 32)
    assert results["map_fn difference"] < 1e-4
    assert results["summed difference"] < 1e-3
    x = np.array([-1.0, 0.0, 2.0])
    np.testing.assert_allclose(results["softplus gradient"], 2 * (np.log1p(np.exp(x)) - 1) / (1 + np.exp(-x)))
    assert results["potential error"] < 0.03
    assert results["accuracy"] >= 0.95
    assert results["speed error"] < 0.01
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cable.png",
        "histogram.png",
        "wave_speed.png",
    ]
