"""A model's equations as LaTeX, for amsmath."""

import re

from nas_altcalc.routing.config import Config
from nas_altcalc.routing.equations import equations

_OPERATORS = (
    *("LSTM", "Att", "Drop", "clip", "softmax", "learned", "tanh", "ReLU"),
    *("AoA", "MHA", "LN", "AttBoxes", "AoALayer", "TransformerLayer", "BiLSTM", "Cell", "Embed", "Decoder"),
)
# The plain equations hold no text of the user's, so these few forms are all that occur. Order matters.
_FORMS = {
    r"\bM\(": r"\\operatorname{M}(",
    r"\b([hc])([AL])'": r"\1^{\2}_{t-1}",
    r"\b([hc])([AL])\b": r"\1^{\2}_{t}",
    r"\bctx'": r"\\mathit{ctx}_{t-1}",
    r"\bctx\)": r"\\mathit{ctx}_{t})",
    r"\b([hcs])([ALC])(\d+)'": r"\1^{\2_{\3}}_{t-1}",
    r"\b([hcs])([ALC])(\d+)": r"\1^{\2_{\3}}_{t}",
    r"\b([hcs])J'": r"\1^{J}_{t-1}",
    r"\b([hcs])J": r"\1^{J}_{t}",
    r"\bctx(\d+)'": r"\\mathit{ctx}^{\1}_{t-1}",
    r"\bctx(\d+)": r"\\mathit{ctx}^{\1}_{t}",
    r"_(s0|sc)\b": r"_{\1}",
    r"\^(\d+)": r"^{\1}",
    r"\b([azG])(\d+|J)": r"\1_{\2}",
    r"\b(LSTM|Cell|W)_([AL])(\d+|J)": r"\1_{\2_{\3}}",
    r"Drop_([\d.e-]+)": r"Drop_{\1}",
    rf"\b({'|'.join(_OPERATORS)})(?![A-Za-z])": r"\\operatorname{\1}",
    r"\bMH\b": r"\\mathit{MH}",
    r"\bv\b": r"\\bar{v}",
    r"\b([uxp])\b": r"\1_t",
    "²": "^2",
    r"\b(sqrt|mean)\b": r"\\operatorname{\1}",
    "σ": r"\\sigma",
    "⊙": r"\\odot",
    "; ": r";\\, ",
}


def latex(config: Config) -> str:
    lines = []
    for line in equations(config):
        for form, replacement in _FORMS.items():
            line = re.sub(form, replacement, line)
        lines.append("  " + re.sub(r" +=", " &=", line, count=1))
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n"
