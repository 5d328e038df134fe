"""Commands that keep a record by which they can be run again."""

from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from racktwin.provenance import note_input, recording

_POLICY_FILES = ("policy.json", "weights.safetensors")


class WithProvenance(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = [ctx.info_name, *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with recording(ctx.meta["arguments"]):
            for folder in ctx.params.get("policy") or ():
                for file in filter(Path.is_file, (Path(folder, name) for name in _POLICY_FILES)):
                    note_input(file)
            return super().invoke(ctx)
