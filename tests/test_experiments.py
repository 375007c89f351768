"""The reproduction, on small made-up data. No test here uses the network or needs causalml."""

import io
from itertools import product
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest

from experiments import __main__ as reproduce
from experiments import effects, estimators, pairwise, schedule, tables
from experiments.fetch import __main__ as fetch
from experiments.fetch.cleaning import CODEBOOK, COLUMNS
from experiments.fetch.sources import SOURCES, Source
from experiments.store import stored_array
from experiments.tasks import load_split
from experiments.trials import load_trial


def zipped(name, text):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        archive.writestr(name, text)
    return buffer.getvalue()


def as_csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows])


def census():
    """A commuter of 30, an older person who works at home, and a child."""
    usual = dict.fromkeys([*CODEBOOK["acs_variables"].values(), "PWGTP"], 1)
    usual |= {"PUMA": "00101", "POWPUMA": "00100", "SCHL": "01", "GCL": ""}
    people = [
        usual | {"AGEP": 30, "PINCP": "0060000", "WKHP": 40, "JWMNP": 25, "SEX": 2},
        usual | {"AGEP": 50, "PINCP": 50000, "WKHP": 20, "JWMNP": ""},
        usual | {"AGEP": "09", "PINCP": "", "WKHP": "", "JWMNP": "", "ESR": ""},
    ]
    return zipped("psam_p12.csv", as_csv(usual, [person.values() for person in people]))


def twin_pairs():
    covariates = [*CODEBOOK["twins_categories"].values(), *CODEBOOK["twins_numbers"].values()]
    proxies = [f"gestatcat{level}" for _, level in product(range(3), range(1, 11))]
    header = ["", *proxies, *covariates, "T", "y0", "y1", "yf", "y_cf", "Propensity"]
    copies = [0.0] * 10 + [1.0] * 10 + [0.0] * 10
    return as_csv(header, [[0, *copies, *[2.0] * len(covariates), 1, 1.0, 0.0, 0.0, 1.0, 0.7]])


ADULT = "39, ?, 77516, Bachelors, 13, Never-married, Sales, Husband, White, Male, 0, 0, 40, Cuba, "
COMPAS = ["name", *COLUMNS["compas"], "days_b_screening_arrest", "is_recid", "score_text"]
DEFENDANT = ["A B", "Male", 30, "25 - 45", "Other", 0, 0, 0, 2, "F", 3, 1]
ORIGINALS = {
    "adult.data": f"{ADULT}<=50K\n\n",
    "adult.test": f"|1x3 Cross validator\n{ADULT}>50K.\n\n",
    "compas-scores-two-years.csv": as_csv(
        [*COMPAS, "priors_count"],
        [[*DEFENDANT, days, 1, "Low", 2] for days in (-30, 31, "")]
        + [[*DEFENDANT, 0, -1, "Low", 2], [*DEFENDANT, 0, 1, "N/A", 2]],
    ),
    "communities+and+crime.zip": zipped("communities.data", f"8,?,?,Town,1,?,{'0,' * 121}0.2\r\n"),
    "german.data": "A11 6 A34 A410 999 A65 A75 4 A93 A101 4 A121 67 A143 A152 2 A173 1 A192 A201 2",
    "csv_pfl.zip": census(),
    "PUMS_Data_Dictionary_2018.csv": (
        'NAME,SEX,C,1,"Sex"\nVAL,SEX,C,1,"1","1","Male"\nVAL,SEX,C,1,"2","2","Female"\n'
        'VAL,SCHL,C,2,"bb","bb","N/A"\nVAL,SCHL,C,2,"01","01","None, so far"\n'
        'VAL,GCL,C,1,"1","1","Yes"\nVAL,AGEP,N,2,"1","99","1 to 99 years"\n'
    ),
    "Final_data_twins.csv": twin_pairs(),
    "twin_pairs_T_3years_samesex.csv": ",dbirwt_0,dbirwt_1\n0,1900.0,2000.0\n1,1500.0,1600.0\n",
    "synthetic_data.csv": (
        '"schoolid","Z","Y","S3","C1","C2","C3","XC","X1","X2","X3","X4","X5"\n'
        "76,1,0.08,6,4,2,1,3,0.1,0.2,0.3,0.4,0.5\n"
    ),
}
CLEANED = {
    "adult": {"workclass": [None, None], "age": [39, 39], "income_over_50k": [0, 1]},
    "compas": {"priors_count": [2], "two_year_recid": [1]},
    "communities": {"state": ["CO"], "population": [None], "violent_crimes_per_pop": [0.2]},
    "german": {"purpose": ["others"], "foreign_worker": ["yes"], "bad_credit": [1]},
    "acs_income": {"sex": ["Female", "Male"], "age": [30, 50], "income_over_50k": [1, 0]},
    "acs_mobility": {
        "education": ["None, so far"],
        "grandparent_with_grandchildren": [None],
        "same_house": [1],
    },
    "acs_travel": {"puma": ["FL-00101"] * 2, "commute_over_20_min": [1, 0]},
    "twins": {
        "mother_race": ["2"],
        "tobacco": [None],
        "birth_year": [1991],
        "gestation_proxy_4_a": [0],
        "gestation_proxy_4_b": [1],
        "weight_heavier_g": [1600],
        "outcome": [0],
    },
    "nslm": {"school_urbanicity": ["3"], "school_poverty": [0.4], "outcome": [0.08]},
}


