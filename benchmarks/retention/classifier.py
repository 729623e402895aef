"""Trains the classifier of `ctxcli.engine.notes.classifier` on the model-labelled exchanges in `training/`."""

import gzip
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from ctxcli.engine.notes import classifier

EXCHANGES = Path(__file__).parents[2] / "training" / "exchanges"
_STRENGTH = 3.0  # the inverse of the penalty on the weights
_ONE_SIDE = 0.5  # what a side of an exchange counts for as an example of its own
_SMALLEST_WEIGHT = 0.02


class Exchange(NamedTuple):
    matters: bool
    user: str
    assistant: str


def read_exchanges(folder: Path = EXCHANGES) -> list[Exchange]:
    lines = [line for path in sorted(folder.glob("*.tsv")) for line in path.read_text("utf-8").split("\n") if line]
    rows = (line.split("\t") for line in lines)
    return [Exchange(label == "1", *(text.replace("\\n", "\n") for text in texts)) for label, _, *texts in rows]


def train(exchanges: list[Exchange]) -> classifier.Model:
    """Notes score a side alone as well as with its partner, so each side is also an example by itself."""
    examples = []
    for matters, user, assistant in exchanges:
        sides = [_features(side, text) for side, text in (("user", user), ("assistant", assistant)) if text]
        examples.append(({name: value for side in sides for name, value in side.items()}, matters, 1.0))
        examples += [(side, matters, _ONE_SIDE) for side in sides if len(sides) > 1]
    features, labels, shares = zip(*examples, strict=True)
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(features)
    fitted = LogisticRegression(C=_STRENGTH, class_weight="balanced", max_iter=500).fit(
        matrix, labels, np.array(shares)
    )
    model = classifier.Model(bias=round(float(fitted.intercept_[0]), 2), user={}, assistant={})
    for (side, piece), weight in zip(vectorizer.feature_names_, fitted.coef_[0], strict=True):
        if abs(weight) >= _SMALLEST_WEIGHT:
            model[side][piece] = round(float(weight), 2)
    return model


def save(model: classifier.Model) -> None:
    classifier.MODEL_FILE.write_bytes(gzip.compress(orjson.dumps(model), mtime=0))
    classifier.model.cache_clear()


def _features(side: str, text: str) -> dict[tuple[str, str], float]:
    words = classifier.words(text)
    counts = Counter([*(piece for word in words for piece in classifier.pieces(word)), *classifier.runs(words)])
    return {(side, piece): count / classifier.scale(words) for piece, count in counts.items()}
