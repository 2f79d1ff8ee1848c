import numpy as np

from thorflow.endpoint.drift import _of_classes, _of_numbers


def alarms(make, draw_validation, draw_today):
    count = 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        signal = make(draw_validation(random, 100))
        signal.add(draw_today(random, 300).tolist())
        count += signal.read().has_drifted
    return count


def classes(*shares):
    return lambda random, count: random.choice(list("abc"), count, p=shares)


def numbers(mean):
    return lambda random, count: random.normal(mean, 1, count)


def test_the_same_source_raises_no_alarm_and_another_does():
    assert alarms(_of_classes, classes(0.6, 0.3, 0.1), classes(0.6, 0.3, 0.1)) <= 1
    assert alarms(_of_classes, classes(0.6, 0.4, 0), classes(0.3, 0.4, 0.3)) >= 99
    assert alarms(_of_numbers, numbers(0), numbers(0)) <= 1
    assert alarms(_of_numbers, numbers(0), numbers(1)) >= 99


def test_a_few_answers_say_nothing():
    signal = _of_classes(np.array(["a", "b"]))
    signal.add(["a"] * 29)
    assert signal.read() is None
