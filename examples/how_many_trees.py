"""How many trees does a scikit-learn forest need? Fit a small one, and ask its out-of-bag votes."""

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import analysis

X, y = make_classification(23_000, n_informative=10, flip_y=0.05, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, train_size=3000, random_state=0)

pilot = RandomForestClassifier(50, random_state=0).fit(X, y)
votes, inbag = analysis.votes_from_sklearn(pilot, X), analysis.inbag_from_sklearn(pilot, len(X))
report = analysis.diagnose(votes, y, inbag=inbag, tolerance=0.002)
print(report)

# Check the advice on rows that it did not see, with a forest far larger than it asks for.
large = RandomForestClassifier(601, random_state=1).fit(X, y)
curve = analysis.error_curve(analysis.votes_from_sklearn(large, X_test), y_test)
print("\ntrees  test error")
for trees in sorted({11, 50, report.members_needed, 601}):
    print(f"{trees:5}  {curve[trees - 1]:.2%}{'  advised' * (trees == report.members_needed)}")
assert curve[report.members_needed - 1] - curve[-1] < report.tolerance < curve[49] - curve[-1]
