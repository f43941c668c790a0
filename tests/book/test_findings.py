"""Each quoted paragraph about the shipped runs is held to the records.

A notebook's cell "finding-NAME" has a function here, PAGE_NAME. It asserts what the words say, and returns the
paragraph's decimal numbers in their order.
"""

import re
from dataclasses import replace

import nbformat
import numpy as np
import pytest
from scipy.stats import spearmanr
from shipped import gain, judged, mean, published, results, runs

from divlib.book.build import notebooks
from divlib.display import number
from divlib.study.papers.experiments import PAIRS, RATES
from divlib.study.papers.predictions import single
from divlib.study.papers.rows import COMPARED, Row
from divlib.study.records.effects import t_interval
from divlib.study.records.expectations import TEMPERATURES, of_the_fresh_pairs

CELLS = {
    (path.stem, cell.id): cell.source
    for path in notebooks().values()
    for cell in nbformat.read(path, as_version=4).cells
    if cell.cell_type == "markdown"
}
FINDINGS = {f"{page}_{id.removeprefix('finding-')}": text for (page, id), text in CELLS.items() if "finding-" in id}
FDL, ONE, CONTROL = Row("fdl", "fdl", members=2), Row("single", "fdl", members=1), Row("fdl_control", "fdl", members=2)


def decimals(text):
    return re.findall(r"\d*\.\d+", re.sub(r"\]\(.*?\)", "", text))


@pytest.mark.parametrize("name", FINDINGS)
def test_the_shipped_records_bear_out_a_finding(name):
    assert decimals(FINDINGS[name]) == (globals()[name]() or [])
    assert all(len(decimals(paragraph)) <= 2 for paragraph in FINDINGS[name].split("\n>\n"))


def test_no_result_in_points_stands_outside_a_finding():
    assert [
        key for key, text in CELLS.items() if "finding-" not in key[1] and re.search(r"\d\.\d+\s+points", text)
    ] == []


def points(*values, digits=1):
    return [f"{100 * abs(value):.{digits}f}" for value in values]


def figures(*values, digits=3):
    return [number(abs(value), digits) for value in values]


def small(first, second="none", metric="accuracy", severity=5):
    return gain(first, second, metric, severity, at="cpu")


def one(method, metric="accuracy", severity=5, at="cpu", length=None):
    return gain(single(method, length=length), "none", metric, severity, at)


def sd_and_its_noise():
    """SD gains as published, its noise no less, and the two cannot be told apart."""
    sd, noise = gain("sd"), gain("noise_only")
    assert sd.positive and points(sd.mean) == points(sd.published)
    assert noise.positive and gain("sd", "noise_only").unclear
    return points(sd.mean, noise.mean)


def calibration_beyond_the_noise():
    """The reward lowers the ECE at the clean temperature, and the fresh seeds are not in."""
    beyond = gain("sd", "noise_only", "ece_clean_t")
    assert beyond.negative and of_the_fresh_pairs(results("overnight").runs)[1].held is None
    return figures(beyond.mean)


def fdl_against_one_and_its_control():
    over_one, over_control = gain(FDL, ONE, severity=0), gain(FDL, CONTROL, severity=0)
    assert over_one.positive and over_control.unclear and over_control.seeds == 3
    return over_one


def halves_on_mnist():
    """After six epochs a pair loses to one network at every width, with FDL or without. Its effects, by filters."""
    over_one = {}
    for pair in (row for row in results("cpu").selection.rows("fdl1") if row.method == "fdl"):
        whole = replace(pair, method="single", members=1)
        over_one[pair.filters] = small(pair, whole, severity=0)
        assert small(pair, "fdl_control", severity=0).unclear
        assert small(replace(pair, method="fdl_control"), whole, severity=0).mean < 0
        assert {(run.spec.recipe.pretrain_epochs, run.spec.recipe.epochs) for run in runs(pair, "cpu")} == {(4, 2)}
    assert len(over_one) == 8 and all(effect.mean < 0 for effect in over_one.values())
    contradicted = [one for one in judged().values() if one.verdict == "contradicted"]
    assert [("MNIST" in one.claim.text, one.survives_holm) for one in contradicted] == [(True, False)] * 2
    return over_one


def only_on_the_small_network(*rows):
    assert all(runs(row, "cpu") and len(runs(row)) < 3 for row in rows)


def the_first_fresh_seed():
    sd, noise = (gain(row) for row in PAIRS[1:])
    assert sd.seeds == noise.seeds == 1 and 0 < sd.mean < 0.01 and abs(noise.mean) < 0.002
    return sd


def index_three():
    the_first_fresh_seed()
    calibration_beyond_the_noise()
    fdl_against_one_and_its_control()
    halves_on_mnist()
    assert not any(runs(row, "protocol") for row in (*PAIRS, *RATES)), "the next paragraph says that none has finished"
    return sd_and_its_noise()