@pytest.fixture
def originals(tmp_path):
    folder = tmp_path / "originals"
    folder.mkdir()
    for name, content in ORIGINALS.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.mark.parametrize("name", SOURCES)
def test_an_original_is_cleaned(name, originals, tmp_path, monkeypatch):
    expected = CLEANED[name]
    label = list(expected)[-1]
    small = Source(**vars(SOURCES[name]) | {"rows": len(expected[label])})
    monkeypatch.setitem(SOURCES, name, small)
    fetch.main([str(tmp_path / "data"), "--only", name, "--originals", str(originals)])
    table = pl.read_parquet(tmp_path / "data" / f"{name}.parquet")
    assert table[list(expected)].to_dict(as_series=False) == expected
    assert table.columns[-1] == label
    assert "name" not in table.columns
    assert small.terms in (tmp_path / "data" / "TERMS.txt").read_text()


def test_missing_broken_and_short_originals_are_named_and_leave_no_file(originals, tmp_path):
    (originals / "adult.test").unlink()
    (originals / "csv_pfl.zip").write_text("<html>Moved</html>")
    with pytest.raises(SystemExit) as stop:
        fetch.main([str(tmp_path / "data"), "--originals", str(originals)])
    for cause in ("adult.test", "not a zip file", "german: 1 rows, where 1,000"):
        assert cause in str(stop.value)
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["TERMS.txt"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("data"), np.random.default_rng(0), 1500
    x, z = random.normal(size=(2, rows))
    people = {name: random.choice(["a", "b"], rows) for name in ("race", "sex", "age_cat")}
    label = (x + z + random.normal(size=rows) > 0).astype(int)
    pl.DataFrame(people | {"x": x, "z": z, "y": label})[:500].write_parquet(
        folder / "compas.parquet"
    )

    groups = "mother_race", "child_sex", "mother_age_group", "mother_married"
    twins = pl.DataFrame({name: random.choice(["0", "1"], rows) for name in groups}).with_columns(
        x=x,
        y0=random.binomial(1, 0.2, rows),
        y1=random.binomial(1, np.where(x > 0, 0.7, 0.1)),
        propensity=0.5,
        treatment=random.binomial(1, 0.5, rows),
    )
    outcome = pl.when(treatment=1).then("y1").otherwise("y0")
    twins.with_columns(outcome=outcome).write_parquet(folder / "twins.parquet")
    return folder


def test_splits_are_seeded_and_a_cap_changes_only_the_training_rows(data):
    whole, capped = load_split(data, "compas", 3), load_split(data, "compas", 3, 100)
    assert [len(whole.train), len(whole.validation), len(capped.train)] == [300, 100, 100]
    assert capped.test.equals(whole.test)
    assert not load_split(data, "compas", 4).test.equals(whole.test)


def test_twins_stay_together_and_the_answer_is_no_covariate(data):
    trial = load_trial(data, "twins", 0)
    pairs = trial.rows.group_by("x").agg(pl.col("part").n_unique(), pl.col("treatment").sum())
    assert pairs["part", "treatment"].unique().rows() == [(1, 1)]
    assert trial.covariates.shape == (3000, 5)


def test_scores_of_a_perfect_trial_average_to_its_effect(data, tmp_path):
    trial = load_trial(data, "twins", 0)
    scores, test = estimators.Estimators(trial, tmp_path).scores(), trial.part("test")
    assert scores[test].mean() == pytest.approx(trial.rows.filter(test)["effect"].mean())


def test_work_that_was_cut_short_is_done_again(tmp_path):
    def killed():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stored_array(tmp_path / "a.npy", killed)
    assert stored_array(tmp_path / "a.npy", lambda: np.ones(2)).tolist() == [1, 1]
    assert stored_array(tmp_path / "a.npy", killed).tolist() == [1, 1]


def test_paired_test_matches_a_worked_example():
    found = tables.paired_test(pl.Series([1.0, 2.0, None, 3.0]))
    assert [found[key] for key in ("runs", "difference", "t", "high")] == pytest.approx(
        [3, 2, 12**0.5, 2 + 4.3027 / 3**0.5], rel=1e-4
    )


def test_a_stopped_run_goes_on_and_reports_every_experiment(data, tmp_path, monkeypatch):
    def rough_effects(trial, learner, rows, propensity):
        slope = 0.1 * estimators.LEARNERS.index(learner)
        return 0.2 + slope * np.sign(trial.covariates[:, -1])

    monkeypatch.setattr(estimators, "_causalml_effects", rough_effects)
    monkeypatch.setattr(estimators, "_leaves", lambda trial: trial.covariates[:, -1].round())
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, dpi: path.touch())
    arguments = ["--data", str(data), "--out", str(tmp_path), "--quick"]
    arguments += ["--tasks", "compas", "twins_confounded"]

    with monkeypatch.context() as first:
        first.setattr(effects, "run", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            reproduce.main(arguments)
    seeds, run = [], pairwise.run
    monkeypatch.setattr(pairwise, "run", lambda s, cache: seeds.append(s.seed) or run(s, cache))
    reproduce.main(arguments)
    assert seeds == [1]

    runs = {path.stem: pl.read_csv(path) for path in (tmp_path / "runs").glob("*.csv")}
    assert len(runs) == len(schedule.EXPERIMENTS)
    assert all(set(table["seed"]) == {0, 1} for table in runs.values())
    assert runs["pairwise"]["theorem_holds"].all()
    minority = runs["minority"].filter(group="minority")
    assert (minority["Reconcile, spoilt model"] < minority["spoilt input"]).all()
    ambiguity = dict(pl.read_csv(tmp_path / "tables" / "classes.csv")["set", "ambiguity"].rows())
    assert ambiguity["inputs"] > ambiguity["Reconcile (d)"] > ambiguity["Consensus"] == 0
    assert (tmp_path / "figures" / "shift.png").exists()


def test_work_on_other_data_is_refused(data, tmp_path, capsys):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "compas.sha256").write_text("of another file")
    with pytest.raises(SystemExit):
        reproduce.main(["--data", str(data), "--out", str(tmp_path), "--tasks", "compas"])
    assert "another compas.parquet" in capsys.readouterr().err
