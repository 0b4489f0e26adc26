"""A plain decoder for any routing, read straight from the rules' names, and helpers to compare with it."""

import torch
from hypothesis import strategies as st

from nas_altcalc import build_model
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.space.overlay import overlay
from nas_altcalc.tasks.grounded.classes import Classes, Name
from nas_altcalc.tasks.grounded.proposals import Proposals
from tests.nn.other_cells import CELLS, MERGES, weights_under

VOCAB, FEATURES = 11, 7
NAMES = [("dog", 0), ("cat", 1), ("zebra", 2), ("puppy", 0), ("foal", 2), ("pug", 0)]
CLASSES = Classes(labels=("dog", "cat", "zebra"), names=tuple(Name(singular=text, owner=k) for text, k in NAMES))


def decoder_for(config):
    architecture, routing = config.architecture, config.routing
    n, joint, kinds = architecture.channels, architecture.joint_lstm, 1 if architecture.cell == "gru" else 2
    gated, skip = routing.gates != "none" and (n > 1 or joint), int(architecture.residual)

    def decoder(w, words):
        def merge(values):
            return MERGES[routing.merge](weights_under(w.p, "core.merge."), values) if len(values) > 1 else values[0]

        def start(layer, k, rule, part):
            return {
                "per_channel": lambda: old[layer][k][part],
                "merged": lambda: merge([s[part] for s in old[layer]]),
                "circular": lambda: old["joint"][0][part],
                "ring": lambda: old[layer][k - 1][part],
                "from_attention": lambda: new["attention"][k][part],
                "from_language": lambda: merge([s[part] for s in new["language"]]),
            }[rule]()

        def run(layer, k, x, gate=1):
            rules = getattr(routing, layer)
            states = [start(layer, k, rule, part) for part, rule in enumerate([rules.hidden, rules.cell][:kinds])]
            states[-1] = gate * states[-1]
            if architecture.cell == "lstm":
                return w.lstm(layer, k, x, *states)
            states[-1] = states[-1].clamp(-w.limit, w.limit)
            own = weights_under(w.p, f"core.lstms.{layer}.{k}.")
            return CELLS[architecture.cell](own, x, *states, *old[layer][k][2:])

        def gate(terms):
            return sum(terms) / (len(terms) if routing.gates == "scaled" else 1) if gated else 1

        old = {layer: [(w.zero, w.zero)] * n for layer in ("attention", "language", "joint")}
        for y in words:
            top = (
                [old["joint"][0][0] if joint else merge([s[0] for s in old["language"]])]
                if architecture.feedback
                else []
            )
            new = {"attention": [], "language": [], "joint": []}
            new["attention"] = [run("attention", k, torch.cat([*top, w.mean, w.word(y)])) for k in range(n)]
            queries, sigmoids = [s[0] for s in new["attention"]], []
            attended = [w.att(h) for h in queries]
            for k in range(n):
                sigmoids += [w.sigma("language", k, sum(new["attention"][k][:2]))] if gated else []
                new["language"].append(run("language", k, torch.cat([attended[k], queries[k]]), gate(sigmoids)))
            outputs = [s[0] + skip * h for s, h in zip(new["language"], queries, strict=True)]
            if joint:
                merged = [merge([s[part] for s in new["language"]]) for part in range(kinds)]
                sigmoids += [w.sigma("joint", 0, sum(merged))] if gated else []
                new["joint"] = [run("joint", 0, torch.cat([merge(attended), merge(queries)]), gate(sigmoids))]
                outputs.append(new["joint"][0][0] + skip * merge(queries))
            old = new
            yield w.log_p(sum(outputs))

    return decoder


@st.composite
def routings(draw):
    joint = draw(st.booleans())
    shared = ["per_channel", "merged", "ring"] + ["circular"] * joint

    def rules(names):
        return {kind: draw(st.sampled_from(names)) for kind in ("hidden", "cell")}

    return {
        "architecture": {
            "channels": draw(st.integers(1, 4)),
            "joint_lstm": joint,
            "feedback": draw(st.booleans()),
        },
        "routing": {
            "attention": rules(shared),
            "language": rules([*shared, "from_attention"]),
            "joint": rules(["from_language", "per_channel"]),
            "merge": draw(st.sampled_from(["sum", "mean"])),
            "gates": draw(st.sampled_from(["cascaded", "scaled", "none"])),
            "cell_clamp": draw(st.sampled_from([50, 0.3, None])),
        },
        "training": {"label_smoothing": draw(st.sampled_from([0, 0.2]))},
    }


parts = st.fixed_dictionaries(
    {
        "refiner": st.sampled_from(["none", "norm", "plain", "aoa", "bilstm"]),
        "refiner_layers": st.integers(1, 2),
        "attention_kind": st.sampled_from(["additive", "multi_head"]),
        "attention_heads": st.sampled_from([1, 2, 3]),
        "norm": st.sampled_from(["post", "pre"]),
        "aoa_gate": st.booleans(),
    }
)


def small_model(settings, seed=0):
    """In float64 and without dropout. The sizes all differ, so that a mixed-up axis cannot pass."""
    small = {
        "format_version": 1,  # which lets keys without an effect pass
        "architecture": {"hidden_size": 6, "embedding_size": 5, "attention_size": 4},
        "training": {"dropout": 0, "output_dropout": "none"},
    }
    torch.manual_seed(seed)
    return build_model(
        overlay(small, overlay(settings, {"architecture": small["architecture"]})), VOCAB, FEATURES
    ).double()


def shaken(model):
    """Moves the weights that start at one value everywhere, under which a mixed-up channel or unit would pass."""
    with torch.no_grad():
        for name, parameter in model.core.named_parameters():
            if name.startswith(("merge.", "learned.")) or "_norm." in name:
                parameter += 0.3 * torch.randn_like(parameter)
    return model


def small_batch():
    """Captions of many lengths, one of them absent, and an image with a masked region."""
    generator = torch.Generator().manual_seed(1)
    lengths = torch.tensor([[3, 6], [0, 1], [5, 3]])
    captions = torch.randint(3, VOCAB, (3, 2, 7), generator=generator) * (torch.arange(7) < lengths[..., None])
    mask = torch.tensor([[True] * 3, [True, False, True], [True] * 3])
    return torch.randn(3, 3, FEATURES, generator=generator, dtype=torch.float64), captions, mask


def three_images():
    """The second has no proposal, and the first has two dogs that count and one that does not."""
    features, _, mask = small_batch()
    generator = torch.Generator().manual_seed(2)
    valid = torch.arange(4) < torch.tensor([4, 0, 2])[:, None]
    proposals = Proposals(
        torch.rand(3, 4, 5, generator=generator, dtype=torch.float64),  # the boxes' geometry
        torch.tensor([[0, 1, 0, 0], [0, 0, 0, 0], [2, 1, 0, 0]]),  # their classes
        valid,
        valid & torch.tensor([True, True, False, True]),
        torch.rand(3, 4, 3, generator=generator, dtype=torch.float64) * mask[:, None],
    )
    return Inputs(features, mask, proposals)


def assert_same_loss_and_gradients(model, actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-12)
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = [
        dict(zip(names, torch.autograd.grad(loss, parameters, **options), strict=True)) for loss in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-12)
