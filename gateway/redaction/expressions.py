"""Code where a secret could be: expressions, templates and regular expressions.

A random password has brackets and dots too, so punctuation alone decides little. The names between must read as words.
"""

import re

from gateway.redaction import spelling

_SAMPLE = 256
_PUNCTUATION = re.compile(rb"[(\[{).:,^\\]")  # a quick first test, which most secrets fail
_SIMPLE_NAME = rb"[A-Za-z_$][A-Za-z_]*+[0-9]{0,3}+[a-z_]*+"
_SIMPLE = re.compile(
    rb"""
      [*&!(\[{@]*+ (?:%s(?:\??\.|::|->))*+ %s (?:[(\[](?:[\w.,*=:\[\]()\\-]*+|.*["'].*) | <[A-Za-z_<>,\[\]]*+)  # a call
    | [(\[]?[A-Za-z_]++[0-9]?(?:\??\.[A-Za-z_]++[0-9]?)++!?  # an attribute
    | [(\[{].{0,2} | :\w++:.* | [0-9]?\*[a-z<]++ | [a-z_]++=(?:True|False|None|[a-z_]++) | \w++=["'].++
    | (?:\$\{|\{\{|\$\(|<[A-Za-z%%]|=).*
    | (?:\w++\.)++[a-z_]{3,}+(?:[A-Z][a-z]++)*+\([\w.()]*+\{? | [A-Za-z][a-z]{2}\w*+[(<]\{  # a method, an open call
    | [a-z_]++\[[a-z]?[-+:,0-9]++[a-z]?\] | ![01] | \$[0-9]++::[a-z]++  # a subscript, a minified boolean, an SQL cast
    | [a-z]{1,2}(?:,[a-z]{3}[A-Za-z]*+:[!\w]{1,2}[,}].*|\}[=)][(}].*|\?\?)  # minified code
    """
    % (_SIMPLE_NAME, _SIMPLE_NAME),
    re.VERBOSE,
)
_SYNTAX = re.compile(
    rb"""
      \w(?:\?\.)?[(\[] | \)[.(\[{:] | \]\([#/h] | [a-z]<[A-Za-z][a-z.]  # a call, a subscript, a link, a generic type
    | ^[(\[{]++(?:[`"'*~#:_]|[a-z]++[_.,=\]"'(-]|[a-z]++[A-Z][a-z]|f["']|[A-Z]++_|[A-Z][a-z]++[A-Z][a-z]++[A-Z.])
    | ^!?\(?(?:this|self|cls|exports|req|ctx)\. | ^!!?[(a-z]++[.A-Z] | ^\[\.{3} | \w\?\.\w
    | ^[a-z_]\w*+\.(?:\w*+\.)*(?:[a-z]\w*?[A-Z_]|_|[A-Z]\w*?[A-Z_][A-Za-z])  # a member with a programmer's name
    | ^[a-z_]\w*+(?:\.[a-z_]\w*+){2} | ^[A-Za-z]\w*+\.(?:[a-z]++_|"[a-z]) | ^[a-z_]++=[a-z_]++\.
    | [a-z0-9]::[A-Za-z]{3} | [a-z],[a-z]{3}\w*+,[a-z] | \\[A-Z][a-z]{3,}+\\  # a scope, a list of names, a registry key
    """,
    re.VERBOSE,
)
_ENDS_LIKE_A_PASSWORD = re.compile(rb"[0-9]{2}[)\]}]?[!?#$*]*+\Z|[!@#$%^&]\Z")

_FIELD = re.compile(
    rb"""
      \$\{[^}]*+(?:\}|\Z) | \$\([a-z][^)]*+(?:\)|\Z) | \{\{.*?\}\}++ | \{%.*?%\}
    | %(?:\(\w++\)[-.0-9]*+[sdrf]|s)(?![A-Za-z0-9]) | \{[0-9]?(?:![rs]|:[<>^,.0-9]{1,5}[dfs]?)?\}
    | \#?\{(?:[a-z_][a-z0-9_]*+|[A-Z_]{3}[A-Z0-9_]*+|[a-z]++(?:[A-Z][a-z]++)++)
      (?:(?:[\[(:]|\.[A-Za-z_]|![rsa]\b)[^{}]*+(?:\}|\Z)|\})
    | <[a-z][a-z_ -]++>
    """,
    re.VERBOSE,
)
_FIELD_START = re.compile(rb"[{%<]|\$\(")
_AROUND_FIELDS = re.compile(rb"""(?:[-_:/.,;|=?&@$*<>()\[\]{}"'`\s]++|\\[n0]|v[0-9](?:\.[0-9])?|oauth2|[A-Za-z])*+""")
_LETTER = re.compile(rb"[A-Za-z]")

_REGEX_START = re.compile(
    rb"""
      /?\^?\(?(?:\(\?(?::\W|P<)|\(\.[*+]\??\)|\\[wdsS][*+{]|\[(?:\^.{1,8}\][*+]|a-[zf]|A-[ZF]|0-9|-?\\[wd]))
    | \(\[\^ | /\^[A-Z]?[a-z]{4}
    """,
    re.VERBOSE,
)
_REGEX_LITERAL = re.compile(rb"/.+/[gimsuy]*+")
_REGEX_MARK = re.compile(
    rb"\\[wWdDsSb][*+?{]?|\[\^|\(\?(?::|P?<|[=!i])|[\])][*+?]|\.[*+]|(?<=[\[\w])(?:a-[zf]|A-[ZF]|0-9)|^/?\^|\$/[a-z]*+\Z"
)


def is_expression(value: bytes) -> bool:
    """Whether a value that stands without quotes is code, or the start of some."""
    return _SIMPLE.fullmatch(value[:_SAMPLE]) is not None or is_spelled_out(value)


def is_spelled_out(value: bytes) -> bool:
    """An expression whose names leave no doubt, wherever it stands."""
    if len(value) > _SAMPLE or not _PUNCTUATION.search(value) or not _SYNTAX.search(value):
        return False
    return not _ENDS_LIKE_A_PASSWORD.search(value) and spelling.reads_as_words(value)


def is_template(value: bytes) -> bool:
    """Fields to be filled in, with only words and punctuation around them: `{user}:{key[:4]}...`."""
    if not _FIELD_START.search(value):
        return False
    rest, fields = _FIELD.subn(b" ", value)
    if not fields or not _AROUND_FIELDS.fullmatch(rest) or spelling.has_noise(value):
        return False
    is_whole = value.count(b"{") == value.count(b"}")  # else it was cut at a space or quote, or is no field at all
    return spelling.reads_as_words(value) or (is_whole and (not _LETTER.search(rest) or spelling.reads_as_words(rest)))


def is_regex(value: bytes) -> bool:
    """One or two marks turn up in random passwords, so it must start as only a pattern does, or be full of them."""
    if not _PUNCTUATION.search(value):
        return False
    if _REGEX_START.match(value):
        return True
    marks = _REGEX_MARK.findall(value)
    size = sum(map(len, marks))
    is_literal = _REGEX_LITERAL.fullmatch(value) is not None
    return len(marks) >= 2 and (is_literal or (size >= 6 and size * 8 >= len(value)))
