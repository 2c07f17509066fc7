"""What documentation writes where the reader's own secret goes: `your key here`, in many languages."""

import re


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# `your`, `here` and `insert`. None is a prompt alone: the value must name a secret too.
_ADDRESSES = _set(
    "your yours here insert enter paste replace put placeholder "
    "tu su aqui aquí sua seu tua tuo qui inserisci votre ton ta ici dein deine deinen ihr ihre ihren hier "
    "jouw uw din ditt här her twoj twój twoje twoja tutaj vas váš vaše zde sizin senin buraya anda kamu disini sini "
    "bạn đây ваш ваша ваше твой свой сюда здесь тут"
)
_SECRET = re.compile(
    r"(?:api|secret|access|auth)?(?:key|token|secret|pass|passe|pwd|api|clave|llave|chave|senha|cl[eé]|jeton)s?|"
    r"\w*(?:passw|credential|contrase|segredo|chiave|segreto|schl(?:ü|ue|u)ssel|geheim|sleutel|wachtwoord|nyckel|"
    r"lösenord|klucz|has[lł]o|klíč|heslo|anahtar|şifre|kunci|sandi|khóa|khẩu|ключ|токен|пароль|секрет)\w*"
)
_WITHOUT_SPACES = re.compile(  # scripts that do not set words apart
    "(?:你的|您的|这里|這裡|此处|此處|在此|填|输入|輸入|替换|替換|あなたの|ここに|여기에|당신의|본인의|발급).*"
    "(?:密钥|密鑰|金鑰|秘钥|密码|密碼|令牌|キー|トークン|パスワード|키|토큰|비밀번호|key|token|secret|password)"
)
_SAMPLES = _set("my our fake dummy mock test example sample demo some invalid bad wrong")
_CHOSEN = re.compile("secret|pass|pwd")
_WORD = re.compile(r"[A-Z]?[a-zß-öø-ÿ]++(?![^\W\d_A-Z])|[A-Z]++(?![^\W\d_A-Z])|[A-Z]+(?=[A-Z])|[^\W\d_]++")
_NOT_PROSE = re.compile(rb"[0-9!@#$%^&*+=~]")
_ASCII_RUN = re.compile(rb"[A-Za-z0-9]{8}")
_LONGEST = 96


def is_prompt(value: bytes) -> bool:
    """Words that ask for a secret, such as `tu_clave_aquí`."""
    if len(value) > _LONGEST or _NOT_PROSE.search(value):
        return False
    text = value.decode(errors="replace")
    words = _words(text)
    if not _ADDRESSES.isdisjoint(words) and any(map(_SECRET.fullmatch, words)):
        return _is_all_words(words)
    return not value.isascii() and _WITHOUT_SPACES.search(text.lower()) is not None


def describes_a_key(value: bytes) -> bool:
    """Words in the place of a key that a provider issues, such as `my-api-key`.

    This needs no list of languages: such keys are ASCII, and do not spell `api`. People do choose words like these as
    passwords and signing secrets, so it says nothing about those.
    """
    if len(value) > _LONGEST or _NOT_PROSE.search(value):
        return False
    words = _words(value.decode(errors="replace"))
    if _CHOSEN.search(" ".join(words)) or not _is_all_words(words):
        return False
    if not value.isascii():
        return _ASCII_RUN.search(value) is None or "api" in words
    names_it = len(words) > 1 and words[-1] in ("key", "token", "apikey")
    return (len(words) > 1 and "api" in words) or (names_it and (b"_" in value or words[0] in _SAMPLES))


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _is_all_words(words: list[str]) -> bool:
    """Random letters fall into many short pieces, and now and then one of those is a word."""
    return all(1 < len(word) < 16 or word in ("a", "x") or not word.isascii() for word in words)
