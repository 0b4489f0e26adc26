"""Neural Baby Talk's head (Eq. 1-8 of the twins' paper) and AoANet, written out a second time.

One caption at a time, with no dropout. Only the weights come from the product, by name.
"""

import torch

from tests.nn.paper import END, START, Weights


def linear(p, name, x):
    weight = p[f"{name}.weight"]
    return x @ (weight[0] if weight.ndim == 3 else weight.T) + p[f"{name}.bias"]


def layer_norm(p, name, x):
    centred = x - x.mean(-1, keepdim=True)
    return (
        centred / torch.sqrt(centred.square().mean(-1, keepdim=True) + 1e-6) * p[f"{name}.weight"] + p[f"{name}.bias"]
    )


def aoa(p, name, q, attended):
    information, gate = linear(p, name, torch.cat([attended, q], -1)).chunk(2, -1)
    return torch.sigmoid(gate) * information


def multi_head(p, name, q, rows, heads):
    slices = (linear(p, f"{name}.{part}", x).chunk(heads, -1) for part, x in _projections(q, rows))
    return torch.cat([torch.softmax(q @ k.T / k.shape[1] ** 0.5, -1) @ v for q, k, v in zip(*slices, strict=True)], -1)


def _projections(q, rows):
    return ("query", q), ("memory.key", rows), ("memory.value", rows)


def additive(p, name, h, values):
    keys = linear(p, f"{name}.key", values)
    query = h @ p[f"{name}.query_weight"][0] + p[f"{name}.query_bias"]
    return torch.softmax(torch.tanh(keys + query) @ p[f"{name}.score_weight"] + p[f"{name}.score_bias"], 0) @ values


def cell(gates, c):
    i, f, o, g = gates
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def read_frames(p, name, rows):
    h = c = rows.new_zeros(p[f"{name}.weight_hh_l0"].shape[1])
    for x in rows:
        gates = p[f"{name}.weight_ih_l0"] @ x + p[f"{name}.weight_hh_l0"] @ h
        i, f, g, o = (gates + p[f"{name}.bias_ih_l0"] + p[f"{name}.bias_hh_l0"]).chunk(4)
        h, c = cell((i, f, o, g), c)
        yield h


def refine(p, rows, settings):
    name = "encoder.refiner"
    if settings.refiner == "none":
        return rows
    if settings.refiner == "norm":
        return layer_norm(p, f"{name}.norm", rows)
    if settings.refiner == "bilstm":
        forward = torch.stack(list(read_frames(p, f"{name}.directions.0", rows)))
        backward = torch.stack(list(read_frames(p, f"{name}.directions.1", rows.flip(0))))
        return torch.cat([forward, backward.flip(0)], 1)

    def block(n, x):
        own = f"{name}.blocks.{n}"
        if settings.refiner == "plain" and n % 2:
            return linear(p, f"{own}.out", torch.relu(linear(p, f"{own}.wide", x)))
        attended = multi_head(p, own, x, x, settings.attention_heads)
        return aoa(p, f"{own}.out", x, attended) if settings.refiner == "aoa" else linear(p, f"{own}.out", attended)

    for n in range(settings.refiner_layers * (2 if settings.refiner == "plain" else 1)):
        if settings.norm == "post":
            rows = layer_norm(p, f"{name}.norms.{n}", rows + block(n, rows))
        else:
            rows = rows + block(n, layer_norm(p, f"{name}.norms.{n}", rows))
    return rows if settings.norm == "post" else layer_norm(p, f"{name}.last_norm", rows)


class WithParts(Weights):
    """`att` is all that stands between an attention LSTM and its language LSTM."""

    def __init__(self, model, features):
        self.p = p = dict(model.named_parameters())
        self.drop, self.limit = lambda x, rate: x, model.config.routing.cell_clamp or torch.inf
        self.settings = model.config.architecture
        self.regions = refine(p, torch.relu(linear(p, "encoder.region", features)), self.settings)
        single = self.settings.decoder == "single"
        self.mean = self.regions.mean(0) if single else torch.relu(linear(p, "encoder.mean", features.mean(0)))
        self.zero = torch.zeros_like(self.mean)

    def attended(self, h):
        if self.settings.attention_kind == "additive":
            return additive(self.p, "core.attention", h, self.regions)
        q = layer_norm(self.p, "core.attention.norm", h) if self.settings.norm == "pre" else h
        return multi_head(self.p, "core.attention", q, self.regions, self.settings.attention_heads)

    def att(self, h):
        return aoa(self.p, "core.context.aoa", h, self.attended(h)) if self.settings.aoa_gate else self.attended(h)


def aoanet(w, words):
    p, context = w.p, w.settings.context
    h = c = ctx = h2 = c2 = w.zero
    name = "core.lstms.attention"
    w_image, w_h = p[f"{name}.weight"][0].chunk(2)
    for y in words:
        gates = w.word(y) @ p[f"{name}.ahead.word"][0] + (w.mean + ctx) @ w_image + h @ w_h
        h, c = cell((gates + p[f"{name}.biases"][0].sum(0)).chunk(4), c)
        v = w.attended(h)
        if "lstm" in context:
            gates = torch.cat([v, h, h2]) @ p["core.context.lstm.weight"][0] + p["core.context.lstm.biases"][0].sum(0)
            h2, c2 = cell(gates.chunk(4), c2)
        if context == "linear":
            ctx = torch.relu(linear(p, "core.context.linear", torch.cat([v, h])))
        elif context == "lstm":
            ctx = h2
        else:
            ctx = aoa(p, "core.context.aoa", h, h2 if context == "lstm+aoa" else v)
        yield w.log_p(ctx)


