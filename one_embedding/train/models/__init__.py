"""The trainer's models.

Each of `MODELS` is made from a `Shape`, and turns `Features` into logits. Each of `RETRIEVERS` is made from a
`SequenceShape`, and turns the vectors of a history's items, and of its user, into a query at each position.
"""

from collections.abc import Callable
from typing import TypeAlias

from ...nn import Module
from .cross import DCN, DCNv2
from .din import DIN
from .dlrm import DLRM, PNN
from .features import Shape
from .final_mlp import FinalMLP
from .linear import FM, DeepFM, LogisticRegression, WideAndDeep, XDeepFM
from .mmoe import MMoE
from .sasrec import SASRec
from .sequences import SequenceShape
from .two_tower import TwoTower

Network: TypeAlias = Callable[[Shape], Module]
MODELS: dict[str, Network] = {
    "lr": LogisticRegression,
    "fm": FM,
    "wide_deep": WideAndDeep,
    "deepfm": DeepFM,
    "dcn": DCN,
    "dcn_v2": DCNv2,
    "xdeepfm": XDeepFM,
    "pnn": PNN,
    "final_mlp": FinalMLP,
    "din": DIN,
    "mmoe": MMoE,
    "dlrm": DLRM,
}
RETRIEVERS: dict[str, Callable[[SequenceShape], Module]] = {"sasrec": SASRec, "two_tower": TwoTower}
