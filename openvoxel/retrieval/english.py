"""The English that the parser knows. It names no kind of thing: nouns are left to the embedders."""

from __future__ import annotations

import re

from openvoxel.retrieval.plan import Kind


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w'-])(?:{pattern})(?![\w'-])", re.IGNORECASE)


DEFINITE = "the|this|that|these|those|my|your|our"
DETERMINER = rf"{DEFINITE}|an?|some|any|another|one of(?: the)?"
_PICTURE = "(?:this|the|my) (?:current )?(?:picture|photo|photograph|image|view|shot)"
_VIEWER = "me|us|here|the (?:camera|viewer)"
_FAR = "(?:far|fur)the(?:st|r)|most distant"
_NEAR = "(?:clos|near)e(?:st|r)"


def singulars(phrase: str) -> list[str]:
    """What the phrase may be the plural of. Some are no words, and those match nothing."""
    endings = (("(?<![su])s", ""), ("(?<=[sxho])es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"))
    forms = [re.sub(rf"{plural}(?= of |$)", one, phrase, count=1) for plural, one in endings]
    return [form for form in forms if form != phrase]


def _side(side: str) -> str:
    towards = "(?:on|to|at|towards?) (?:the|my|your) (?:far |very |extreme )?"
    return f"(?:{towards}{side}(?:[ -]hand)?(?: side| edge)?)"


def _outermost(side: str) -> re.Pattern[str]:
    place = f"(?:(?:{_FAR}|most) (?:to the )?{side}|{_side(side)})"
    return _words(rf"{place}(?: of {_PICTURE})?(?![ -](?:of|side|hand|edge)\b)")


LEAD_IN = re.compile(
    r"^(?:(?:please|(?:can|could|would) you|i(?:'d| would) like|i (?:want|need)|i(?:'m| am) looking for"
    r"|find|locate|identify|select|segment|highlight|show|get|give|bring|fetch|pick(?: out| up)?"
    r"|point (?:to|at|out)|look for|search for|take me to|go to)(?: me| us)? (?=\S)(?:to (?:see|find) )?)+"
    rf"(?=(?:{DETERMINER}|all|every\w*|each|both|what\w*|which|where|something|anything)\b)"
    r"|^(?:where|which one)(?:'s| is| are) |^(?:which|what)(?:'s| is| are) (?=the )|^which ",
    re.IGNORECASE,
)
TAIL = re.compile(r"(?:,? please)?[ ?!.]*$", re.IGNORECASE)
EVERY = re.compile(r"^(?:(?:all|both|each|every one)(?: of)?|every) |^(?=everything\b)", re.IGNORECASE)
ARTICLE = re.compile(rf"^(?:{DETERMINER}) ", re.IGNORECASE)
VAGUE = re.compile(
    r"(?:^| )(?:(?:some|any|every)?things?|objects?|items?|stuff|ones?|what(?:ever|'s)?)$", re.IGNORECASE
)
LOOKS = _words(
    "black|white|gr[ae]y|red|orange|yellow|green|blue|purple|pink|brown|beige|dark|pale|bright"
    "|big|large|small|little|tall|short|long|round|square"
)
# What joins a thing to a relation, and says nothing of the thing.
FILLER = re.compile(
    r"(?:^|[ ,]+)(?:(?:that|which|who)(?:'s)?|is|are|and|but|also|sits|stands|lies|rests|hangs"
    r"|(?:sitt|stand|ly|lay|rest|hang|lean)ing|located|placed|situated|positioned"
    r"|found|kept|stored|mounted|parked"
    r"|directly|just|right|immediately|exactly|somewhere"
    r"|(?:that )?(?:you|i) (?:can )?see|visible|seen|shown)[ ,]*$",
    re.IGNORECASE,
)
NEGATION = re.compile(r"(?:^|[ ,]+)(?:not|isn't|aren't)[ ,]*$", re.IGNORECASE)
# After these, a preposition is more likely to go on describing than to place.
CLAUSE = _words("with|for|to|that|which|used|you|made")
PURPOSE = _words("for|to|used|you")
TRAILING_CLAUSE = re.compile(r",? (?:that|which|for|used)\b.*$", re.IGNORECASE)
POSSESSIVE = re.compile(r"(?<=\w)'s (?=\w)|(?<=s)' (?=\w)")
PRONOUN = re.compile(r"^(?:its?|them|their|his|her|him|itself|each other)\b", re.IGNORECASE)

