"""The English that the parser knows. It names no kind of thing: nouns are left to the vocabulary."""

from __future__ import annotations

import re
import unicodedata

from openvoxel.captioning.colours import COLOURS
from openvoxel.retrieval.plan import Ask, Kind


def _pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _words(pattern: str) -> re.Pattern[str]:
    return _pattern(rf"(?<![\w'-])(?:{pattern})(?![\w'-])")


DEFINITE = "the|this|that|these|those|my|your|our"
DETERMINER = rf"{DEFINITE}|an?|some|any|another|one of(?: the)?"
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
METRES = {
    "m|met(?:re|er)s?": 1.0,
    "cm|centimet(?:re|er)s?": 0.01,
    "mm|millimet(?:re|er)s?": 0.001,
    "ft|foot|feet": 0.3048,
    "in|inch(?:es)?": 0.0254,
    "yards?": 0.9144,
}
_PICTURE = "(?:this|the|my) (?:current )?(?:picture|photo|photograph|image|view|shot)"
_VIEWER = "me|us|here|the (?:camera|viewer)"
_FAR = "farthest|furthest|farther|further|most distant"
_NEAR = "closest|nearest|closer|nearer"
_MIDDLE = "middle|center|centre"
_BE = "(?:'s|'re| is| are)"
_ORDINAL = rf"(?P<rank>{'|'.join(ORDINALS)}|[1-9]\d?(?:st|nd|rd|th))"
_RANKED = rf"(?:{_ORDINAL}[ -])?"
_AMOUNT = rf"(?P<amount>\d*\.?\d+|(?:half )?an?|{'|'.join(NUMBERS)}) ?(?P<unit>{'|'.join(METRES)})"
_STOREY = "(?:floor|storey|story|level)"
_HAS = "(?:has|have|contains?|holds?)"
_PLACE_END = r"(?=$|[,.?!]| (?:that|which|is|and|or|on|in|by|next|near|with|between|under|above|to)\b)"
_SCENE = r"(?: (?:in )?here| in total| altogether)"


def plain(text: str) -> str:
    """Lower-case words, without an article."""
    return " ".join(re.findall(r"\w+", ARTICLE.sub("", unicodedata.normalize("NFKC", text)).casefold()))


def singulars(phrase: str) -> list[str]:
    """What the phrase may be the plural of. Some are no words, and those match nothing."""
    endings = (("(?<![su])s", ""), ("(?<=[sxho])es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"))
    forms = [re.sub(rf"{plural}(?= of |$)", one, phrase, count=1) for plural, one in endings]
    return [form for form in forms if form != phrase]


def starts_with_a_link(words: str) -> bool:
    return any(link.match(words) for link in LINKS.values())


def rank(match: re.Match[str]) -> int:
    word = (match.groupdict().get("rank") or "first").lower()
    return ORDINALS.index(word) + 1 if word in ORDINALS else int(word[:-2])


def metres(match: re.Match[str]) -> float | None:
    if not (amount := (match.groupdict().get("amount") or "").lower()):
        return None
    words = {"a": 1, "an": 1, "half a": 0.5, "half an": 0.5} | {own: n for n, own in enumerate(NUMBERS, 1)}
    unit = next(length for units, length in METRES.items() if re.fullmatch(units, match["unit"].lower()))
    return max(1e-3, unit * float(words.get(amount, amount)))


def _measure(how: str, what: str) -> re.Pattern[str]:
    return _pattern(rf"^(?:how (?:{how}){_BE}|(?:what{_BE} )?(?:the )?(?:{what}) of) (?P<thing>.+)$")


def _place(noun: str, link: str) -> re.Pattern[str]:
    """The question "which room is it in", in its several orders."""
    which, can = rf"(?:which|what) {noun}s?", "(?:can|do|will) (?:i|we|you) find|did i (?:put|leave)"
    return _pattern(
        rf"^(?:{link} {which}(?:{_BE}| {can})|{which}(?:(?:{_BE}| {can})(?=.+ {link}$)| {_HAS}(?! no ))) "
        rf"(?P<thing>.+?)(?: located)?(?: {link}(?: it| them)?)?$"
    )


