"""Bringing the body of an older file up to the current format, one version at a time."""

from typing import Any

from jaxens.io.container import VERSION

EMPTY_DICT: dict[str, Any] = {"keys": [], "values": []}

# For each version, the fields that it added, with the JSON that says what an older file meant.
ADDED_FIELDS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "jaxens.Bags": {"weighted_subsets": False, "fingerprint": None},
        "jaxens.Encoding": {"orders": EMPTY_DICT, "knots": EMPTY_DICT, "exact": {"list": []}},
        "jaxens.Signature": {"names": None},
        "jaxens.SoftmaxModel": {"centre": None, "centre_logits": None},
        "jaxens.softmax": {"n_levels": None},
    },
}


def upgrade(body: Any, version: int) -> Any:
    """Return the body that the current version would have."""
    for later in range(version + 1, VERSION + 1):
        body = _with_fields(body, ADDED_FIELDS[later])
    return body


def _with_fields(node: Any, added: dict[str, dict[str, Any]]) -> Any:
    if isinstance(node, list):
        return [_with_fields(item, added) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_fields(value, added) for key, value in node.items()}
    match node:
        case {"type": str(name), "fields": dict(fields)} if name in added:
            return node | {"fields": fields | added[name]}
    return node
