"""Eq. 9-19 of "Neural Twins Talk & Alternative Calculations", written out a second time.

One caption at a time, LSTM by LSTM under the paper's numbers: 1 and 3 attend, 2 and 4 speak, and 5 is the
joint LSTM of v1, or with 6 the third channel of v2. Only the weights come from the product, by name.
"""

import torch

START, END = 1, 2


class Weights:
    def __init__(self, model, features, drop=lambda x, rate: x):
        self.p = p = dict(model.named_parameters())
        self.drop, self.limit = drop, model.config.routing.cell_clamp or torch.inf
        self.mean = torch.relu(p["encoder.mean.weight"] @ features.mean(0) + p["encoder.mean.bias"])
        self.regions = torch.relu(features @ p["encoder.region.weight"].T + p["encoder.region.bias"])
        self.zero = torch.zeros_like(self.mean)

    def word(self, y):
        return torch.relu(self.p["embedding.weight"][y])

    def att(self, h):  # Eq. 9
        p = {name.removeprefix("core.attention."): value for name, value in self.p.items()}
        keys = self.regions @ p["key.weight"].T + p["key.bias"]
        beta = torch.tanh(keys + h @ p["query_weight"][0] + p["query_bias"]) @ p["score_weight"] + p["score_bias"]
        return torch.softmax(beta, 0) @ self.regions

    def lstm(self, layer, k, x, h, c):
        name = f"core.lstms.{layer}"
        weight = self.p[f"{name}.weight"][k]
        w_x, w_h = weight[: -len(h)], weight[-len(h) :]
        if layer == "attention":
            w_x = torch.cat([w_x, self.p[f"{name}.ahead.image"][k], self.p[f"{name}.ahead.word"][k]])
        b_x, b_h = self.p[f"{name}.biases"][k]
        i, f, o, g = (x @ w_x + b_x + h @ w_h + b_h).chunk(4)
        c = torch.sigmoid(f) * c.clamp(-self.limit, self.limit) + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c

    def sigma(self, layer, k, x):
        return torch.sigmoid(x @ self.p[f"core.gates.{layer}.weight"][k] + self.p[f"core.gates.{layer}.bias"][k, 0])

    def log_p(self, mh):  # Eq. 6
        return torch.log_softmax(mh @ self.p["head.weight"] + self.p["head.bias"], 0)


def up_down(w, words):
    h1 = c1 = h2 = c2 = w.zero
    for y in words:
        h1, c1 = w.lstm("attention", 0, torch.cat([h2, w.mean, w.word(y)]), h1, c1)
        h2, c2 = w.lstm("language", 0, torch.cat([w.att(h1), h1]), h2, c2)
        yield w.log_p(h2)


def nttud_v1(w, words, mistake=None):
    h1 = c1 = h2 = c2 = h3 = c3 = h4 = c4 = h5 = c5 = w.zero
    for y in words:
        x = torch.cat([h5, w.mean, w.word(y)])
        h, c = h1 + h3, c1 + c3  # Eq. 15
        h1, c1 = w.lstm("attention", 0, x, h, c)
        h3, c3 = w.lstm("attention", 1, x, h, c)
        in2, in4 = torch.cat([w.att(h1), h1]), torch.cat([w.att(h3), h3])  # Eq. 13
        g1 = w.sigma("language", 0, h1 + c1)  # Eq. 10
        g2 = w.sigma("language", 1, h3 + c3) + g1
        h, c = (c5, h5) if mistake == "hidden for cell" else (h5, c5)  # Eq. 16
        last = h2 + h4, c2 + c4
        h2, c2 = w.lstm("language", 0, in2, h, g1 * c)  # Eq. 11
        h4, c4 = w.lstm("language", 1, in4, h, g2 * c)
        g3 = w.sigma("joint", 0, h2 + h4 + c2 + c4) + g2
        h, c = last if mistake == "last step for this" else (h2 + h4, c2 + c4)  # Eq. 12, 17
        h5, c5 = w.lstm("joint", 0, in2 + in4, h, g3 * c)
        yield w.log_p(w.drop(h2, 0.3) + w.drop(h4, 0.7) + w.drop(h5, 0.8))  # Eq. 14


def nttud_v2(w, words):
    h1 = c1 = h2 = c2 = h3 = c3 = h4 = c4 = h5 = c5 = h6 = c6 = w.zero
    for y in words:
        x = torch.cat([h2 + h4 + h6, w.mean, w.word(y)])
        h, c = h1 + h3 + h5, c1 + c3 + c5  # Eq. 18
        h1, c1 = w.lstm("attention", 0, x, h, c)
        h3, c3 = w.lstm("attention", 1, x, h, c)
        h5, c5 = w.lstm("attention", 2, x, h, c)
        g1 = w.sigma("language", 0, h1 + c1)  # Eq. 10
        g2 = w.sigma("language", 1, h3 + c3) + g1
        g3 = w.sigma("language", 2, h5 + c5) + g2
        h, c = h2 + h4 + h6, c2 + c4 + c6  # Eq. 19
        h2, c2 = w.lstm("language", 0, torch.cat([w.att(h1), h1]), h, g1 * c)
        h4, c4 = w.lstm("language", 1, torch.cat([w.att(h3), h3]), h, g2 * c)
        h6, c6 = w.lstm("language", 2, torch.cat([w.att(h5), h5]), h, g3 * c)
        yield w.log_p(w.drop(h2, 0.3) + w.drop(h4, 0.7) + w.drop(h6, 0.8))  # Eq. 14


def loss(decoder, model, features, captions, mask=None, smoothing=0.0, **options):
    steps = []
    for image, image_captions in enumerate(captions.tolist()):
        w = Weights(model, features[image] if mask is None else features[image][mask[image]], **options)
        for caption in image_captions:
            if words := [y for y in caption if y]:
                for log_p, target in zip(decoder(w, [START, *words]), [*words, END], strict=True):
                    q = torch.full_like(log_p, smoothing / (len(log_p) - 1))
                    q[target] = 1 - smoothing
                    steps.append((torch.xlogy(q, q) - q * log_p).sum())
    return torch.stack(steps).mean()