def loss(decoder, model, features, captions, mask):
    steps = []
    for image, image_captions in enumerate(captions.tolist()):
        w = WithParts(model, features[image][mask[image]])
        for words in filter(None, ([y for y in caption if y] for caption in image_captions)):
            steps += [-log_p[y] for log_p, y in zip(decoder(w, [START, *words]), [*words, END], strict=True)]
    return torch.stack(steps).mean()


class WithBoxes(Weights):
    """One image's valid regions and proposals. `pooled` holds the proposals' features."""

    def __init__(self, model, features, pooled, places, classes):
        super().__init__(model, features)
        self.vocab_size, self.classes, self.names = model.vocab_size, classes, model.grounding.classes.names
        self.u = model.grounding.name_vectors
        place = torch.relu(self.head("place", places))
        self.r = torch.relu(self.head("proposal", torch.cat([pooled, place, torch.relu(self.u[classes])], 1)))

    def head(self, name, x):
        return linear(self.p, f"grounding.{name}", x)

    def att(self, h):
        return super().att(h) + (additive(self.p, "grounding.attention", h, self.r) if self.classes else 0)

    def pointer(self, z, previous_h, c, q, used=()):
        g = torch.sigmoid(self.head("sentinel_input", z) + self.head("sentinel_state", previous_h))  # Eq. 3
        s = g * torch.tanh(c)  # Eq. 4
        m = [
            self.head("sentinel_key", torch.relu(self.head("sentinel_hidden", s))),
            *self.head("attention.key", self.r),
        ]
        u = torch.cat(
            [self.head("pointer_score", torch.tanh(key + self.head("pointer_query", q))) for key in m]
        )  # Eq. 1
        closed = torch.tensor([i - 1 in used for i in range(len(u))])
        return torch.log_softmax(u.masked_fill(closed, -torch.inf), 0)  # Eq. 5

    def plural(self, r, q):  # Eq. 7
        return torch.log_softmax(self.head("plural", torch.relu(self.head("plural_hidden", torch.cat([r, q])))), 0)

    def fine_names(self, r, q, kind):  # Eq. 8
        own = [index for index, name in enumerate(self.names) if name.owner == kind]
        scores = self.u[own] @ self.head("name", torch.relu(self.head("name_hidden", torch.cat([r, q]))))
        return dict(zip(own, torch.log_softmax(scores, 0), strict=True))


def nbt(w, tokens):
    """Each step gives log P_txt, and the arguments of the pointer."""
    h1 = c1 = h2 = c2 = w.zero
    for y in tokens:
        h1, c1 = w.lstm("attention", 0, torch.cat([w.mean, w.word(y)]), h1, c1)
        z, previous = torch.cat([w.att(h1), h1]), h2
        h2, c2 = w.lstm("language", 0, z, h2, c2)
        yield w.log_p(h2), (z, previous, c2, h2)


def ntt(w, tokens):
    h1 = c1 = h3 = c3 = h5 = w.zero
    for y in tokens:
        x = torch.cat([w.mean, w.word(y)])
        h1, c1 = w.lstm("attention", 0, x, h1, c1)
        h3, c3 = w.lstm("attention", 1, x, h3, c3)
        in2, in4 = torch.cat([w.att(h1), h1]), torch.cat([w.att(h3), h3])
        g1 = w.sigma("language", 0, h1 + c1)  # Eq. 10
        g2 = w.sigma("language", 1, h3 + c3) + g1
        h2, c2 = w.lstm("language", 0, in2, h1, g1 * c1)  # Eq. 11
        h4, c4 = w.lstm("language", 1, in4, h3, g2 * c3)
        g3 = w.sigma("joint", 0, h2 + h4 + c2 + c4) + g2
        previous = h5
        h5, c5 = w.lstm("joint", 0, in2 + in4, h2 + h4, g3 * (c2 + c4))  # Eq. 12, 13
        yield w.log_p(h2 + h4 + h5), (in2 + in4, previous, c5, h5)


def grounded_losses(decoder, w, steps, positive):
    """Those of one caption's steps, and those of naming its visual steps."""
    visual = {t: divmod(y - w.vocab_size, 2) for t, y in enumerate(steps) if y >= w.vocab_size}
    inputs = [w.vocab_size + w.names[visual[t][0]].owner if t in visual else y for t, y in enumerate(steps)]
    step_losses, naming_losses = [], []
    for t, ((log_txt, top), y) in enumerate(zip(decoder(w, [START, *inputs]), [*steps, END], strict=True)):
        log_r = w.pointer(*top)
        if t not in visual:
            step_losses.append(-log_r[0] - log_txt[y])
            continue
        name, plural = visual[t]
        kind = w.names[name].owner
        positives = [i for i, own in enumerate(w.classes) if own == kind and positive[i]]
        step_losses.append(-log_r[1:][positives].mean())
        r, q = w.r[positives].mean(0), top[3]
        naming_losses.append(-w.plural(r, q)[plural] - w.fine_names(r, q, kind)[name])
    return step_losses, naming_losses


def joint_log_p(decoder, w, choices):
    """Over the words and then the proposals, after `choices`."""
    used = [y - w.vocab_size for y in choices if y >= w.vocab_size]
    inputs = [y if y < w.vocab_size else w.vocab_size + w.classes[y - w.vocab_size] for y in choices]
    *_, (log_txt, top) = decoder(w, [START, *inputs])
    log_r = w.pointer(*top, used)
    return torch.cat([log_r[0] + log_txt, log_r[1:]]), top[3]
