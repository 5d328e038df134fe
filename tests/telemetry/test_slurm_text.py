"""GRES and TRES lists and host lists, as Slurm's commands write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from racktwin.errors import InputError
from racktwin.telemetry.readers.slurm import counts, expand_hosts, fold_hosts, mig_share, without_mig


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("billing=8,cpu=8,gres/gpu:h100=4,gres/gpu=4,gres/gpumem=80G,gres/gpuutil=0", {"h100": 4}),
        ("gres/gpu=6,gres/gpu:4090=2", {"4090": 2, "": 4}),
        ("gres/gpu:4090:3", {"4090": 3}),
        ("gres:gpu:2080ti", {"2080ti": 1}),
        ("gres/gpu", {"": 1}),
        ("gres/tmp:100G,gres/gpu:2", {"": 2}),
        ("cpu:4;gres:gpu:v100:2", {"v100": 2}),
        ("gpu:a100:2(S:0,2-3),gpu:a100:1(S:1),gpu:1g.5gb:7(S:1),shard:a100:16", {"a100": 3, "1g.5gb": 7}),
        ("gpu:2,gpu:t4:1", {"": 2, "t4": 1}),
        ("gpu:(null):4(IDX:0-3)", {"": 4}),
        ("gpu:tesla:no_consume:1", {"tesla": 1}),
        ("gres/gpu:nvidia_a100-sxm4-80gb=2K", {"nvidia_a100-sxm4-80gb": 2048}),
        ("PER_NODE:gpu:k80:2", {"k80": 2}),
        ("7696487:2", {"": 2}),
        ("gpu:0", {}),
        ("gres/gpu_mem:16,gres/nogpu:1", {}),
        ("(null)", {}),
    ],
)
def test_gpus_by_type(text, gpus):
    assert counts(text) == gpus


@pytest.mark.parametrize(
    ("gpu_type", "share", "model"),
    [
        ("1g.10gb", 1 / 7, ""),
        ("nvidia_h100_80gb_hbm3_3g.40gb", 3 / 7, "nvidia_h100_80gb_hbm3"),
        ("a100-mig-2g-10gb", 2 / 7, "a100"),
        ("a100_4g", 4 / 7, "a100"),
        ("7g.80gb", 1, ""),
        ("1g.10gb+me", 1 / 7, ""),
        ("1c.3g.20gb", 1 / 7, ""),
        ("2g.12gb", 1 / 2, ""),
        ("a30_1g.6gb", 1 / 4, "a30"),
        *((name, 1, name) for name in ("a10g", "v100_32g", "a100_40g", "a100-80gb", "gtx1060_6g")),
    ],
)
def test_mig_profiles(gpu_type, share, model):
    assert (mig_share(gpu_type), without_mig(gpu_type)) == (pytest.approx(share), model)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu[08-10,7],login", "gpu08 gpu09 gpu10 gpu7 login"),
        ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
        ("None assigned", ""),
    ],
)
def test_host_lists(text, hosts):
    assert expand_hosts(text) == hosts.split()


@pytest.mark.parametrize("text", ["gpu[1-", "gpu[4-2]", "gpu[a-c]", "n[0-99999999999]", "n[0-999]x[0-999]y[0-999]"])
def test_a_broken_or_huge_host_list_is_refused(text):
    with pytest.raises(InputError, match="host list"):
        expand_hosts(text)


@given(st.sets(st.from_regex(r"(gpu|r1n|)(0?[0-9]|1[01])?(-ib|x)?", fullmatch=True).filter(bool)))
def test_folded_hosts_expand_to_the_same(hosts):
    assert sorted(expand_hosts(fold_hosts(hosts))) == sorted(hosts)
