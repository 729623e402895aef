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
_BOTH = "both"
_STRENGTH = 3.0  # the inverse of the penalty on the weights
_ONE_SIDE = 0.5  # what a side of an exchange counts for as an example of its own
_SMALLEST_WEIGHT = 0.08


class Exchange(NamedTuple):
    matters: bool
    language: str
    user: str
    assistant: str


def read_exchanges(folder: Path = EXCHANGES) -> list[Exchange]:
    lines = [line for path in sorted(folder.glob("*.tsv")) for line in path.read_text("utf-8").split("\n") if line]
    rows = (line.split("\t") for line in lines)
    return [Exchange(label == "1", *(text.replace("\\n", "\n") for text in texts)) for label, *texts in rows]


def train(exchanges: list[Exchange]) -> classifier.Model:
    """Fit a logistic regression in which each piece has a weight for its side, and one that both sides share.

    Notes score a side alone as well as with its partner, so each side is also an example by itself.
    """
    examples = []
    for matters, _, user, assistant in exchanges:
        sides = [_features(side, text) for side, text in (("user", user), ("assistant", assistant)) if text]
        examples.append((sum(sides, Counter()), matters, 1.0))
        examples += [(side, matters, _ONE_SIDE) for side in sides if len(sides) > 1]
    features, labels, shares = zip(*examples, strict=True)
    vectorizer = DictVectorizer()
    matrix, matters = vectorizer.fit_transform(features), np.array(labels)
    # A piece that occurs under one label far more than under the other is penalised less (Wang and Manning, 2012).
    yes, no = (1 + np.array(shares)[rows] @ (matrix[rows] > 0) for rows in (matters, ~matters))
    scales = np.abs(np.log(yes / yes.sum() * no.sum() / no))
    regression = LogisticRegression(C=_STRENGTH, class_weight="balanced", max_iter=500)
    fitted = regression.fit(matrix.multiply(scales).tocsr(), labels, np.array(shares))
    weights = dict(zip(vectorizer.feature_names_, (fitted.coef_[0] * scales).tolist(), strict=True))

    def table(side: str) -> dict[str, float]:
        summed = ((piece, w + weights.get((side, piece), 0.0)) for (of, piece), w in weights.items() if of == _BOTH)
        return {piece: round(weight, 2) for piece, weight in summed if abs(weight) >= _SMALLEST_WEIGHT}

    return classifier.Model(
        bias=round(float(fitted.intercept_[0]), 2), user=table("user"), assistant=table("assistant")
    )


def save(model: classifier.Model) -> None:
    classifier.MODEL_FILE.write_bytes(gzip.compress(orjson.dumps(model), mtime=0))
    classifier.model.cache_clear()
    classifier.word_weight.cache_clear()


def _features(side: str, text: str) -> Counter[tuple[str, str]]:
    words = classifier.words(text)
    counts = Counter([*(piece for word in words for piece in classifier.pieces(word)), *classifier.runs(words)])
    scale = classifier.scale(words)
    return Counter({(of, piece): count / scale for of in (side, _BOTH) for piece, count in counts.items()})
