"""The operators of ai.onnx.ml, against ONNX Runtime."""

import itertools
import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import check_import, one_node, written
from tests.helpers.oracles import READABLE, run_as, run_file

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
# Most of these are thresholds too, so that there are ties.
LEVELS = np.float32([-np.inf, -1, -0.3, 0, 0.1, 0.7, 2, np.inf])
X = np.random.default_rng(0).choice(np.float32([*LEVELS, np.nan, 0.05, -0.0]), (300, 3))


def ml_node(folder, op, inputs, outputs=1, version=3, **attributes):
    path = one_node(folder, f"ai.onnx.ml.{op}", inputs, outputs, **attributes)
    model = onnx.load(path)
    model.opset_import.add(domain="ai.onnx.ml", version=version)
    onnx.save(model, path)
    return path


def trees(prefix, targets_of, low=-1.0, modes=MODES, count=4, depth=4):
    """`targets_of(tree, rng)` lists those that a leaf votes for."""
    rng, nodes, votes = np.random.default_rng(1), [], []

    def grow(tree, numbers, level):
        number, place = next(numbers), len(nodes)
        nodes.append((tree, number, 0, "LEAF", 0.0, 0, 0, 0))
        if level == depth or (level and rng.random() < 0.2) or tree == 2:
            votes.extend((tree, number, target, rng.uniform(low, 0.3)) for target in targets_of(tree, rng))
        else:
            test = int(rng.integers(3)), f"BRANCH_{rng.choice(modes)}", float(rng.choice(LEVELS))
            if_false, if_true = (grow(tree, numbers, level + 1) for _ in range(2))
            nodes[place] = (tree, number, *test, if_true, if_false, int(rng.integers(2)))
        return number

    for tree in range(count):
        grow(tree, itertools.count(), 0)
    of_nodes = [
        "treeids",
        "nodeids",
        "featureids",
        "modes",
        "values",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ]
    names = [
        *(f"nodes_{name}" for name in of_nodes),
        *(f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")),
    ]
    return dict(zip(names, map(list, [*zip(*nodes), *zip(*votes)])))


VOTES = {
    "every": lambda tree, rng: [0, 1, 2],
    "by tree": lambda tree, rng: [tree % 3],
    "by leaf": lambda tree, rng: [int(rng.integers(3))],
}


@pytest.mark.parametrize("format", READABLE)
def test_every_test_with_ties_and_missing_values_in_each_runtime(format, tmp_path):
    attributes = trees("class", VOTES["by tree"], count=12)
    path = ml_node(tmp_path, "TreeEnsembleClassifier", [X], 2, classlabels_int64s=[7, -2, 9], **attributes)
    for result, expected in zip(run_as(check_import(path, X), format, [X]), run_file(path, [X]), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("votes", VOTES)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_a_regressor(votes, aggregate, tmp_path):
    attributes = {"n_targets": 3, "base_values": [1.0, 0, 2], "aggregate_function": aggregate}
    check_import(ml_node(tmp_path, "TreeEnsembleRegressor", [X], **trees("target", VOTES[votes]), **attributes), X)


@pytest.mark.parametrize("votes", VOTES)
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_a_classifier(votes, transform, tmp_path):
    attributes = {"classlabels_int64s": [2**40, 1, 5], "post_transform": transform, **trees("class", VOTES[votes])}
    check_import(ml_node(tmp_path, "TreeEnsembleClassifier", [X], 2, **attributes), X)


@pytest.mark.parametrize(
    ("voted", "base"), [([0], 0), ([0], 1), ([0], 2), ([1], 0), ([1], 1), ([0, 1], 0), ([0, 1], 1)]
)
@pytest.mark.parametrize("low", [0.0, -0.3])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_two_classes(voted, base, low, transform, tmp_path):
    attributes = trees("class", lambda tree, rng: voted, low) | ({"base_values": [0.02, 0.04][:base]} if base else {})
    attributes |= {"classlabels_int64s": [5, 7], "post_transform": transform}
    check_import(ml_node(tmp_path, "TreeEnsembleClassifier", [X], 2, **attributes), X)


def stumps(thresholds, prefix="target", **changes):
    """Tree n votes for the target n if x <= thresholds[n]."""
    count = len(thresholds)
    attributes = {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        "nodes_values_as_tensor": numpy_helper.from_array(np.repeat(thresholds, 3)),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        f"{prefix}_treeids": list(range(count)),
        f"{prefix}_nodeids": [1] * count,
        f"{prefix}_ids": list(range(count)),
        f"{prefix}_weights": [1.0] * count,
    }
    return attributes | changes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_thresholds_in_float64_are_not_rounded_to_the_nearest(dtype, tmp_path):
    thresholds = np.array([0.1, 0.7, float(np.float32(0.1)), 1e300, -1e300])
    near = np.float32([0.1, 0.7])
    x = np.concatenate([near, np.nextafter(near, 1), np.nextafter(near, -1), [0.1, np.inf]]).astype(dtype)[:, None]
    model = nnferry.load(ml_node(tmp_path, "TreeEnsembleRegressor", [x], n_targets=5, **stumps(thresholds)))
    np.testing.assert_array_equal(nnferry.run(model, {"x0": x})["y0"], x <= thresholds)


@pytest.mark.parametrize("format", READABLE)
def test_a_tied_vote_goes_to_the_first_class(format, tmp_path):
    x, count = np.zeros((3, 1), np.float32), 82
    classes = np.random.default_rng(0).permutation([1, 2] * (count // 2)).tolist()
    attributes = stumps(np.ones(count, np.float32), "class", class_ids=classes, class_weights=[1 / count] * count)
    path = ml_node(tmp_path, "TreeEnsembleClassifier", [x], 2, classlabels_int64s=[0, 1, 2], **attributes)
    label, scores = run_as(nnferry.load(path), format, [x])
    assert (label.tolist(), scores[0, 1]) == ([1, 1, 1], scores[0, 2])


def test_float16_weights_leave_the_thresholds_alone(tmp_path):
    thresholds = np.linspace(1, 2, 40, dtype=np.float32)
    x = np.concatenate([thresholds, np.nextafter(thresholds, 3)])[:, None]
    model = nnferry.load(ml_node(tmp_path, "TreeEnsembleRegressor", [x], n_targets=40, **stumps(thresholds)))
    np.testing.assert_array_equal(run_as(model, "onnx", [x], fp16=True)[0], x <= thresholds)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"nodes_truenodeids": [5, 0, 0]}, "a node that the tree does not have"),
        ({"nodes_truenodeids": [0, 0, 0]}, "a cycle"),
        ({"nodes_featureids": [3, 0, 0]}, "a feature that the operand does not have"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode"),
        ({"nodes_nodeids": [0, 1]}, "has 2 values, but must have 3"),
        ({"target_ids": [1]}, "votes for no target"),
    ],
)
def test_a_damaged_tree(changes, problem, tmp_path):
    path = ml_node(tmp_path, "TreeEnsembleRegressor", [X], n_targets=1, **stumps(np.float32([0]), **changes))
    with pytest.raises(nnferry.Error, match=problem):
        nnferry.run(nnferry.load(path), {"x0": X})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("aggregate", "transform"), [(0, 0), (1, 1), (2, 2), (3, 3)])
