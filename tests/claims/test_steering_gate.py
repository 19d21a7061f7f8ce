import pytest

from fixtures.steering.cells import Cells
from fixtures.steering.choices import Choices


@pytest.mark.parametrize(("inputs_gained", "is_open"), [(1, False), (15, True)])
def test_one_lucky_generation_in_four_of_twelve_tasks_does_not_open_the_gate(inputs_gained, is_open):
    gains = [[(task < 4 and n < inputs_gained) / 3 for n in range(20)] for task in range(12)]
    rows = [{"task": t, "iid_mean": sum(own) / 20, "random_mean": 0} for t, own in enumerate(gains)]
    inputs = [{"task": t, "iid_mean": x, "random_mean": 0} for t, own in enumerate(gains) for x in own]
    cells = Cells(rows, Choices(), inputs)
    assert (cells.gain_over_random.interval[0] > 0) == is_open
