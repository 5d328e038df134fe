"""GPU models as clusters spell them, such as `nvidia_a100-sxm4-80gb`, `Tesla-V100-PCIE-32GB` or `V100M32`."""

import re
from collections.abc import Iterable

_BRANDS = re.compile(r"nvidia|tesla|geforce|quadro|rtx|gtx|amd|instinct|intel|habana|google|hgx|dgx")


def _has(text: str, word: str) -> bool:
    """An H200 is no GH200, and an L4 no L40. Only a model's number may follow a word without a break."""
    before = r"[a-z\d]" if word[0].isdigit() else "[a-z]"
    return re.search(rf"(?<!{before}){re.escape(word)}(?!\d)", text) is not None


def model_named(text: str, models: Iterable[str]) -> str | None:
    """Return the one of `models`, which are names in a catalogue, that a cluster means by a text; or None.

    Every word of the name must stand in the text, and the name with the most words wins: `NVIDIA H100 PCIe` is
    `h100-pcie`, and `nvidia_h100_80gb_hbm3` is `h100`.
    """
    text = _BRANDS.sub(" ", text.lower())
    words = {model: re.findall(r"[a-z0-9]+", _BRANDS.sub(" ", model.lower())) for model in models}
    fitting = [model for model, own in words.items() if own and all(_has(text, word) for word in own)]
    return max(fitting, key=lambda model: (len(words[model]), len(model)), default=None)
