"""Where each data set is published, who made it, and on what terms."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from experiments.fetch import cleaning

_UCI = "https://archive.ics.uci.edu"
_GITHUB = "https://raw.githubusercontent.com"
_CENSUS = "https://www2.census.gov/programs-surveys/acs"

_UCI_TERMS = "CC BY 4.0, as the package fairml-datasets 0.2.5 lists it."
_ACS = (
    (
        f"{_CENSUS}/data/pums/2018/1-Year/csv_pfl.zip",
        f"{_CENSUS}/tech_docs/pums/data_dict/PUMS_Data_Dictionary_2018.csv",
    ),
    "US Census Bureau, American Community Survey Public Use Microdata Sample, Florida 2018. The "
    'task is from Ding, Hardt, Miller and Schmidt (2021), "Retiring Adult", NeurIPS (folktables).',
    "The Census Bureau's: https://www.census.gov/data/developers/about/terms-of-service.html",
)


@dataclass(frozen=True)
class Source:
    clean: Callable[..., pl.DataFrame]  # Takes the bytes found at each address.
    rows: int  # As published.
    addresses: tuple[str, ...]
    credit: str
    terms: str


SOURCES = {
    "adult": Source(
        cleaning.adult,
        48_842,
        tuple(f"{_UCI}/ml/machine-learning-databases/adult/adult.{p}" for p in ("data", "test")),
        "Barry Becker and Ronny Kohavi (1996), Adult, UCI Machine Learning Repository.",
        _UCI_TERMS,
    ),
    "compas": Source(
        cleaning.compas,
        6_172,
        (f"{_GITHUB}/propublica/compas-analysis/master/compas-scores-two-years.csv",),
        'Angwin, Larson, Mattu and Kirchner (2016), "Machine Bias", ProPublica.',
        "Not stated. The original holds names and birth dates, which are not saved here.",
    ),
    "communities": Source(
        cleaning.communities,
        1_994,
        (f"{_UCI}/static/public/183/communities+and+crime.zip",),
        "Michael Redmond (2009), Communities and Crime, UCI Machine Learning Repository; from the "
        "1990 US Census, the 1990 LEMAS survey and the 1995 FBI Uniform Crime Report.",
        _UCI_TERMS,
    ),
    "german": Source(
        cleaning.german,
        1_000,
        (f"{_UCI}/ml/machine-learning-databases/statlog/german/german.data",),
        "Hans Hofmann (1994), Statlog (German Credit Data), UCI Machine Learning Repository.",
        _UCI_TERMS,
    ),
    "acs_income": Source(cleaning.acs_income, 98_925, *_ACS),
    "acs_mobility": Source(cleaning.acs_mobility, 34_491, *_ACS),
    "acs_travel": Source(cleaning.acs_travel, 88_071, *_ACS),
    "twins": Source(
        cleaning.twins,
        11_984,
        (
            f"{_GITHUB}/shalit-lab/Benchmarks/master/Twins/Final_data_twins.csv",
            f"{_GITHUB}/AMLab-Amsterdam/CEVAE/master/datasets/TWINS/twin_pairs_T_3years_samesex.csv",
        ),
        'NCHS linked birth and infant death records. Almond, Chay and Lee (2005), "The Costs of '
        'Low Birth Weight", QJE 120(3). The benchmark is from Louizos, Shalit, Mooij, Sontag, '
        'Zemel and Welling (2017), "Causal Effect Inference with Deep Latent-Variable Models".',
        "Not stated.",
    ),
    "nslm": Source(
        cleaning.nslm,
        10_391,
        (f"{_GITHUB}/grf-labs/grf/master/experiments/acic18/synthetic_data.csv",),
        "Carlos Carvalho, Jared Murray, Jennifer Hill and Avi Feller, 2018 Atlantic Causal "
        "Inference Conference workshop. Synthetic, modelled on the National Study of Learning "
        "Mindsets (Yeager et al., 2019, Nature 573).",
        'RESTRICTED. "The dataset may only be used to evaluate methods for inferring treatment '
        "effects. Analysis of or publication using other features of the joint distribution of "
        "the covariates (the S, C and X variables) are expressly prohibited [...]. Any "
        'publication using the dataset for its intended purpose should cite the National Study."',
    ),
}
