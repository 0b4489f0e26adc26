"""What the pooled model remembers of which choices make no difference."""

from random import Random

from nas_altcalc.searching.pooled.assessment import RunModel
from tests.pretend import Search
from tests.support import tiny


def test_remembered_spellings_are_those_found_for_each_trial_alone(tmp_path):
    rules = ["per_channel", "merged", "ring"]
    space = tiny(
        architecture={"channels": [1, 2], "joint_lstm": [False, True], "feedback": [False, True]},
        routing={
            "attention": rules,
            "language": {"hidden": rules, "cell": rules},
            "joint": ["from_language", "per_channel"],
            "merge": ["sum", "mean", "max"],
            "gates": ["cascaded", "scaled", "none"],
        },
    )
    policy, rng = Search(space, tmp_path).policy, Random(0)
    shared, choices = RunModel(policy.candidates, policy.log.metric), policy.candidates.distributions
    for _ in range(80):
        candidate = policy.candidates.at({key: rng.choice(choice.choices) for key, choice in choices.items()})
        if policy.is_new(candidate):
            trial = policy.add(candidate)
            assert shared.input_of(trial) == RunModel(policy.candidates, policy.log.metric).input_of(trial)