def _ranked(pattern: str) -> re.Pattern[str]:
    return _words(f"{_RANKED}(?:{pattern})")


def _side(side: str) -> str:
    towards = "(?:on|to|at|towards?) (?:the|my|your) (?:far |very |extreme )?"
    return f"(?:{towards}{side}(?:[ -]hand)?(?: side| edge| end)?)"


def _outermost(side: str) -> re.Pattern[str]:
    place = f"(?:(?:{_FAR}|most) (?:to the )?{side}|{_side(side)}|{_RANKED}from the {side}|{side}[ -]?most$)"
    return _words(rf"{place}(?: of {_PICTURE})?(?![ -](?:of|side|hand|edge|end)\b)")


# Sentences.
SENTENCE_END = _pattern(r"(?<=\w\w)(?<!\b[dm]r)(?<!\bst)[.!?;]+ (?=\w)")
TAIL = _pattern(r"(?:,? (?:please|for me))?[ ?!.]*$")
LEAD_IN = _pattern(
    r"^(?:(?:please|(?:can|could|would) you|i(?:'d| would) like|i (?:want|need)|(?:i'm |i am )?looking for"
    r"|find|locate|identify|select|choose|segment|highlight|show|list|get|give|bring|fetch|grab|take|hand|pass"
    r"|pick(?: out| up)?|point (?:to|at|out)|look (?:for|at)|search for|(?:take me|go|walk|move|navigate) to)"
    r"(?: me| us)?,? (?=\S)(?:to (?:see|find) )?)+"
    rf"(?=(?:{DETERMINER}|all|every\w*|each|both|what\w*|which|where|some\w+|anything)\b)"
    rf"|^(?:which one|this|it|that|there|these|they){_BE} |^(?:which|what){_BE} (?=the )|^which (?:of )?"
    rf"|^what (?=\w+(?: \w+)?{_BE} )"
)
# Any other verb before "the", as in "open the door".
COMMAND = _pattern(r"^(?:(?!(?:all|both|not|and|or|of)\b)[a-z]+(?: up)?|(?:switch|turn) (?:on|off)) (?=the )")
QUESTIONS: dict[Ask, re.Pattern[str]] = {
    "room": _place("room", "in"),
    "storey": _place(_STOREY, "on"),
    "count": _pattern(
        r"^(?:how many|count|(?:what is )?the number of) (?P<thing>.+?)"
        rf"(?: are there| do (?:you|i|we) (?:see|have)| can you see| does the \w+ have| are(?={_SCENE}|$))?"
        rf"(?P<rest>(?<= are there) .+?)??{_SCENE}?$"
    ),
    "exists": _pattern(
        rf"^(?:(?:is|are) there|(?:do|can) (?:you|i|we) (?:see|have)|does (?:the|this) \w+ have|is|are) "
        rf"(?P<thing>.+?)(?: anywhere)?{_SCENE}?$"
    ),
    "elevation": _pattern(
        rf"^how (?:high|far)(?: up)?{_BE} (?P<thing>.+) (?:above|off|from) the (?:floor|ground)$"
    ),
    "distance": _pattern(
        r"^(?:how far(?: away| apart)?(?: is it from| is| are)|(?:what(?:'s| is) )?(?:the )?distance "
        r"(?:between|from)) (?P<thing>.+?) (?:(?:away )?from|to|and) (?P<to>.+?)(?: apart)?$"
    ),
    "height": _measure("tall|high", "height"),
    "length": _measure("long", "length"),
    "width": _measure("wide", "width"),
    "size": _measure("big|large", "size|dimensions"),
    "colour": _pattern(rf"^(?:(?:what|which) colou?rs?{_BE}|(?:what{_BE} )?the colou?r of) (?P<thing>.+)$"),
    "where": _pattern(rf"^where(?:{_BE}| (?:can|do) (?:i|we) find| did i (?:put|leave)) (?P<thing>.+)$"),
}
FACING = _pattern(
    r"(?:^|,? (?=when|while|as|if)|, )(?:(?:when|while|if|as) )?(?:you(?:'re| are)? |i am |one is )?"
    r"(?:facing|face|looking (?:at|towards?)|look at(?=.+,)|stand(?:ing)? in front of(?=.+,))"
    rf" (?:the front of )?(?P<thing>(?:{DETERMINER}) [^,]+?)(?: from the front| head on)?"
    r"(?:, ?|$| (?=(?:it(?:'s| is)|pick|choose|select|find|the one)\b))"
)
# A later sentence about the same thing.
SUBJECT = _pattern(
    rf"^(?:(?:it|they|this|that)(?:{_BE}| )|(?:{DEFINITE}) (?P<noun>\w+(?: \w+){{0,2}}?)"
    r"(?: is| are| (?=(?:has|sits|stands|lies|hangs)\b))|the one\b)"
    r" ?(?:the one )?"
)
# Wordings that come to others.
REWRITES = [
    (_pattern(pattern), replacement)
    for pattern, replacement in (
        (r",? (?:counting |going |starting )?from (left|right) to (?:left|right)", r" from the \1"),
        (r",? (?:counting|starting) from the", " from the"),
        (rf"\b{_ORDINAL} ((?!from)(?:(?!{_NEAR}|{_FAR})[\w -])+?),? "
         r"(from the (?:left|right|top|bottom))\b", r"\2 \1 \3"),
        (rf"\b((?:(?:{'|'.join(ORDINALS)})[ -])?(?:{_NEAR}|{_FAR})) (?!(?:to|from|away|{DETERMINER})\b)(.+?) "
         r"(to|(?:away )?from) ", r"\2 \1 \3 "),
        (rf"\bacross ((?:{DETERMINER}) .+?) from ", r"near \1 and opposite "),
        (r"\b(\w+est|\w+most|(?:larg|bigg|small|tall|short|long|high|low)er) of (?:all )?the (?:two )?",
         r"\1 "),
        (r"\b(?:that|which) (the .+?) (?:is|sits|stands|lies|rests|hangs) (on|in|under)\b(?= ?[.?!]?$)",
         r"with \1 \2 it"),
        (r",? (?:when|if|as) (?:you(?:'re| are)? )?(?:face|facing|look(?:ing)? at) (?:it|them)\b", ""),
        (r"^it has ", "something with "),
        (r",? and it(?:'s| is) ", ". It is "),
        (r"^(?:which|what) (\w+(?: \w+)?) is (?:the )?(largest|biggest|smallest)[ ?.]*$", r"the \2 \1"),
        (r"^(?:which|what) (\w*rooms) (?:are there|does .+ have)", r"the \1"),
        (r"^(.+) (is|are) ((?:in|on) (?:which|what) \w+)[ ?.]*$", r"\3 \2 \1"),
        (r"\bnon-(\w+) (\w+)", r"\2 that is not \1"),
    )
]  # fmt: skip