def test_the_ensemble_of_opset_5(dtype, aggregate, transform, tmp_path):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    attributes = {
        "nodes_modes": tensor([6, 1, 6, 4, 0], np.uint8),
        "nodes_splits": tensor([0, 0.1, 0, 2, 0]),
        "membership_values": tensor([2, -1, 0, 7, 9, np.nan, 2, np.nan]),
        "nodes_featureids": [0, 1, 2, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 4, 6],
        "nodes_trueleafs": [0, 1, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5, 6],
        "nodes_falseleafs": [0, 1, 1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0, 1, 0],
        "tree_roots": [0, 3, 4],
        "leaf_targetids": [0, 1, 0, 1, 1, 0, 1],
        "leaf_weights": tensor([1, 2, -3, 4, 0.5, 0.25, 1.5]),
    }
    x, settings = X.astype(dtype), {"n_targets": 2, "aggregate_function": aggregate, "post_transform": transform}
    check_import(ml_node(tmp_path, "TreeEnsemble", [x], version=5, **attributes, **settings), x)


def floats(*shape, seed=1):
    return noise(*shape, seed=seed).ravel().tolist()


def machine(classes, kernel, gamma=0.4, **more):
    pairs = classes * (classes - 1) // 2
    return {
        "classlabels_ints": list(range(10, 10 + classes)),
        "vectors_per_class": [2, 3, 1, 2][:classes],
        "support_vectors": floats(sum([2, 3, 1, 2][:classes]), 3),
        "coefficients": floats(classes - 1, sum([2, 3, 1, 2][:classes]), seed=2),
        "rho": floats(pairs, seed=3),
        "kernel_type": kernel,
        "kernel_params": [gamma, 0.5, 3.0],
        **({"prob_a": floats(pairs, seed=4), "prob_b": floats(pairs, seed=5)} if more.pop("odds", False) else {}),
        **more,
    }


