"""What the demo has to say, apart from how it is shown."""

from typing import Literal, NamedTuple


class Line(NamedTuple):
    kind: Literal["heading", "fact", "success", "refusal"]
    text: str
    who: str = ""
