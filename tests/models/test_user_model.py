import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from gatelab.models.class_order import find_better_order
from gatelab.models.user_model import UserModel
from gatelab.samples import Vectors
from gatelab.utils.errors import InputError

LABELS = ["2", "9", "10"]
Y = np.arange(30) % 3
SAMPLES = Vectors(5 * np.eye(3)[Y])


def predict_probabilities(model, labels=LABELS):
    return UserModel(model, "north", labels)(SAMPLES)


@pytest.mark.parametrize("select", [lambda estimator: estimator.predict_proba, lambda estimator: estimator])
def test_columns_follow_an_estimators_classes(select):
    estimator = LogisticRegression().fit(SAMPLES.array, np.array(LABELS)[Y])
    assert estimator.classes_.tolist() == ["10", "2", "9"]
    assert predict_probabilities(select(estimator)).argmax(1).tolist() == Y.tolist()


def test_columns_follow_class_to_idx_and_foreign_classes_keep_their_share():
    def model(x):
        return np.tile([0.1, 0.2, 0.3, 0.4], (len(x), 1))

    model.class_to_idx = {"9": 3, "10": 0, "2": 1, "other": 2}
    torch.testing.assert_close(predict_probabilities(model)[0], torch.tensor([0.2, 0.4, 0.1]))


def test_label_encoded_classes_are_matched_by_position():
    estimator = LogisticRegression().fit(SAMPLES.array, Y)
    assert predict_probabilities(estimator, ["1", "2", "3"]).argmax(1).tolist() == Y.tolist()


@pytest.mark.parametrize("labels", [["false", "true"], ["False", "True"], ["0", "1"]])
@pytest.mark.parametrize("dtype", [bool, int, float])
def test_boolean_answers_match_any_spelling(labels, dtype):
    assert (
        predict_probabilities(lambda x: (Y == 1).astype(dtype), labels).tolist()
        == np.eye(2)[(Y == 1) * 1].tolist()
    )


def test_an_undeclared_other_order_is_rejected_and_named():
    with pytest.raises(InputError, match=r"fit the order \['10', '2', '9'\].*classes_"):
        UserModel(lambda x: x[:, [2, 0, 1]], "north", LABELS).check_class_order(SAMPLES, Y)


@pytest.mark.parametrize("class_count", [2, 10, 100])
@pytest.mark.parametrize("accuracy", [0, 0.3])
def test_weak_models_are_not_mistaken_for_reordered_ones(class_count, accuracy):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(50):
        actual, guess = rng.integers(class_count, size=(2, 200))
        predicted = np.where(rng.random(200) < accuracy, actual, guess)
        alarms += find_better_order(predicted, actual, class_count) is not None
    assert alarms <= 1
