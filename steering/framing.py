"""What goes around a question when a model is asked it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Framing:
    chat: bool = True  # Otherwise the model continues the bare text.
    system: str = ""
    prefill: str = ""  # with which the reply is made to begin


CHAT = Framing()  # the chat template, and nothing more
