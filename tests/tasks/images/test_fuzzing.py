from collections import Counter

from tests.tasks.images.fuzzing import Fuzzer


def test_damaged_inputs_are_read_or_refused(tmp_path):
    fuzzer = Fuzzer(tmp_path)
    outcomes = Counter(fuzzer.try_one(target, seed) for target in fuzzer.targets for seed in range(4))
    assert outcomes.keys() == {"read", "refused"}
