import numpy as np
from pytest import approx
from wordfreq import zipf_frequency

FILE = 'sentence,length\n"The *old king*, , zzyzxq went.",x\nIt is.,y\n'


def test_words_get_their_length_and_frequency_and_those_of_the_words_before(shared_api):
    job = shared_api.submit(FILE)
    table = shared_api.table(job, level="word", lags=2, model="model-0")
    king = zipf_frequency("king", "en")
    assert table.length.tolist() == [3, 3, 4, 0, 6, 4, 2, 2]
    assert table.log_frequency[2:5].tolist() == approx([king, np.nan, np.nan], nan_ok=True)
    assert table.length_lag2.fillna(-1).tolist() == [-1, -1, 3, 3, 3, 4, -1, -1]
    assert table.surprisal_lag1[[1, 4, 7]].tolist() == table.surprisal[[0, 2, 6]].tolist()
    assert table.length_input[0] == "x"


def test_a_region_sums_lengths_and_averages_frequencies(shared_api):
    job = shared_api.submit(FILE)
    target = shared_api.table(job, level="region", lags=1, average=True, language="de").iloc[1]
    mean = np.mean([zipf_frequency(word, "de") for word in ("old", "king")])
    assert (target.length, target.log_frequency, target.length_lag1) == approx((7, mean, 3))
    assert target.surprisal_lag1 == shared_api.table(job, level="word", average=True).surprisal[0]
    assert "level=word" in shared_api.download(job, covariates=True).json["detail"]
    assert (
        "is not a language"
        in shared_api.download(job, level="word", lags=1, language="xx").json["detail"]
    )