# Rooms and storeys. The kinds of room are left to their list.
# Wordings that come to others, if the group "room" is one.
ROOM_REWRITES = [
    (_pattern(pattern), replacement)
    for pattern, replacement in (
        (r"^in (?P<room>[^,]+), (.+?)[ ?.]*$", r"\2, in \g<room>"),
        (r"^how many (.+?)(?: are(?: there)?)? in (?:each|every) (?P<room>room)\b", r"which rooms have \1"),
        (r"\boutside(?: of)? (?P<room>the \w+(?: room)?)", r"not in \g<room>"),
        (rf"^what does (?P<room>.+) {_HAS}[ ?.]*$", r"what is in \g<room>"),
        (rf"^(how many .+) does (?P<room>.+) {_HAS}[ ?.]*$", r"\1 are in \g<room>"),
        (rf"^does (?P<room>.+?) {_HAS} (.+?)[ ?.]*$", r"is there \2 in \g<room>"),
        (r"\bthe same (?P<room>room) as\b", "the room with"),
        (rf"\b(?P<room>\w+) (?:(?:that |which )?{_HAS} no|with no|without)\b", r"\g<room> not with"),
        (rf"(?<!^which )(?<!^what )\b(?P<room>\w+) (?:that |which )?{_HAS}\b", r"\g<room> with"),
        (r"\b(?P<room>\w+(?: \d+)?),? (?:or|and) in ", r"\g<room> or "),
        (rf"\b(corner|{_MIDDLE}|end|side) of (?P<room>the \w+(?: room)?)", r"\1 in \g<room>"),
        (rf"(?<=\w )(?<!the )(?<!from )(?<!\b(?:in|an|or) )(?P<room>(?:up|down)stairs){_PLACE_END}",
         r"in \g<room>"),
    )
]  # fmt: skip
WHICH_ROOMS = _words("(?:which|what) rooms")
ROOM_LIST = _pattern(r",? (?:or|and) |, ")
NUMBERED = _pattern(rf"(?:{_ORDINAL} )?(?P<noun>[a-z ]+?)(?: (?P<number>\d{{1,9}}))?")
STOREY = _pattern(
    rf"(?P<upper>upstairs|upper {_STOREY}s?)|downstairs|{_STOREY} (?P<number>\d{{1,9}})"
    rf"|(?:(?P<top>top|highest)|ground|bottom|lower|lowest|{_ORDINAL}) {_STOREY}"
)
STOREY_FIRST = _pattern(rf"^(upstairs|downstairs|(?:top|ground|{'|'.join(ORDINALS)})[ -]{_STOREY}) (?=\w)")
STOREYS = _pattern("storeys|stories|floors")
# These are left out, unless they are rooms of the map.
ROOM = _words(
    rf"(?:in|of) (?:{DEFINITE}) (?:(?P<room>kitchen(?:ette)?|bathroom|bedroom|office|hall(?:way)?|corridor"
    r"|lounge|garage|\w+ ?room|\w+ area)|room|scene|flat|apartment|house|scan)"
    rf"{_PLACE_END}"
)

