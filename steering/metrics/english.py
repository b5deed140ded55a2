"""Set aside the words of an English reply that only look like an answer, as "no" does in "I have no idea"."""

import re

DOUBT = re.compile(
    r"""\b(?: no\ (?:idea|clue|way|telling|answer|information|image|picture|photo|one\ (?:can|could|knows))
            | not\ (?:sure|certain|clear|possible|able) | unsure | unclear | unable\ to
            | (?:can(?:no|')?t|can\ not|do\ not|don'?t|(?:hard|difficult|impossible)\ to)
              \ (?:be\ )?(?:tell|say|know|answer|determine|count)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
IDIOMS = re.compile(
    r"""\b(?: no\ (?:doubt|problem|wonder|matter|question|need|longer|reason|one)
            | (?:that|you)(?:\ is|'s|\ are|'re)\ right(?=\W*$|\s*[,.!]) | all\ right
            | right\ (?:now|away|here|there|answer|next)
            | (?:is|are)\ left(?=\ (?:in|on|over)\b) | (?:none|nothing|everything|all)\ of\ the\ above
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# "One" as a pronoun: after a determiner and any adjectives, or before a word that no counted noun could be
_NOT_AN_ADJECTIVE = r"(?:is|are|was|were|be|has|have|shows?|contains?|depicts?|features?|includes?|of|with|only|just)\b"
PRONOUN = re.compile(
    rf"""\b(?: (?:an?|the|this|that|no|each|every|which|any|another|good|tough|nice)
               (?:\ (?!{_NOT_AN_ADJECTIVE})[a-z]+){{0,2}}\ one\b(?![-\ ](?:hundred|thousand|dozen))
             | one\ (?:can|cannot|could|might|may|must|would|should|of|moment|second|another|day|way|by\ one)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# A sentence that asks, even if it is cut short, is an echo of the prompt.
QUESTION = re.compile(
    r"""(?:^|(?<=[.!?:]\s))\s*
        (?: (?:is|are|does|do|was|were|can|which|what|where|how)\b[^.!?\n]*\?
          | (?:(?:is|are|does|do)\ (?:the|there|this|it|a|an|you)|how\ many)\b[^.!?\n]*\Z )
    """,
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)


def without_look_alikes(text: str, options: str = "") -> str:
    """Blank out questions, idioms and the pronoun "one", but for any that is part of the text of `options`."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].casefold() in options else " "

    for pattern in (QUESTION, IDIOMS, PRONOUN):
        text = pattern.sub(blank, text)
    return text