ROWS, WHOLE = noise(40, 3), np.int64([[1, 5, 0], [-2, 7, 5]])
SVR = {"n_supports": 4, "support_vectors": floats(4, 3), "coefficients": floats(4), "rho": [0.1]}
LINEAR = {"coefficients": floats(3, 3), "intercepts": floats(3), "classlabels_ints": [4, 8, 6]}
ONE_SCORE = {"coefficients": floats(3), "intercepts": [0.1], "classlabels_ints": [4, 8]}
PROBABILITIES = {"coefficients": [0.1, 0, 0, 0, 0.1, 0], "targets": 2, "intercepts": [0.5, 0.4]}
OTHERS = [
    ("LinearRegressor", [ROWS], {"coefficients": floats(3)}),
    ("LinearRegressor", [ROWS], {**PROBABILITIES, "post_transform": "PROBIT"}),
    ("LinearRegressor", [ROWS], {"coefficients": floats(3), "post_transform": "LOGISTIC"}),
    ("LinearClassifier", [ROWS], {**LINEAR, "post_transform": "SOFTMAX"}),
    ("LinearClassifier", [WHOLE], {**LINEAR, "post_transform": "LOGISTIC"}),
    ("LinearClassifier", [ROWS[0]], LINEAR),
    *(("LinearClassifier", [ROWS], {**ONE_SCORE, "post_transform": name}) for name in ("NONE", "LOGISTIC")),
    *(("SVMClassifier", [ROWS], machine(3, kernel)) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    *(("SVMClassifier", [ROWS], machine(classes, "RBF", odds=True)) for classes in (2, 4)),
    *(("SVMClassifier", [ROWS], machine(2, "RBF", post_transform=name)) for name in ("NONE", "LOGISTIC")),
    ("SVMClassifier", [np.float32(np.reshape(floats(6, 3), (6, 3)) + 1e-3)], machine(3, "RBF", gamma=1e5)),
    ("SVMClassifier", [ROWS], {"coefficients": floats(2, 3), "rho": [0.1], "classlabels_ints": [3, 4]}),
    ("SVMRegressor", [ROWS], {**SVR, "kernel_type": "RBF", "kernel_params": [0.3, 0, 0], "post_transform": "LOGISTIC"}),
    ("SVMRegressor", [ROWS], {**SVR, "one_class": 1}),
    ("SVMRegressor", [ROWS], {"coefficients": floats(3), "rho": [0.5], "n_supports": 0}),
    *(("Scaler", [x], {"offset": [1.0, 2, 3], "scale": [0.5, 2, 1]}) for x in (WHOLE, np.float64(ROWS))),
    *(("Normalizer", [np.float32([[0, 0], [-3, -4], [1, -2]])], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", [ROWS], {"threshold": 0.3}),
    ("Imputer", [X], {"imputed_value_floats": [1.0, 2, 3], "replaced_value_float": np.nan}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [9], "replaced_value_int64": 5}),
    ("FeatureVectorizer", [ROWS, ROWS, ROWS], {"inputdimensions": [2, 3, 5]}),
    ("ArrayFeatureExtractor", [ROWS, np.int64([[2], [0]])], {}),
    ("ArrayFeatureExtractor", [WHOLE[0], np.int64([2, 2, 1, 0])], {}),
    *(("OneHotEncoder", [x], {"cats_int64s": [5, -2, 1]}) for x in (WHOLE, np.float32(WHOLE + 0.5))),
    ("LabelEncoder", [WHOLE], {"keys_int64s": [5, 1, 5], "values_floats": [0.5, 2, 3], "default_float": 9.0}),
    ("LabelEncoder", [X], {"keys_floats": [np.nan, 2, 0.1], "values_int64s": [2**40, 4, 5]}),
    ("LabelEncoder", [X], {"keys_floats": [np.nan, 2, 0.1], "values_int64s": [3, 4, 5], "version": 4}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), OTHERS)
def test_the_other_operators(op, inputs, attributes, tmp_path):
    if op.startswith("SVM"):
        attributes = {"kernel_params": [0.0, 0, 0], **attributes}
    path = ml_node(tmp_path, op, inputs, 1 + op.endswith("Classifier"), **attributes)
    check_import(path, inputs[0], tolerance=1e-3 if attributes.get("post_transform") == "PROBIT" else 1e-5)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_labels_go_to_the_metadata(suffix, tmp_path):
    text = """g (float[n, 2] x) => (string[n] label, seq(map(string, float)) odds) {
        best, scores = ai.onnx.ml.LinearClassifier <classlabels_strings = ["z", "é<", "a"], post_transform = "SOFTMAX",
            coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.0, 0.0, 0.0]> (x)
        label = Identity(best)
        odds = ai.onnx.ml.ZipMap <classlabels_strings = ["z", "é<", "a"]> (scores)
    }"""
    source = written(tmp_path, text)
    model = onnx.load(source)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, source)
    result = nnferry.convert(source, tmp_path / f"out{suffix}")
    assert (result.verification.status, result.verification.weaker) == ("verified", None)
    assert sum("class_labels" in notice for notice in result.notices) == 2
    assert json.loads(nnferry.load(result.destination).properties["class_labels"]) == ["z", "é<", "a"]
    label, odds = run_file(result.destination, [np.float32([[0, 5], [-5, -5]])])
    assert (label.tolist(), odds.argmax(1).tolist()) == ([1, 2], [1, 2])


def test_a_label_of_text_is_no_number(tmp_path):
    text = """g (int64[n] x) => (int64[1, n] y) {
        label = ai.onnx.ml.ArrayFeatureExtractor(classes, x)
        y = Cast <to = 7> (label)
    }"""
    model = nnferry.load(written(tmp_path, text, classes=np.array(["7", "3"], object)))
    with pytest.raises(nnferry.Error, match=r"Cast.*element type string"):
        nnferry.save(model, tmp_path / "out.tflite")
