"""What a job sends across a cut in the fabric, and how it slows when it gets less."""

from racktwin.jit import formula


def cross_pod_slowdown(cross_pod_share: float, oversubscription: float) -> float:
    """Return a job's run time across pods over that inside one, at a site that describes no fabric.

    There is no contention between jobs (an assumption).
    """
    return step_time(cross_pod_share, 1.0 / oversubscription)


@formula
def step_time(network_share: float, rate: float) -> float:
    """Return a step's time over that at full bandwidth, when its traffic goes at `rate` of that (Amdahl's law)."""
    return 1.0 + network_share * (1.0 / rate - 1.0)


@formula
def crossing_links(inside_gpus: float, gpus: float, domains: float, all_to_all_share: float) -> float:
    """Return the GPU links' worth that a job sends out of a part of the fabric that holds `inside_gpus` of it.

    Rings that follow the topology leave that part once for each GPU of a domain, as NCCL's do on a rail-optimised
    fabric. In an all-to-all, each GPU sends evenly to all that are outside its domain.
    """
    rails, fewer = gpus / domains, min(inside_gpus, gpus - inside_gpus)
    evenly = inside_gpus * (gpus - inside_gpus) / (gpus - rails)
    return (1.0 - all_to_all_share) * min(rails, fewer) + all_to_all_share * min(evenly, fewer)