# Anywhere in a query; these need no other thing.
PICKS_AFTER: dict[Kind, re.Pattern[str]] = {
    "leftmost": _outermost("left"),
    "rightmost": _outermost("right"),
    "frontmost": _words(
        rf"(?:{_NEAR}|close|near)(?: to)? (?:{_VIEWER})$|in the foreground|(?:in|at) (?:the )?front$"
    ),
    "rearmost": _words(
        rf"(?:{_FAR})(?: away| back)?(?: from (?:{_VIEWER}))?$|in the background|(?:in|at) the (?:back|rear)$"
    ),
    "highest": _words("at the (?:very )?top$|highest up"),
    "lowest": _words("at the (?:very )?bottom$|lowest down"),
    "in view": _words(rf"in {_PICTURE}|in (?:view|sight)"),
}
# Before the noun.
PICKS_BEFORE: dict[Kind, re.Pattern[str]] = {
    "largest": _words("(?:larg|bigg)e(?:st|r)"),
    "smallest": _words("(?:small|tini|littl)e(?:st|r)"),
    "tallest": _words("talle(?:st|r)"),
    "highest": _words("highe(?:st|r)|(?:top|upper)-?most"),
    "lowest": _words("lowest|bottom-?most"),
    "leftmost": _words("(?:far )?left(?:[ -]?most|[ -]hand)?"),
    "rightmost": _words("(?:far )?right(?:[ -]?most|[ -]hand)?"),
    "frontmost": _words(rf"{_NEAR}|front-?most"),
    "rearmost": _words(rf"{_FAR}|(?:rear|back)-?most"),
}
# "The nearest A to B" is "the A nearest to B".
SPLIT_COMPARISON = re.compile(
    rf"\b({_NEAR}|{_FAR}) (?!(?:to|from|away|{DETERMINER})\b)(.+?) (to|(?:away )?from) ", re.IGNORECASE
)

# Between two things. Where two start at one place, the earlier here wins.
LINKS: dict[Kind, re.Pattern[str]] = {
    "left of": _words(rf"(?:{_side('left')}|left) (?:of|from)"),
    "right of": _words(rf"(?:{_side('right')}|right) (?:of|from)"),
    "in front of": _words("in front of|ahead of"),
    "behind": _words("behind|beyond|in back of"),
    "between": _words("(?:in[ -]|midway |halfway )?between|in the middle of(?=.+ and )"),
    "closest": _words(rf"(?:the )?{_NEAR}(?: to)?"),
    "farthest": _words(rf"(?:the )?(?:{_FAR}|far)(?: away)? from"),
    "near": _words(
        "next to|beside|near(?: to|by)?|close (?:to|by)|adjacent to|alongside|neighbou?ring|touching"
        "|at the side of|against|by"
    ),
    "above": _words("above|higher than|over"),
    "under": _words("under(?:neath)?|beneath|below|lower than"),
    "on": _words("on top of|in the middle of|atop|upon|on|attached to"),
    "in": _words("inside(?: of)?|within|in"),
    "part of": _words(rf"(?:belonging|belongs) to|of(?= (?:{DEFINITE}) )"),
}
# These are as often part of a description.
LOOSE_WORDS = frozenset(("on", "in", "of", "by", "over", "against", "touching", "attached to"))
# "The A with B on it" tells where B is.
INVERSE = re.compile(
    rf",? (?:with|that has|which has|having) ((?:{DETERMINER}) .+?) "
    r"(on top of|on|in|inside|under|underneath|below|beneath|above|over|next to|beside|near) (?:it|them)$",
    re.IGNORECASE,
)
INVERSES: dict[Kind, Kind] = {
    "on": "carrying",
    "in": "holding",
    "under": "above",
    "above": "under",
    "near": "near",
}
