"""Which export is the newest, by its name. The calendar is the oracle."""

import datetime
import itertools
import random

import pytest

from cellmill.pipeline.sources.exports import order_of


def newest(names):
    return order_of(names).newest(names)


@pytest.mark.parametrize(
    "names",
    [
        "01-12-2026.keras 30-11-2026.keras",
        "01-02-2027 12-31-2026",
        "02-12-2026 01-12-2026",
        "01-01-2027 05-03-2026 02-03-2026",
        "1.12.2026 30.11.2026",
        "01122026 30112026",
        "resnet50_01-12-2026.h5 resnet50_30-11-2026.h5",
        "01-Dec-2026 30-Nov-2026",
        "Jan_2nd_2027 December_31st_2026",
        "01-2027 12-2026",
        "2026-12-22-retry.keras 2026-12-21.keras",
        "2026-12-22-retry.keras 2026-12-22.keras",
        "2026-12-22_retry10 2026-12-22_retry9 2026-12-22_retry 2026-12-22",
        "2026-12-23 2026-12-22-retry",
        "2026-12-21_0f9e8d 2026-12-20_a1b2c3 2026-12-19_1234567 2026-12-18",
        "2026-12-21_a1b2c3-v2 2026-12-21_a1b2c3",
        "0f9e8d1_2026-12-21 a1b2c3d_2026-12-20",
        "20261221-0f9e8d 20261220-a1b2c3",
        "2026-12-22T1300_ffee01 2026-12-22T03:30_a1b2c3",
        "2026-12-22_01-00-PM 2026-12-22_11-00-AM 2026-12-22_12-30-AM",
        "2026-12-22_1000 2026-12-22_500",
        "20261223 2026-12-22 20261221235959",
        "2026.10.0 2026.9.45",
        "43-retry 43 42_a1b2c3",
        "1767312000_0f9e8d 1767225600_a1b2c3",
        "v1.10.11 v1.9.12",
        "1.10.0 1.9.3",
        "1003 1002 1001",
        "Dec-01 Nov-30",
        "ckpt-110500 ckpt-101000",
        "10500000 10122000",
        "weights.10-0.31.h5 weights.09-0.52.h5",
    ],
)
def test_the_first_is_the_newest_and_so_on(names):
    names = names.split()
    order = order_of(names)
    assert [order.newest(names[start:]) for start in range(len(names))] == [[n] for n in names]


@pytest.mark.parametrize(
    "names",
    [
        "01-12-2026 12-01-2026",
        "30-11-2026 12-31-2026",
        "30-11-26 01-12-26",
        "301126 011226",
        "12-31 01-01",
        "Dec-31 Jan-01",
        "2026-30-11 2026-01-12",
        "2026-12-20_a1b2c3 2026-12-20_d4e5f6",
        "2026-12-20_1234567 2026-12-20_7654321",
        "2026-12-20 2026-12-20-int8",
        "a1b2c3d a9f8e7d",
        "v1_2026-12-22 v2_2026-12-21",
        "7 20261222",
        "small-2 large-1",
    ],
)
def test_names_that_do_not_tell(names):
    assert len(newest(names.split())) == 2


DAYS = ["%Y-%m-%d", "%Y%m%d", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%m_%d_%Y", "%d%m%Y", "%m%d%Y"]
DAYS += ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%y%m%d", "%d%m%y", "%m%d%y", "%-d.%-m.%y"]
DAYS += ["%d%b%Y", "%d-%b-%y", "%b %d, %Y", "%d %B %Y", "%Y-%b-%d", "%-m-%-d-%Y", "%m-%d", "%d%b"]
DAYS += ["%a_%d_%b_%Y", "%m%d", "%d%m", "%-m-%-d"]


@pytest.mark.parametrize("spelling", DAYS)
def test_no_spelling_of_a_date_gives_an_older_export(spelling):
    rng, decided = random.Random(spelling), []
    affixes = itertools.product(["", "model_", "resnet50-"], ["", "_%H%M", "T%H-%M-%S", "_COMMIT"])
    for (prefix, suffix), _ in itertools.product(affixes, range(5)):
        first = datetime.datetime(2025, 11, 1) + datetime.timedelta(rng.uniform(0, 430))
        step = datetime.timedelta(rng.choice([1, 7, 30]), seconds=rng.randrange(86400))
        names = [
            f"{first + n * step:{prefix}{spelling}{suffix}}.keras".replace(
                "COMMIT", f"{rng.getrandbits(28):07x}"
            )
            for n in range(rng.randint(2, 20))
        ]
        if "%y" not in spelling.lower() and (prefix[-2:-1].isdigit() or suffix):
            continue  # with no year and more numbers, nothing marks it as a date
        found = newest(names)
        assert found == names[-1:] or len(found) > 1, names
        decided.append(len(found) == 1)
    if "%Y" in spelling and "%a" not in spelling:
        assert sum(decided) > 0.8 * len(decided)