# Noun phrases.
EVERY = _pattern(r"^(?:(?:all|both|each|every one)(?: of)?|every) |^(?=everything\b|what(?:'s| is| else)\b)")
ARTICLE = _pattern(rf"^(?:{DETERMINER}) ")
COUNTED = _pattern(rf"^(?:both|\d\d?|{'|'.join(NUMBERS[1:])}) (?=.+s\b)")
VAGUE = _pattern(r"(?:some|any|every)?things?|objects?|items?|stuff|ones?|what(?:ever|'s| else)?|")
COLOUR_WORDS = {"gray": "grey", "violet": "purple", "tan": "beige", "cream": "beige", "navy": "blue"}
COLOUR_WORDS |= {colour: colour for colour in COLOURS}
MATERIAL_WORDS = {
    "wooden": "wood",
    "metallic": "metal",
    "steel": "metal",
    "cloth": "fabric",
    "wicker": "wicker",
}
MATERIAL_WORDS |= {
    own: own
    for own in (
        "wood",
        "metal",
        "plastic",
        "glass",
        "fabric",
        "leather",
        "paper",
        "cardboard",
        "ceramic",
        "stone",
    )
}
CONDITION_WORDS = (*COLOUR_WORDS, *MATERIAL_WORDS)
ATTRIBUTE = _pattern(
    rf"(?:made of |made from )?(?P<word>{'|'.join(CONDITION_WORDS)}|dark|pale|light|bright"
    r"|plain|big|large|small|little|tall|short|long|round|square)(?:[ -]colou?red)?(?:,? and |, | |$)"
)
# What joins a thing to a relation, and says nothing of the thing.
FILLER = _pattern(
    r"(?:^|[ ,]+)(?:(?:that|which|who)(?:'s)?|is|are|and|but|also|(?:sit|lie|hang)s?|stands|rests"
    r"|(?:sitt|stand|ly|lay|rest|hang|lean)ing|located|placed|situated|positioned"
    r"|found|kept|stored|mounted|fixed|parked|directly|just|right|immediately|exactly|somewhere"
    r"|(?:that )?(?:you|i) (?:can )?see|visible|seen|shown)[ ,]*$"
)
NEGATION = _pattern(r"(?:^|[ ,]+)(?:not|isn't|aren't|never)[ ,]*$")
# From here on, a phrase says what its thing is for or what it has.
PURPOSE = _words(
    r"for|to(?! (?:the|my|your)\b)|used|you|i|we|where|with"
    r"|(?:that|which)(?! (?:is|are|isn't|aren't|sits|stands|lies|rests|hangs)\b)(?= \w)(?<!^that)"
)
AFTER_THE_NOUN = _pattern(
    r"(?:(?:^| )(?:for|to|used|you|i|we|where|with|without|that|which|in|on|by|from|at|made|having|has)\b"
    r"|, (?=\w+(?:ed|ing)\b)| (?:lying|standing|sitting|hanging|showing|holding|wearing)\b).*$"
)
ASIDE = _pattern(r"(?:, (?!and )|(?<=\w) (?=(?:that|which|for|used|to)\b)).+$")
ANOTHER_THING = _pattern(r"(?<=\w )(?:\w+ )?(?:to |from |with )?(?<!of )(?:the|these|those) \w.*$")
POSSESSIVE = _pattern(r"(?<=\w)'s (?=\w)|(?<=s)' (?=\w)")
PRONOUN = _pattern(r"^(?:its?|them|their|his|her|him|itself|each other)\b")
OR = _pattern(r",? (?:or|and(?= (?:the|all) )|(?<=s )and(?= \w+s$)) ")