def regularizers_answer():
    sd, adp, noise = (gain(method, metric="disagreement") for method in ("sd", "adp", "noise_only"))
    assert sd.positive and adp.low > 3 * sd.high and noise.unclear and abs(noise.mean) < 0.005
    return points(gain("adp").mean, gain("noise_only").mean)


def regularizers_spread():
    assert all(gain("adp", metric="jsd", severity=s, at=at).positive for s in range(6) for at in ("cpu", "overnight"))
    assert gain("sd", metric="jsd").positive and abs(small("sd", metric="jsd").mean) < 0.005


def regularizers_lead():
    lead = gain("sd", "adp")
    assert lead.positive and not runs("sd_0.1") and small("sd_0.1", "adp").mean > 0
    assert not gain("adp", metric="ece_scaled").negative
    random = np.random.default_rng(0)
    confidence = random.uniform(0.2, 1, 10_000)
    gaps = (random.random(10_000) < confidence) - confidence
    floor = np.abs(np.bincount((100 * confidence).astype(int), gaps)).sum() / 10_000
    return [*points(lead.mean, lead.published), *figures(mean("none", "ece_scaled")), *figures(floor, digits=2)]


def architectures_answer():
    only_on_the_small_network(*(Row("sd", kind, members=size) for kind in ("deep", "batch") for size in (2, 5)))
    return points(gain("sd").mean, the_first_fresh_seed().mean)


def architectures_sizes():
    pairs = {kind: small(Row("sd", kind, members=2)) for kind in COMPARED}
    assert all(pair.seeds == 3 and pair.mean > small(Row("sd", kind)).mean for kind, pair in pairs.items())
    lead = small(Row("sd", members=2), Row("none"))
    assert lead.positive
    return points(lead.mean, lead.published)


def architectures_sharing():
    batch, deep = (small(Row("sd", kind), metric="nll_scaled").mean for kind in ("batch", "deep"))
    assert batch > deep and small("sd", Row("none", "deep")).negative
    ensemble, alone = (mean(row, severity=0, at="cpu") for row in (Row("none", "batch"), single("none")))
    assert ensemble <= alone
    return points(ensemble, alone)


def architectures_cost():
    def seconds(row, at="cpu"):
        usual = results(at).usual_setup([Row(method, kind) for method in ("none", "sd") for kind in COMPARED])
        return np.mean([run.value("cpu_seconds_per_step") for run in runs(row, at) if run.setup == usual])

    deep = Row("none", "deep")
    for kind, at in [("tree", "overnight"), *((kind, "cpu") for kind in COMPARED)]:
        assert 1.8 < seconds(Row("sd", kind), at) / seconds(Row("none", kind), at) < 2.2
    assert 0.9 < seconds(deep) / seconds("sd") < 1.1 and small(deep, Row("sd")).positive and not runs(deep)
    return points(small(deep, Row("sd")).mean)


def architectures_split():
    assert mean(Row(split=0), at="cpu") > mean(Row(split=3), at="cpu") > mean(Row(split=4), at="cpu")


def shift_answer():
    calibration_beyond_the_noise()
    return sd_and_its_noise()


def shift_severities():
    clean = gain("sd", severity=0), small("sd", severity=0)
    assert all(cost.mean < 0 for cost in clean)
    return points(clean[0].mean, clean[1].mean)


def shift_families():
    noise, others = (gain("sd", metric=f"accuracy/{group}").mean for group in ("noise", "not_noise"))
    assert 4 * noise > 15 * others > 0
    return points(noise, others)


def shift_calibration():
    errors = mean("none", "ece_scaled"), published("none", "ece_scaled")
    sd, raw, fitted = gain("sd", metric="ece_clean_t"), gain("adp", metric="nll"), gain("adp", metric="nll_scaled")
    assert sd.negative and raw.negative and fitted.positive
    return [*figures(*errors, sd.mean), *calibration_beyond_the_noise(), *figures(raw.mean, fitted.published)]


def shift_sets():
    hundred, numbers = (Row("sd", dataset=name) for name in ("cifar100", "svhn"))
    only_on_the_small_network(hundred, numbers)
    assert small(hundred).mean > 0 and abs(small(numbers).mean) < 0.005 > small(numbers).published
    return points(small(hundred).mean, small(hundred).published)


def ood_answer():
    change = gain("sd", metric="auroc", severity=0)
    assert abs(change.mean) < 0.001
    return figures(change.published, 0.001)


