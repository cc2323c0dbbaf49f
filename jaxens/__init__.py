"""Forests, bagging, AdaBoost and softmax regression as pure JAX functions."""

from jaxens.fitting import fit
from jaxens.learner import Learner, Model, Task
from jaxens.prediction import predict, predict_proba
from jaxens.records import static
from jaxens.status import check, ok
