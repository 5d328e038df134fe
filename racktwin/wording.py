"""Counts in sentences."""


def counted(count: float, one: str, many: str = "", *, spec: str = "") -> str:
    """Return "1 job" or "1,200 jobs". `many` is for words that take more than an s, as "job is" and "jobs are" do."""
    number = format(count, spec or (",g" if isinstance(count, float) else ","))
    return f"{number} {one if number == '1' else many or one + 's'}"
