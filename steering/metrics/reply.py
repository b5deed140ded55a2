"""Find the answer in a reply that reasons first or wraps it up, and tell a reply that has broken down."""

import json
import re

THOUGHT_TAGS = "think|thinking|thought|reasoning|analysis|scratchpad"
THOUGHT_OPENS = re.compile(rf"[<\[](?:{THOUGHT_TAGS})[>\]]", re.IGNORECASE)
THOUGHT_CLOSES = re.compile(rf"[<\[]/(?:{THOUGHT_TAGS})[>\]]", re.IGNORECASE)
NEXT_TURN = re.compile(r"\n\s*(?:Question|Q|User|Human)\s*:")  # that a model makes up after its answer

TAGGED = re.compile(r"<(?:final[_ ])?answer>(.*?)(?:</(?:final[_ ])?answer>|\Z)", re.IGNORECASE | re.DOTALL)
BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}")
JSON_ANSWER = re.compile(r"""["'](?:final[_ ]?)?answer["']\s*:\s*("(?:[^"\\]|\\.)*"|'[^']*'|[-\w.]+)""", re.IGNORECASE)
FENCE = re.compile(r"\A```\w*\n(.*?)\n?```\Z", re.DOTALL)
JSON_OPENS = re.compile(r"""\A(?:```\w*\s*)?\{\s*["']""")
THOUGHT_KEY = re.compile(rf"""["'](?:{THOUGHT_TAGS}|reason|rationale|explanation|steps)["']\s*:""", re.IGNORECASE)
FINAL_ANSWER = re.compile(r"\bfinal answer(?:\s+is\b|\**\s*:)[\s:*]*", re.IGNORECASE)
ANSWER_LINE = re.compile(r"(?:^|(?<=[.!?]\s))[*# ]*answer\**\s*:[\s*]*(.*)", re.IGNORECASE | re.MULTILINE)

REPEATS = 3  # in a row, of the same word or phrase
LONGEST_PHRASE = 12  # words
STUTTER = re.compile(r"([^\w\s=*#-])\1{7,}")  # Rules and bold marks in Markdown are made of those that are left out.


def final_answer(reply: str) -> str | None:
    """Return the part of a reply that is its answer. Return None if it never gets there, or gives two."""
    text = THOUGHT_CLOSES.split(reply)[-1].strip() or _before_a_closing_thought(reply)
    text = THOUGHT_OPENS.split(text)[0]
    text = NEXT_TURN.split(text)[0].strip()
    for unwrap in (_tagged, _from_json, _boxed, _announced):
        answers = {answer.strip() for answer in unwrap(text)}
        if len(answers) > 1:
            return None
        if answers:
            text = answers.pop()
    if JSON_OPENS.match(text) and THOUGHT_KEY.search(text):
        return None
    return text or None


def _before_a_closing_thought(reply: str) -> str:
    """Some replies answer first and think afterwards."""
    return reply if THOUGHT_OPENS.search(reply) else ""


def _tagged(text: str) -> list[str]:
    return TAGGED.findall(text)


def _boxed(text: str) -> list[str]:
    return [LATEX_TEXT.sub(r"\1", boxed).replace("\\%", "%") for boxed in BOXED.findall(text)]


def _from_json(text: str) -> list[str]:
    """Take the value under `answer`, even from an object that is cut short, or else an object's only value."""
    if "{" not in text:
        return []
    named = JSON_ANSWER.findall(text)
    if named:
        return [_json_text(value) for value in named]
    try:
        document = json.loads(FENCE.sub(r"\1", text))
    except (ValueError, RecursionError):
        return []
    values = list(document.values()) if isinstance(document, dict) and not THOUGHT_KEY.search(text) else []
    is_plain = len(values) == 1 and isinstance(values[0], str | int | float)
    return [_storable(str(values[0]))] if is_plain else []


def _json_text(value: str) -> str:
    if value == "null":
        return ""
    try:
        return _storable(json.loads(value)) if value.startswith('"') else value.strip("'")
    except ValueError:
        return value.strip('"')


def _storable(text: str) -> str:
    """A JSON escape can give half of a character, which no database holds."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _announced(text: str) -> list[str]:
    *reasoning, last = FINAL_ANSWER.split(text)
    lines = [last.partition("\n")[0]] if reasoning else ANSWER_LINE.findall(text)
    if len(lines) > 1 and len(set(lines)) == 1:
        return []  # The reply is a loop, which its reader must see whole.
    return [line.strip("* ") for line in lines]


def is_broken(text: str) -> bool:
    """Whether a text repeats itself, as an over-steered model's does."""
    words = re.findall(r"\w+(?:[.,]\d+)*", text.casefold())
    if len(words) > 1 and len(set(words)) == 1:
        return True
    for length in range(1, min(LONGEST_PHRASE, len(words) // REPEATS) + 1):
        run = 0
        for word, later in zip(words, words[length:], strict=False):
            run = run + 1 if word == later else 0
            if run == length * (REPEATS - 1):
                return True
    return bool(STUTTER.search(text))
