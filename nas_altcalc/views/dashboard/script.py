"""optuna-dashboard's script, with the patches that cannot be made through the data that it is given.

Its names are minified, so each pattern goes by the words around them. A test counts the matches of each.
"""

import json
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Patch(NamedTuple):
    pattern: str
    replacement: str
    matches: int = 1


_VALUES = [
    # The contour plot pairs the n-th complete trial's score with the parameters of the n-th of all trials.
    Patch(
        r'\.trials(:\[\],\w+=\w+\.filter\(\w+=>\{return"Complete"===.{1,900}?connectgaps:!0,hoverinfo)',
        r'.trials.filter(trial=>trial.state==="Complete")\1',
    ),
    # Where trials share a point of it, the last one's score stands for them all. This keeps a running mean.
    Patch(
        r';(\w+\[\w+\])\[(\w+)\]=(\w+)(?=\}\}\),!\w+\.is_preferential\)\{const \w+=\[\{type:"contour")',
        r';\1[\2]+=(\3-\1[\2])/(\1["count"+\2]=(\1["count"+\2]??0)+1)',
    ),
    # The contour and rank plots take a choice of 0 for a missing one.
    Patch(r"param_internal_value\|\|null", "param_internal_value??null"),
    Patch(
        r"if\((\w+\.values\[\w+\]|\w+)&&(\w+\.values\[\w+\]|\w+)&&(\w+\.values\))", r"if(\1!==null&&\2!==null&&\3", 2
    ),
    # The rank plot colours only the first of two trials.
    Patch(r"\.length>2(?=\?\w+\.map\(\w+=>\w+/\(\w+\.length-1\)\):\[\.5\])", ".length>1"),
    # It asks only once for a finished trial, whose estimate goes on changing, and for the study's attributes.
    Patch(r'\["Running","Waiting"\]\.includes\(\w+\.state\)', "true"),
    Patch(r"(\(null==\w+\?void 0:\w+\.user_attrs\))\|\|(\(null==\w+\?void 0:\w+\.user_attrs\))", r"\2||\1", 2),
    # It draws no learning curve of a paused trial, and that of a stopped one only if it has a final value.
    Patch(r'("Pruned"===(\w+)\.state)&&\2\.values&&\2\.values\.length>0', r'\1||"Waiting"===\2.state'),
    # The history puts a trial whose times were not recorded at the present moment.
    Patch(r"(datetime_start|datetime_complete)\?\?new Date(?=[:,])", r"\1", 2),
]

_WORDS = [
    # It never shows the reason that a refusal gives.
    Patch(
        r"Failed to (?:(?:delete|create a|rename) study|update trial|skip trial)[^`]*",
        "This dashboard is read-only.",
        7,
    ),
    # It leaves the objectives unnamed: in the learning curves, the slice and EDF plots, the tables and the front.
    Patch(r'"Objective Value"(,type:[^}]*\},xaxis:\{title:)"Step"', r'objectiveNames[0]\1"epoch"'),
    Patch(
        r'(=\(\w+,(\w+)[\w,]*\)=>\{if\(null===document[^"]{1,250}(?:""[^"]*"log":"linear"[^"]*)?)"Objective Value"',
        r"\1\2.toLabel(objectiveNames)",
        2,
    ),
    Patch(r'(?<="values",\{header:)"Value"|(?<=\["value",)"Value"', 'objectiveNames.join(", ")', 2),
    Patch(r'"Objective Values = \["', 'objectiveNames.join(", ")," = ["', 2),
    Patch(r'(?<=color:"secondary",children:)(\w+\.values)', r'[objectiveNames[0]," ",\1]'),
    # A best trial's score and recipe are the search's, and a verdict above them may have tested another recipe.
    Patch(r'"Params = \["', '"On validation in the search, with ["', 2),
    Patch(r"Empirical Distribution of the Objective Value", "Empirical Distribution"),
    Patch(
        r'(=\(\w+,(\w+),(\w+),[\w,]*\)=>\{if\(null===document[^"]{1,60}?const \w+=\{)'
        r'(margin:[^"]*"true"\},\w+=\w+\?\w+\.trials)',
        r"\1xaxis:{title:objectiveNames[\2],automargin:!0},yaxis:{title:objectiveNames[\3],automargin:!0},\4",
    ),
    Patch(r'(?<=xaxis:\{title:)"Hyperparameter Importance"', '"share of the effects on "+objectiveNames[0]'),
]

_LAYOUT = [
    # The first page opens with the study's attributes, which say what the pick is and why.
    Patch(
        r"\(null==(\w+)\?void 0:\1\.trials\)\|\|\[\];return(\(0,\w+\.jsxs\))"
        r'\(\w+,\{component:"div",sx:\{[^}]*\},children:\[',
        r'\g<0>\2("dl",{id:"summary",children:\1?.user_attrs.flatMap(each=>'
        r'[\2("dt",{children:[each.key]}),\2("dd",{children:[each.value]})])}),',
    ),
    # A trial's routing and estimate come before its choices, which are too many to fit the table's width.
    Patch(
        r"(?<=union_user_attrs\))(\w+)\.push\((.{1,200}?header:)`UserAttribute ([^`]*)`",
        r'\1.splice(\1.findIndex(column=>column.id?.startsWith("params_")),0,\2`\3`',
    ),
    # Its timeline gives a trial one bar, across all pauses, so ours takes its place. Our plots would miss the grid.
    Patch(
        r"\(0,\w+\.jsx\)\(\w+,\{item:!0,xs:6,children:[^}]*\}\)\}\),"
        r"(null!==\w+&&\w+\.plotly_graph_objects\.map\(\w+=>\(0,\w+\.jsx\)\(\w+,\{)",
        r"\1item:!0,",
    ),
    # The study's attributes would stand on that page a second time.
    Patch(r'\(0,\w+\.jsx\)\(\w+,\{item:!0,xs:6,[^"]{1,80}"flex".{1,200}Study User Attributes', r"!1&&\g<0>", 2),
    # The longest bar's label would be cut off.
    Patch(r'textposition:"outside"(?=,hovertemplate)', r"\g<0>,cliponaxis:!1"),
]

PATCHES = _VALUES + _WORDS + _LAYOUT

# Two trials side by side are otherwise wider than their page, and a routing
# makes its row of the trials' table five lines tall. `:where` lets the list of trials keep its own least width.
_STYLE = """
main, :where(main .MuiBox-root) { min-width: 0 }
.MuiCard-root table { min-width: 0 }
.MuiCard-root td:not(:nth-child(2):last-child) { white-space: nowrap }
.MuiCard-root img { max-width: 100% }
.MuiCard-root pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 12px }
#summary { display: grid; grid-template-columns: auto 1fr; gap: 6px 20px; margin: 20px 32px 0; overflow-wrap: anywhere }
#summary dt { font-weight: bold }
#summary dd { margin: 0; white-space: pre-line }
[id^="user-defined-plot:"] { height: auto !important }
"""


@cache
def patched_script(objectives: tuple[str, ...]) -> str:
    """Return the script for a study with objectives of these names."""
    script = files("optuna_dashboard").joinpath("public/bundle.js").read_text(encoding="utf-8")
    for patch in PATCHES:
        script = re.sub(patch.pattern, patch.replacement, script)
    style = f"document.head.appendChild(document.createElement('style')).textContent={json.dumps(_STYLE)}"
    return f"const objectiveNames={json.dumps(objectives)};{script}\n;{style};"
