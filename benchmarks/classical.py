"""Models of scikit-learn, XGBoost and LightGBM, written by their own ONNX converters, in all three formats.

    pip install "scikit-learn<1.9" xgboost lightgbm skl2onnx onnxmltools
    python benchmarks/classical.py [--only PATTERN]

Each result is verified, and held against the library's own predictions on rows that it was not trained on. The latency
is CPU time on one thread, for one row and for 1,000. Exits with 1 if a prediction differs.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from fnmatch import fnmatch
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, datasets, ensemble, impute, linear_model, neural_network, pipeline, preprocessing, svm

import nnferry
from nnferry.engines.base import EngineOptions
from nnferry.engines.registry import engine_for, open_engine
from nnferry.formats.registry import FORMATS

FEATURES, TESTED, TOLERANCE = 20, 1000, 1e-3
TARGETS = ("onnx", "tflite", "openvino")


def data(classes, rows=3000, missing=False, categories=False):
    """`classes` lists the labels, or is None for a regression."""
    if classes is None:
        x, y = datasets.make_friedman1(rows + TESTED, FEATURES, noise=0.5, random_state=0)
    else:
        settings = {"n_informative": 10, "n_classes": len(classes), "flip_y": 0.1, "random_state": 0}
        x, y = datasets.make_classification(rows + TESTED, FEATURES, **settings)
        y = np.array(classes)[y]
    x, rng = x.astype(np.float32), np.random.default_rng(0)
    if categories:
        x[:, :3] = rng.permutation(50)[np.clip(25 + 6 * x[:, :3], 0, 49).astype(int)]
    if missing:
        x[rng.random(x.shape) < 0.1] = np.nan
    return x[:rows], y[:rows], x[rows:]


def scaled(model):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), model)


def encoded(model):
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.Normalizer())
    columns = compose.make_column_transformer((one_hot, [0, 1, 2]), (numbers, list(range(3, FEATURES))))
    return pipeline.make_pipeline(columns, model)


TWO, THREE, NAMES = (0, 1), (0, 1, 2), ("setosa", "versicolor", "virginica")
SEEDED, QUIET = {"random_state": 0}, {"random_state": 0, "verbose": -1, "n_jobs": 1}
MODELS = {
    "forest-500x10": (ensemble.RandomForestClassifier(500, max_depth=10, **SEEDED), data(THREE, rows=10_000)),
    "forest-binary-ties": (ensemble.RandomForestClassifier(20, **SEEDED), data((-5, 70))),
    "extra-trees-names": (ensemble.ExtraTreesClassifier(30, **SEEDED), data(NAMES)),
    # Without missing values, whose way skl2onnx 1.20 does not write for a forest.
    "forest-regression": (ensemble.RandomForestRegressor(30, max_depth=8, **SEEDED), data(None)),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=30, **SEEDED), data(TWO)),
    "logistic-encoded": (encoded(linear_model.LogisticRegression()), data(THREE, categories=True)),
    "ridge": (scaled(linear_model.Ridge()), data(None)),
    "svc": (scaled(svm.SVC(probability=True, **SEEDED)), data(THREE, rows=1000)),
    "svr": (svm.SVR(), data(None, rows=1000)),
    "perceptron-names": (scaled(neural_network.MLPClassifier(max_iter=20, **SEEDED)), data(NAMES)),
    "xgboost-missing": (xgboost.XGBClassifier(n_jobs=1), data(THREE, missing=True)),
    "xgboost-binary": (xgboost.XGBClassifier(n_jobs=1), data(TWO)),
    "xgboost-regression": (xgboost.XGBRegressor(n_jobs=1), data(None)),
    "lightgbm-missing": (lightgbm.LGBMClassifier(**QUIET), data(THREE, missing=True)),
    "lightgbm-categories": (lightgbm.LGBMClassifier(**QUIET), data(TWO, categories=True)),
    "lightgbm-regression": (lightgbm.LGBMRegressor(**QUIET), data(None)),
}


def trained(name, model, x, y):
    """As its library's converter writes it, with the default options."""
    library, inputs = type(model).__module__.partition(".")[0], [("x", FloatTensorType([None, FEATURES]))]
    model.fit(x, y, **({"categorical_feature": [0, 1, 2]} if name == "lightgbm-categories" else {}))
    if library == "sklearn":
        return skl2onnx.to_onnx(model, x[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    return getattr(onnxmltools, f"convert_{library}")(model, initial_types=inputs, target_opset=15)


def differences(model, x, outputs, labels):
    """The number of other labels, and the largest error over the largest value."""
    if not hasattr(model, "predict_proba"):
        expected = model.predict(x)
        return 0, np.abs(outputs[0].ravel() - expected).max() / np.abs(expected).max()
    predicted = np.array(labels)[outputs[0].ravel()] if model.classes_.dtype.kind == "U" else outputs[0].ravel()
    return int((predicted != model.predict(x)).sum()), np.abs(outputs[1] - model.predict_proba(x)).max()


def milliseconds(engine, x):
    engine.run([x])
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < 0.1:
        engine.run([x])
        count += 1
    return 1000 * spent / count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="*", help="a pattern of names")
    pattern, wrong = parser.parse_args().only, 0
    warnings.simplefilter("ignore")
    print("| Model | File | Size | Verdict | Other labels | Error | 1 row | 1,000 rows |\n" + "| --- " * 8 + "|")
    for name, (model, (x, y, tested)) in MODELS.items():
        if not fnmatch(name, pattern):
            continue
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "source.onnx")
            source.write_bytes(trained(name, model, x, y).SerializeToString())
            labels = json.loads(nnferry.load(source).properties.get("class_labels", "[]"))
            for format in (None, *TARGETS):
                path, size, verdict = source, source.stat().st_size, ""
                if format:
                    result = nnferry.convert(source, Path(folder, "result" + FORMATS[format].suffix))
                    path, size, verdict = result.destination, result.size_after, result.verification.status
                engine = open_engine(engine_for(format or "onnx").name, path, EngineOptions(threads=1))
                count, error = differences(model, tested, engine.run([tested]), labels)
                wrong += bool(format) and not (count == 0 and error <= TOLERANCE)
                times = " | ".join(f"{milliseconds(engine, rows):.3g} ms" for rows in (tested[:1], tested))
                cells = name, format or "source", f"{size / 1e6:.2f} MB", verdict, count, f"{error:.1e}", times
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
