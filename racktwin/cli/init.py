"""`racktwin init`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


def command(
    preset: Annotated[str, typer.Argument(help="air-12kw, hybrid-40kw, liquid-100kw or llama3-16k.")],
    out: Annotated[Path | None, typer.Option(help="Write to this new file instead of printing.")] = None,
    as_json: options.Json = False,
) -> None:
    """Print a commented site file to start from."""
    from racktwin.storage import write_new
    from racktwin.twin.site.files import preset_text

    text = preset_text(preset)
    if out is not None:
        write_new(out, text)
    if as_json:
        return output.show_json({"preset": preset, "toml": text, "out": out and str(out)})
    print(text if out is None else f"Wrote {out}\n", end="")
