"""Estimators as their converters write them, against the libraries that trained them."""

from functools import partial

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import xgboost
from flat_models import convert_model
from onnx_models import Converted, save
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from cellmill.base.errors import InputError, VerificationError
from cellmill.frontends.onnx.ops import ml_trees
from cellmill.runtime import load

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN = 300


def table(seed=0, missing=False, dtype="float32"):
    """Column 0 holds categories, and column 1 whole numbers, which tie with thresholds."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(500, 5))
    x[:, 0], x[:, 1] = random.integers(0, 9, 500), random.integers(-3, 4, 500)
    score = x[:, 0] % 3 - 1 + x[:, 1] / 2 + x[:, 2] * x[:, 3] + random.normal(0, 0.5, 500)
    if missing:
        holes = random.random(x.shape) < [0, 0.1, 0.1, 0.1, 0.1]
        x[holes], score = np.nan, score + 2 * holes[:, 4]
    classes = np.digitize(score, [-1, 0, 1])
    return x.astype(dtype), {
        "two": (score > 0).astype(int),
        "four": classes,
        "words": np.array(["low", "mid", "high", "top"])[classes],
        "odd": np.array([-4, 7])[(score > 0).astype(int)],
        "number": score,
        "count": np.exp(score / 2),
        "numbers": np.stack([score, -score / 2 + 1], 1),
        "none": np.zeros(500),
    }


def exported(estimator, x):
    library = type(estimator).__module__.partition(".")[0]
    if library == "sklearn":
        return to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    return getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=types)


def assert_same(estimator, x, outputs):
    first, *rest = outputs.values()
    method = "predict" if hasattr(estimator, "predict") else "transform"
    expected = getattr(estimator, method)(x)
    if expected.dtype.kind in "UO":
        assert [label.decode() for label in first.flat] == list(expected)
    else:
        np.testing.assert_allclose(first.reshape(expected.shape), expected, 1e-4, 1e-4)
    if hasattr(estimator, "predict_proba"):
        np.testing.assert_allclose(rest[0], estimator.predict_proba(x), 1e-4, 1e-4)


def case(name, estimator, target, *, quick=False, fit=(), **data):
    marks = () if quick else pytest.mark.exhaustive
    return pytest.param(estimator, target, dict(fit), data, id=f"{name}-{target}", marks=marks)


forest = partial(ensemble.RandomForestClassifier, random_state=0)
few = {"n_estimators": 10, "random_state": 0}
lgbm, xgb = {**few, "verbose": -1, "n_jobs": 1}, {**few, "n_jobs": 1}
histogram = {"max_iter": 10}
platt = {"probability": True, "random_state": 0}
one_hot = preprocessing.OneHotEncoder(sparse_output=False)
scaled = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
columns = compose.ColumnTransformer([("a", one_hot, [0]), ("b", scaled, [2, 3, 4])])
logistic = linear_model.LogisticRegression()

CASES = [
    *(case("forest", forest(50), y, quick=y == "odd") for y in ("odd", "four", "words")),
    case("tree", tree.DecisionTreeClassifier(random_state=0), "four"),
    case("stump", tree.DecisionTreeRegressor(min_samples_split=1000), "number"),
    case("extra", ensemble.ExtraTreesRegressor(**few), "numbers"),
    *(case("boosting", ensemble.GradientBoostingClassifier(**few), y) for y in ("two", "four")),
    case("boosting", ensemble.GradientBoostingRegressor(**few), "number"),
    case("histogram", ensemble.HistGradientBoostingClassifier(**histogram), "two", missing=True),
    case("histogram", ensemble.HistGradientBoostingRegressor(**histogram), "number", missing=True),
    case("ada", ensemble.AdaBoostClassifier(**few), "four"),
    case("ada", ensemble.AdaBoostRegressor(**few), "number"),
    case("bagging", ensemble.BaggingClassifier(max_features=0.8, **few), "four"),
    case("isolation", ensemble.IsolationForest(n_estimators=3, random_state=0), "none"),
    case("stacking", ensemble.StackingClassifier([("a", forest(5)), ("b", logistic)]), "two"),
    case("calibrated", calibration.CalibratedClassifierCV(forest(5), cv=2), "two"),
    *(
        case("lightgbm", lightgbm.LGBMClassifier(**lgbm), y, missing=True, quick=y == "two")
        for y in ("two", "four", "words")
    ),
    case("lightgbm", lightgbm.LGBMRegressor(objective="poisson", **lgbm), "count"),
    case(
        "lightgbm-categories",
        lightgbm.LGBMRegressor(min_data_per_group=5, cat_smooth=1, **lgbm),
        "number",
        fit={"categorical_feature": [0]},
        missing=True,
    ),
    *(
        case("xgboost", xgboost.XGBClassifier(**xgb), y, missing=True, quick=y == "four")
        for y in ("two", "four")
    ),
    case("xgboost", xgboost.XGBRegressor(**xgb), "number", missing=True),
    *(case("logistic", logistic, y, quick=y == "words") for y in ("odd", "words")),
    case("ridge-double", linear_model.Ridge(), "number", dtype="float64"),
    case("ridge", linear_model.Ridge(), "numbers", quick=True),
    case("ridge", linear_model.RidgeClassifier(), "four"),
    case("sgd", linear_model.SGDClassifier("log_loss", random_state=0), "four"),
    case("poisson", linear_model.PoissonRegressor(), "count"),
    case("lda", LinearDiscriminantAnalysis(), "four"),
    case("one-against-rest", multiclass.OneVsRestClassifier(logistic), "four"),
    *(case("linear-svc", svm.LinearSVC(), y) for y in ("two", "four")),
    *(case("svc", svm.SVC(), y) for y in ("odd", "four")),
    *(case("svc-platt", svm.SVC(**platt), y, quick=y == "four") for y in ("two", "four")),
    case("svc-linear", svm.SVC(kernel="linear", **platt), "words"),
    case("svc-sigmoid", svm.SVC(kernel="sigmoid", gamma=0.01), "two"),
    case("svr-poly", svm.SVR(kernel="poly", coef0=1), "number", quick=True),
    case("svr-linear", svm.LinearSVR(random_state=0), "number"),
    case("one-class", svm.OneClassSVM(), "none"),
    case("bayes", naive_bayes.GaussianNB(), "words"),
    case("bernoulli", naive_bayes.BernoulliNB(), "four"),
    case("neighbors", neighbors.KNeighborsClassifier(3), "four"),
    case("perceptron", neural_network.MLPClassifier(8, max_iter=20, random_state=0), "words"),
    case("means", cluster.KMeans(3, random_state=0), "none"),
    *(case(norm, preprocessing.Normalizer(norm), "none") for norm in ("l1", "l2", "max")),
    case("binarizer", preprocessing.Binarizer(threshold=1), "none"),
    case("robust", preprocessing.RobustScaler(), "none"),
    case("bins", preprocessing.KBinsDiscretizer(4, encode="onehot-dense"), "none"),
    case("polynomial", preprocessing.PolynomialFeatures(), "none"),
    case("imputer", impute.SimpleImputer(missing_values=0.0, strategy="median"), "none"),
    case("columns", make_pipeline(columns, logistic), "two", missing=True, quick=True),
    case("columns-forest", make_pipeline(columns, forest(10)), "four", missing=True),
    case(
        "selected",
        make_pipeline(
            preprocessing.MinMaxScaler(),
            feature_selection.SelectKBest(k=4),
            decomposition.PCA(3),
            ensemble.GradientBoostingRegressor(**few),
        ),
        "number",
    ),
]


@pytest.mark.parametrize(("estimator", "target", "fit", "data"), CASES)
def test_an_estimator_converts_and_gives_its_own_answers(estimator, target, fit, data, out):
    x, targets = table(**data)
    estimator = clone(estimator).fit(x[:TRAIN], targets[target][:TRAIN], **fit)
    result = convert_model(save(exported(estimator, x), out.parent / "model.onnx"), out)
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    assert_same(estimator, x[TRAIN:], load(out).run({"X": x[TRAIN:]}))


def with_directions(model, trees):
    """The model with the way that missing values go, which skl2onnx leaves out."""
    (flags,) = (a for a in model.graph.node[0].attribute if a.name.endswith("tracks_true"))
    flags.ints[:] = np.concatenate([each.tree_.missing_go_to_left for each in trees])
    return model


def test_a_forest_refuses_missing_values_unless_the_file_says_where_they_go():
    x, targets = table(missing=True)
    estimator = forest(10).fit(x[:TRAIN], targets["two"][:TRAIN])
    model, whole = exported(estimator, x), x[~np.isnan(x).any(1)]
    assert_same(estimator, whole, Converted(model).run({"X": whole}))
    with pytest.raises(InputError, match="does not say which way"):
        Converted(model).run({"X": x})
    assert_same(estimator, x, Converted(with_directions(model, estimator)).run({"X": x}))


def test_a_retrained_forest_has_the_same_cells():
    texts = []
    for seed, count in ((0, 26), (1, 30)):
        x, targets = table(seed)
        model = exported(forest(count).fit(x, targets["four"]), x)
        texts.append(Converted(model).texts)
    assert texts[0] == texts[1]


def test_a_table_of_strings_and_numbers(out):
    x, targets = table(missing=True)
    frame = pd.DataFrame({"age": x[:, 2], "income": 5e4 + 1e4 * x[:, 4]})
    frame["rooms"] = x[:, 0].astype(np.int64)
    frame["town"] = np.array(["Århus", "Bern", "Cork"], object)[frame["rooms"] % 3]
    frame["kind"] = np.array(["flat", "house"], object)[targets["two"]]
    frame["heating"] = np.array(["gas", "oil"], object)[frame["rooms"] % 2]
    encoders = [
        ("numbers", scaled, ["age", "income"]),
        ("strings", one_hot, ["town", "kind"]),
        ("lenient", preprocessing.OneHotEncoder(handle_unknown="ignore"), ["rooms"]),
        ("ordinal", preprocessing.OrdinalEncoder(), ["heating"]),
    ]
    estimator = make_pipeline(compose.ColumnTransformer(encoders, sparse_threshold=0), forest(10))
    estimator.fit(frame[:TRAIN], targets["words"][:TRAIN])
    result = convert_model(save(exported(estimator, frame), out.parent / "model.onnx"), out)
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    assert not result["verified"]["untested"]

    def run(rows):
        return load(out).run({name: rows[name].to_numpy()[:, None] for name in rows})

    rows = frame[TRAIN:].assign(rooms=frame["rooms"] + 1)
    assert_same(estimator, rows, run(rows))
    with pytest.raises(InputError, match="a category is not among those"):
        run(rows.assign(town="Dover"))


@pytest.mark.parametrize(
    "misread",
    [
        lambda f: f._replace(tests=f.tests * 0),  # <= for <
        lambda f: f._replace(missing_is_true=f.missing_is_true & False),
        lambda f: f._replace(thresholds=f.thresholds * 1.01),
    ],
)
def test_verification_notices_misread_trees_on_features_of_any_scale(misread, monkeypatch, out):
    x, targets = table(missing=True)
    x = np.float32(x * [1, 1e-3, 50, 1e4, 1] + [1000, 0, 2000, 1e6, -70])
    model = exported(xgboost.XGBRegressor(**xgb).fit(x, targets["number"]), x)
    read = ml_trees._listed_forest
    monkeypatch.setattr(ml_trees, "_listed_forest", lambda *given: misread(read(*given)))
    with pytest.raises(VerificationError, match="against ONNX Runtime"):
        convert_model(save(model, out.parent / "model.onnx"), out)
