"""From a DataFrame with strings, gaps and 1% positives to a saved model and a `jax.export`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import jaxens as je
from jaxens.sklearn import RandomForestClassifier

# What another process runs. The exported function needs JAX alone, and takes any number of rows.
SERVER = """
import pathlib, jax, numpy as np, pandas as pd
serve = jax.export.deserialize(bytearray(pathlib.Path("forest.export").read_bytes()))
rows = np.load("rows.npy")
np.save("exported.npy", np.concatenate([serve.call(rows[:1]), serve.call(rows[1:])]))

import jaxens as je
np.save("loaded.npy", je.load("forest.safetensors").predict_proba(pd.read_csv("payments.csv")))
"""


def payments(rng, n):
    """Return made-up payments, their labels, and each one's true chance of fraud."""
    frame = pd.DataFrame(
        {
            "shop": rng.choice(["food", "fuel", "games", "jewels", "travel"], n),
            "device": rng.choice(["phone", "laptop", None], n, p=[0.6, 0.3, 0.1]),
            "amount": rng.lognormal(3, 1, n).round(2),
            "account_days": np.where(rng.random(n) < 0.15, np.nan, rng.integers(2000, size=n)),
        }
    )
    risk = 2 * frame.shop.isin(["games", "jewels"]) + 2.5 * frame.device.isna()
    risk = expit(risk + np.log(frame.amount) + 2 * (frame.account_days < 100) - 10)
    return frame, np.where(rng.random(n) < risk, "fraud", "fine"), risk


rng = np.random.default_rng(0)
(frame, labels, _), (new, new_labels, risk) = payments(rng, 20_000), payments(rng, 10_000)
forest = RandomForestClassifier(min_samples_leaf=20, random_state=0).fit(frame, labels)
expected = forest.predict_proba(new)

# Always answering "fine" is 99% accurate, so judge the ranking.
ours, ideal = (roc_auc_score(new_labels == "fraud", score) for score in (expected[:, 1], risk))
print(f"{np.mean(labels == 'fraud'):.1%} fraud. ROC AUC {ours:.3f}; the true risk has {ideal:.3f}.")
assert ours > ideal - 0.05

rows = forest.encode(new)  # Strings stay outside JAX: this gives the numbers that model_ takes.
batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"batch, {rows.shape[1]}"), rows.dtype)
exported = jax.export.export(jax.jit(lambda X: je.predict_proba(forest.model_, X)))(batch)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    je.save(forest, folder / "forest.safetensors")
    (folder / "forest.export").write_bytes(exported.serialize())
    new.to_csv(folder / "payments.csv", index=False)
    np.save(folder / "rows.npy", rows)
    subprocess.run([sys.executable, "-c", SERVER], cwd=folder, check=True)
    for route in ("loaded", "exported"):
        gap = np.abs(np.load(folder / f"{route}.npy") - expected).max()
        print(f"Largest difference in a new process, {route}: {gap:.1g}")
        assert gap < 1e-6