# After the noun; these need no other thing.
PICKS_AFTER: dict[Kind, re.Pattern[str]] = {
    "leftmost": _outermost("left"),
    "rightmost": _outermost("right"),
    "frontmost": _words(
        rf"{_RANKED}(?:{_NEAR}|close|near)(?: to)? (?:{_VIEWER})$|in the foreground|(?:in|at) (?:the )?front$"
    ),
    "rearmost": _words(
        rf"(?:{_FAR})(?: away| back)?(?: from (?:{_VIEWER}))?$|in the background|(?:in|at) the (?:back|rear)$"
    ),
    "highest": _words(rf"(?:at the (?:very )?top|on top)$|highest up|{_RANKED}from the top"),
    "lowest": _words(rf"at the (?:very )?bottom$|lowest down|{_RANKED}from the bottom"),
    "middle": _words(rf"in the (?:{_MIDDLE})(?! of)"),
    "in corner": _words("in (?:the|a) corner(?! of)"),
    "in view": _words(rf"in {_PICTURE}|in (?:view|sight)"),
}
# Before the noun.
PICKS_BEFORE: dict[Kind, re.Pattern[str]] = {
    "largest": _ranked("largest|larger|biggest|bigger|widest|wider|longest|longer"),
    "smallest": _ranked("smallest|smaller|tiniest|littlest|narrowest|narrower"),
    "tallest": _ranked("tallest|taller"),
    "shortest": _ranked("shortest|shorter"),
    "highest": _ranked("highest|higher|(?:top|upper)-?most|upper|top(?= (?!of))"),
    "lowest": _ranked("lowest|lower|bottom(?:-?most|(?= (?!of)))"),
    "middle": _ranked(f"{_MIDDLE}|central"),
    "leftmost": _ranked("(?:far )?left(?:[ -]?most|[ -]hand)?"),
    "rightmost": _ranked("(?:far )?right(?:[ -]?most|[ -]hand)?"),
    "frontmost": _ranked(f"{_NEAR}|front-?most"),
    "rearmost": _ranked(f"{_FAR}|(?:rear|back)-?most"),
}
LOOSE_ORDINAL = _pattern(rf"^(?:{_ORDINAL}|last|next|other) ")

