"""The cells and merges from their papers' equations, on vectors. Only the weights come from the product, by name."""

import torch


def gru(p, x, h):
    """PyTorch's own."""
    weights = {f"{kind}_{short}": p[f"{name}.{kind}"] for kind in ("weight", "bias") for short, name in _GRU.items()}
    return (torch.func.functional_call(torch.nn.GRUCell(len(x), len(h), device="meta"), weights, (x, h)),)


_GRU = {"ih": "input", "hh": "recurrent"}


def layer_norm_lstm(p, x, h, c):
    def norm(z, name):
        return (z - z.mean()) / (z.var(correction=0) + 1e-5).sqrt() * p[f"{name}_norm.weight"] + p[f"{name}_norm.bias"]

    gates = norm(p["recurrent.weight"] @ h, "recurrent") + norm(p["input.weight"] @ x, "input") + p["bias"]
    i, f, g, o = gates.chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * norm(c, "cell").tanh(), c


def mogrifier(p, x, h, c):
    """Five rounds, and then PyTorch's own LSTM."""
    xs, hs = {-1: x}, {0: h}
    for i in range(1, 6):
        matrix = p[f"up.{i - 1}.weight"] @ p[f"down.{i - 1}.weight"]
        if i % 2:
            xs[i] = 2 * (matrix @ hs[i - 1]).sigmoid() * xs[i - 2]
        else:
            hs[i] = 2 * (matrix @ xs[i - 1]).sigmoid() * hs[i - 2]
    w_x, w_h = p["gates.weight"].split([len(x), len(h)], 1)
    weights = {"weight_ih": w_x, "weight_hh": w_h, "bias_ih": p["gates.bias"], "bias_hh": 0 * p["gates.bias"]}
    return torch.func.functional_call(torch.nn.LSTMCell(len(x), len(h), device="meta"), weights, (xs[5], (hs[4], c)))


def slstm(p, x, h, ratio, n=0):
    """Without the stabiliser, which the paper shows to change nothing. `ratio` is c/n, which routing hands on."""
    i, f, z, o = (p["gates.weight"] @ torch.cat([x, h]) + p["gates.bias"]).chunk(4)
    c = f.sigmoid() * (ratio * n) + i.exp() * z.tanh()
    n = f.sigmoid() * n + i.exp()
    return o.sigmoid() * c / n, c / n, n


CELLS = {cell.__name__: cell for cell in (gru, layer_norm_lstm, mogrifier, slstm)}
MERGES = {
    "sum": lambda p, states: sum(states),
    "mean": lambda p, states: sum(states) / len(states),
    "max": lambda p, states: torch.stack([max(unit) for unit in zip(*states, strict=True)]),
    "learned": lambda p, states: sum(
        logit[0].exp() / p["logits"][:, 0].exp().sum(0) * state
        for logit, state in zip(p["logits"], states, strict=True)
    ),
    "concat": lambda p, states: torch.cat(states) @ p["weight"],
}


def weights_under(weights, prefix):
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