def ood_sizes():
    readings = "auroc", "auroc/confidence/tinyimagenet64"
    ours = [mean("none", reading, 0) for reading in readings]
    changes = [gain("sd", metric=reading, severity=0) for reading in readings]
    assert max(ours) < published("none", "auroc", 0)
    assert all(change.high < changes[0].published < ours[1] - ours[0] for change in changes)
    return figures(*ours)


def ood_overlap():
    assert (
        gain("adp", metric="entropy", severity=0).positive and abs(gain("adp", metric="auroc", severity=0).mean) < 0.01
    )
    assert gain("sd", metric="auroc/mutual_information", severity=0).unclear


def ablations_answer():
    only_on_the_small_network(Row("ortho_ood"), Row("sd_imagenet"), Row("sd+adp"))
    assert small("sd", "ortho_ood").positive and small("sd", "sd_imagenet").positive
    assert not small("sd+adp", "sd").positive
    return points(small("sd+adp", "sd").published)


def ablations_photographs():
    assert small("sd_imagenet").negative and runs("sd_imagenet", "cpu")[0].content["data"]["noise"]["size"] == 2000
    return points(small("sd", "sd_imagenet").mean, small("sd_imagenet").mean)


def ablations_weights():
    assert all(small("noise_only").mean > small(method).mean for method in ("sd_0.05", "sd_0.1", "sd_0.15", "sd"))
    assert gain("sd", "noise_only").unclear and gain("sd", "noise_only").seeds == 5


def ablations_adp():
    return points(*(mean(method, "member_accuracy", 0, "cpu") for method in ("adp", "adp_averaged")))


def fdl_answer():
    halves_on_mnist()
    over_one = fdl_against_one_and_its_control()
    return points(over_one.mean, over_one.published, digits=2)


def fdl_features():
    losses = [np.mean([run.content["curve"]["regularizer"][-1] for run in runs(row)]) for row in (FDL, CONTROL)]
    faster = [run for method in ("fdl_10x", "fdl_100x") for run in runs(Row(method, "fdl", members=2), "cpu")]
    assert faster and all(run.diverged for run in faster)
    return [*figures(*losses, digits=2), *points(*(mean(row, "disagreement", 0) for row in (FDL, CONTROL)))]


def fdl_shift():
    assert all(gain(FDL, CONTROL, severity=s, at=at).unclear for s in range(6) for at in ("cpu", "overnight"))


def fdl_mnist():
    over_one = halves_on_mnist()
    assert over_one[2].mean < 3 * min(effect.mean for filters, effect in over_one.items() if filters > 2)
    singles = [row for row in results("cpu").selection.rows("fdl1") if row.members == 1]
    assert all(abs(mean(row, severity=0, at="cpu") - published(row, severity=0)) < 0.01 for row in singles)
    return points(over_one[32].mean, over_one[32].published, digits=2)


def why_answer():
    calibration_beyond_the_noise()
    return sd_and_its_noise()[::-1]


def why_control():
    beyond, theirs = gain("sd", "noise_only"), gain("sd").published
    assert beyond.unclear and beyond.seeds == 5 and beyond.high == pytest.approx(theirs / 2, abs=0.001)
    assert all(small(Row("sd", kind), "noise_only").negative for kind in COMPARED)
    assert small("sd_untracked").mean < 0.005 and not runs("sd_untracked")
    return points(beyond.high, theirs)


def why_calibration():
    assert gain("sd", "noise_only", "disagreement").positive
    return calibration_beyond_the_noise()


def why_arms():
    white, grouped = one("noise_only"), small(Row("sd", norm="group"))
    assert white.low < small("noise_only").mean < white.high
    assert one("noise_8").high < white.mean < one("noise_512").low
    assert abs(one("noise_low_pass").mean) < 0.005 and one("noise_first_layer").high < white.mean / 2
    assert one("noise_detached").negative and grouped.negative
    return points(one("noise_high_pass").mean, grouped.mean)


def why_remeasured():
    again = "remeasured_plain_accuracy"
    kept, lost = one("noise_only", again), gain("noise_only", metric=again)
    assert kept.positive and lost.negative and gain("sd", "noise_only", again).negative
    augmented = gain(PAIRS[2], metric="remeasured_augmented_accuracy")
    assert augmented.seeds == 1 and augmented.mean < 0
    return points(kept.mean, lost.mean)


def why_bands():
    fine, coarse = (one("noise_only", f"{band}_accuracy") for band in ("fine", "coarse"))
    assert fine.positive and coarse.negative and one("gaussian", "fine_accuracy").low > fine.high
    return points(fine.mean, coarse.mean)


def why_channels():
    noise, plain = ([run.table("channels") for run in runs(single(method), "cpu")] for method in ("noise_only", "none"))
    raised = np.mean([table.raised.map(np.median) for table in noise], axis=0)
    assert raised[:2].min() > 1 > raised[3:].max()

    def leaning(table):
        return spearmanr(table.raised[0], table.reliance[0]).statistic

    assert t_interval([leaning(first) - leaning(second) for first, second in zip(noise, plain, strict=True)])[1] < 0


