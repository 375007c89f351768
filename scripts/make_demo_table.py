"""Make the table behind `concilia demo` from the Adult data.

    python scripts/make_demo_table.py DATA/adult.parquet

Four models learn from Adult's training part. The table holds their predictions for its test part.
"""

import sys
from pathlib import Path

import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

TRAINING_ROWS = 32_561
LABEL = "income_over_50k"
GROUPS = ["sex", "race", "age", "marital_status"]
MODELS = {
    "logistic": LogisticRegression(max_iter=1000),
    "forest": RandomForestClassifier(200, random_state=0),
    "tree": DecisionTreeClassifier(max_depth=10, min_samples_leaf=20, random_state=0),
    "neighbours": KNeighborsClassifier(25),
}

adult = pl.read_parquet(sys.argv[1])
features = adult.drop(LABEL, "fnlwgt").with_columns(pl.col(pl.String).fill_null("unknown"))
text = features.select(pl.col(pl.String)).columns
encoder = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text), remainder=StandardScaler()
)
X, X_new = (
    encoder.fit_transform(features[:TRAINING_ROWS]),
    encoder.transform(features[TRAINING_ROWS:]),
)
scores = {
    name: model.fit(X, adult[LABEL][:TRAINING_ROWS]).predict_proba(X_new)[:, 1].round(4)
    for name, model in MODELS.items()
}
table = adult[TRAINING_ROWS:].select(*GROUPS, LABEL).hstack(pl.DataFrame(scores))
table.write_parquet(Path(__file__).parents[1] / "src/concilia/demo/adult.parquet")