# Between two things. Where two start at one place, the earlier here wins.
LINKS: dict[Kind, re.Pattern[str]] = {
    "left of": _words(rf"(?:{_side('left')}|left) (?:of|from)"),
    "right of": _words(rf"(?:{_side('right')}|right) (?:of|from)"),
    "in front of": _words("in front of|ahead of"),
    "behind": _words("behind|beyond|in back of"),
    "between": _words(rf"(?:in[ -]|midway |halfway )?between|in the (?:{_MIDDLE}) of(?=.+ and )"),
    "opposite": _words("opposite(?: to| of| from)?|across from|facing|faces"),
    "within": _words(
        rf"(?:(?:within|less than|under|no more than|about) |(?=\d)){_AMOUNT} (?:of|(?:away )?from)"
    ),
    "closest": _words(rf"(?:the )?{_RANKED}(?:{_NEAR})(?: to)?"),
    "farthest": _words(rf"(?:the )?{_RANKED}(?:{_FAR}|far)(?: away)? from"),
    "near": _words(
        "next to|beside|near(?: to|by)?|close (?:to|by)|adjacent to|alongside|neighbou?ring|touching"
        "|(?:at|against|by) the (?:far |near |other )?(?:side|end|foot|head|edge|corner) of"
        "|on (?:each|either) side of|against|around|by|at"
    ),
    "larger than": _words("(?:larger|bigger|wider|longer) than"),
    "smaller than": _words("(?:smaller|narrower) than"),
    "taller than": _words("taller than"),
    "shorter than": _words("shorter than"),
    "above": _words("above|higher than|over"),
    "under": _words("under(?:neath)?|beneath|below|lower than"),
    "on": _words(rf"on top of|in the (?:{_MIDDLE}|corner) of|atop|upon|on|(?:attached|fixed) to|off|from"),
    "in": _words("inside(?: of)?|within|in|out of"),
    "carrying": _words("with|has|supporting|supports"),
    "part of": _words(rf"(?:belonging|belongs) to|of(?= (?:{DEFINITE}) )"),
    "is": _words("except(?: for)?|other than|apart from|excluding|besides|but not|rather than"),
}
# These are as often part of a description.
LOOSE_WORDS = frozenset(
    ("on", "in", "of", "by", "at", "off", "from", "over", "around", "against", "with", "has", "attached to")
)
BEYOND = _pattern(rf"\b(?:more|further|farther) than(?= {_AMOUNT} (?:away )?from\b)")
# "The A with B on it" tells where B is.
INVERSE = _pattern(
    r",? (?:with|(?:that |which )?has|having|there(?:'s| is| are)|(?P<not>without)) (?P<thing>.+?) "
    r"(?P<link>on top(?: of)?|on|in|inside|under|underneath|below|beneath|above|over|next to|beside|near"
    r"|behind|in front of)(?: it| them|(?<=on top))(?=$|,)"
)
INVERSES: dict[Kind, Kind] = {
    "on": "carrying",
    "in": "holding",
    "under": "above",
    "above": "under",
    "near": "near",
    "behind": "in front of",
    "in front of": "behind",
}
# "The A that is not B", or only "not B".
DENIAL = _pattern(r"(?:^|,? (?:(?:that|which|but|and) )?(?:is |are )?)(?:not|isn't|aren't) (?P<thing>.+)$")

# A slip in one of these would lose a condition.
KEYWORDS = frozenset(
    (
        *ORDINALS, *COLOURS, "between", "behind", "beside", "under", "underneath", "beneath", "below",
        "above", "inside", "opposite", "closest", "nearest", "farthest", "furthest", "largest", "biggest",
        "smallest", "tallest", "leftmost", "rightmost", "right", "front", "corner", "middle", "within",
        "except", "facing", "bedroom", "hallway", "upstairs", "downstairs", "storey", "storeys",
    )
)  # fmt: skip
# The dictionary is American.
BRITISH = _pattern(r"(?:tre|our)(?:s|e?d)?$")