def why_lengths():
    overall, noise, others = (
        [one("noise_only", metric, length=length) for length in (None, 8)]
        for metric in ("accuracy", "accuracy/noise", "accuracy/not_noise")
    )
    assert others[0].positive and others[1].unclear and noise[1].unclear and noise[1].seeds == 3
    return points(*(effect.mean for effect in (*overall, *noise)))


def gaussian_on_a_resnet():
    effects = [
        one("gaussian", *measure, "overnight")
        for measure in (("accuracy", 5), ("accuracy/not_noise", 5), ("accuracy", 0))
    ]
    assert effects[0].positive and effects[1].positive and effects[2].negative
    return points(*(effect.mean for effect in effects))


def only_more_epochs_gain_on_clean_images():
    others = {row.method for row in results("cpu").selection.rows("mechanism") if row == single(row.method)}
    assert one("none_2x", severity=0).mean > 0.02 > max(one(x, severity=0).mean for x in others - {"none_2x"})


def why_alternatives():
    only_more_epochs_gain_on_clean_images()
    noise, longer, augmix = (one(method, "accuracy/not_noise").mean for method in ("noise_only", "none_2x", "augmix"))
    assert noise < longer < augmix
    return gaussian_on_a_resnet()


def why_cheapest():
    rows = {row.method: row for row in results("cpu").selection.rows("recipe") if row.method.startswith("noise_")}
    shares = {method: small(row).mean / small(rows["noise_only"]).mean for method, row in rows.items()}
    kept = [method for method in rows if shares[method] > 0.5]
    assert min(kept, key=lambda method: mean(rows[method], "training_cpu_seconds", at="cpu")) == "noise_32"
    full_size = one("noise_32", at="overnight")
    assert shares["noise_32"] < 0.6 and full_size.unclear and full_size.seeds == 3
    return points(full_size.mean)


def protocol_answer():
    assert not any(runs(row, "protocol") for row in (*PAIRS, *RATES))
    sd = the_first_fresh_seed()
    return points(sd.mean, sd.published)


def protocol_temperatures():
    independent = PAIRS[0]
    for metric in ("ece", "nll"):
        theirs = published(independent, f"{metric}_scaled")
        assert min(TEMPERATURES, key=lambda way: abs(mean(independent, metric + way) - theirs)) == ""
    return figures(mean(independent, "ece_stopped_early"), published(independent, "ece_scaled"))


def protocol_ood():
    readings = [f"auroc/confidence/tinyimagenet{way}" for way in ("", "64", "_unnormalised", "_twice")]
    ours = [mean(PAIRS[0], reading, 0) for reading in readings]
    assert max(ours) < published("none", "auroc", 0)
    assert all(gain(PAIRS[1], metric=reading, severity=0).mean < 0.005 for reading in readings)
    return figures(min(ours), max(ours))


def discussion_conclusion():
    sd_and_its_noise()
    calibration_beyond_the_noise()
    fdl_against_one_and_its_control()
    halves_on_mnist()


def discussion_reproduced():
    clean, nll = gain("sd", severity=0), gain("sd", metric="nll_scaled")
    assert points(clean.mean) == points(clean.published) and nll.negative
    assert gain("sd", metric="disagreement").positive and gain("sd", "adp").positive
    assert [text for text, one in judged().items() if one.survives_holm] == [
        "SD beats independent training on NLL (TreeNet)"
    ]
    pair = fdl_against_one_and_its_control()
    assert 0.4 < pair.mean / pair.published < 0.6
    return [sd_and_its_noise()[0], *points(clean.mean), *figures(nll.mean, nll.published)]


def discussion_failed():
    halves_on_mnist()
    claims = (
        "SD beats independent training on ECE",
        "ADP beats independent training on ECE",
        "SD beats independent training on OOD AUROC",
    )
    assert {judged()[f"{claim} (TreeNet)"].verdict for claim in claims} == {"smaller than published"}
    return [sd_and_its_noise()[1], *points(gain("sd", "noise_only").high)]


def discussion_exploratory():
    why_remeasured()
    assert all(gain(row, metric="ece_clean_t").mean > 0 for row in PAIRS[1:])
    return [*calibration_beyond_the_noise(), *shift_calibration()[-2:], *points(the_first_fresh_seed().mean)]


def discussion_advice():
    only_more_epochs_gain_on_clean_images()
    assert mean(single("gaussian"), "ece_clean_t") < mean("sd", "ece_clean_t")
    return gaussian_on_a_resnet()[1:]
