"""Softmax regression, and its pieces for a training loop of your own."""

from jaxens.linear.model import Params, SoftmaxModel, init, logits, loss

__all__ = ["Params", "SoftmaxModel", "init", "logits", "loss"]
