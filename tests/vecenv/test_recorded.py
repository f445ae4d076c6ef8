"""Each seed gives the transitions that it gave under the release that recorded them."""

import numpy as np
import pytest

from tests.record_transitions import FILE, KINDS, record


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_the_recorded_transitions(kind, workdir):
    with np.load(FILE) as file:
        expected = {name.partition(":")[2]: file[name] for name in file if name.startswith(f"{kind}:")}
    found = record(KINDS[kind])
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if name[0].isdigit():
            np.testing.assert_array_equal(found[name], value, err_msg=name, strict=True)
        else:  # means, which may be summed in another order
            np.testing.assert_allclose(found[name], value, rtol=1e-12, err_msg=name)
