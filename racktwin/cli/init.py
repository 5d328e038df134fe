"""`racktwin init`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.errors import ConfigError


def _from_nodes(path: Path, name: str, gpus: list[str]) -> dict[str, Any]:
    import tomllib

    from racktwin.config import validated
    from racktwin.telemetry.readers.node_lists import read_node_list
    from racktwin.telemetry.readers.slurm import fold_hosts
    from racktwin.twin import Site
    from racktwin.twin.site.from_nodes import site_from_nodes
    from racktwin.twin.site.layout import Layout

    if wrong := [text for text in gpus if not all(text.rpartition("="))]:
        raise ConfigError(f"--gpu {wrong[0]}: write it as TYPE=MODEL or TYPE=WATTS, such as G2=a100 or G2=300W.")
    form, groups = read_node_list(path.expanduser())
    text = site_from_nodes(groups, name, path.name, dict(one.rsplit("=", 1) for one in gpus), fold_hosts)
    layout = Layout(validated(Site, tomllib.loads(text), path))
    racks = [
        {
            "name": g.spec.name,
            "servers": g.spec.servers,
            "gpus": g.server.gpus,
            "accelerator": g.model or None,
            "partitions": g.spec.partitions,
        }
        for g in layout.groups
    ]
    counts = {"servers": layout.servers, "gpus": layout.gpus, "cores": layout.cores, "guesses": text.count("# guess")}
    return {"from": str(path), "format": form, **counts, "racks": racks, "toml": text}


def _with_topology(text: str, path: Path, resize: bool) -> str:
    """Add a topology's leaves to a site file. With `resize`, its one rack group gets a server for each host."""
    import tomlkit

    from racktwin.config import validated
    from racktwin.telemetry.readers.topologies import leaves_of, read_topology
    from racktwin.twin import Site

    hosts, document = read_topology(path.expanduser()), tomlkit.parse(text)
    site: Any = document
    if resize:
        site["racks"][0]["servers"] = len(hosts)
    leaves = leaves_of(validated(Site, document.unwrap(), path), hosts, path)
    listed = tomlkit.array().multiline(True)
    listed.extend(leaf.model_dump() for leaf in leaves)
    network, fabric = site.setdefault("network", {}), tomlkit.table()
    network.pop("racks_per_pod", None)
    fabric.add("leaf_oversubscription", tomlkit.item(1).comment("guess: a topology does not say"))
    network["fabric"] = fabric.add("leaves", listed)
    validated(Site, document.unwrap(), path)
    return tomlkit.dumps(document)


def command(
    preset: Annotated[str | None, typer.Argument(help="air-12kw, hybrid-40kw, liquid-100kw or llama3-16k.")] = None,
    nodes: Annotated[
        Path | None,
        typer.Option(
            "--from",
            help="Or a file from scontrol show nodes, sinfo --json or kubectl get nodes -o json, or a table of racks.",
        ),
    ] = None,
    gpu: Annotated[
        list[str] | None, typer.Option(help="With --from, TYPE=MODEL or TYPE=WATTS for GPUs that it does not know.")
    ] = None,
    topology: Annotated[
        Path | None, typer.Option(help="Add a fabric from Slurm's topology.conf, or a table of hosts, leaves and pods.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write to this new file instead of printing.")] = None,
    as_json: options.Json = False,
) -> None:
    """Print a commented site file to start from: a preset, or your own cluster."""
    from racktwin.storage import write_new
    from racktwin.twin.site.files import preset_text

    if (preset is None) == (nodes is None) or (gpu and not nodes):
        raise ConfigError("Give a preset, such as air-12kw, or else a node list with --from.")
    result: dict[str, Any] = (
        _from_nodes(nodes, (out or nodes).stem, gpu or [])
        if nodes
        else {"preset": preset, "toml": preset_text(preset or "")}
    )
    if topology:
        result["toml"] = _with_topology(result["toml"], topology, resize=not nodes)
    if out is not None:
        write_new(out, result["toml"])
    if as_json:
        return output.show_json(result | {"out": out and str(out)})
    if out and nodes:
        from racktwin.report.tables import Table

        rows = [
            [r["name"], f"{r['servers']:,}", f"{r['servers'] * r['gpus']:,}", ", ".join(r["partitions"])]
            for r in result["racks"]
        ]
        output.show_table(Table(["Racks", "Servers", "GPUs", "Partitions"], rows))
        print(f"{result['guesses']} figures are guesses, and are marked so.")
    print(result["toml"] if out is None else f"Wrote {out}\n", end="")
