"""Secrets that their place gives away: URLs, commands, headers, key files, and a few tokens without a prefix.

A shape is a kind, a hint, an RE2 pattern and an example. The pattern's first group that took part is the secret.
Examples are written as in `token_formats`, with the secret between « and ».
"""

import binascii
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gateway.redaction import values
from gateway.redaction.engine import ESCAPE, WORD_START, Detector, Span, Subject


def _is_literal(value: bytes) -> bool:
    return not values.is_stand_in(value) and not value.startswith((b"${", b"$(", b"{{"))


def _is_url_password(value: bytes) -> bool:
    is_port = re.match(rb"[0-9]{1,5}[/?#,]", value) is not None
    return (
        _is_literal(value) and not is_port and value.lower() not in (b"password", b"pass", b"passwd", b"pwd", b"secret")
    )


def _is_unwordy(value: bytes) -> bool:
    return values.is_opaque(value) and not values.is_wordy(value) and not values.is_dummy_body(value)


def _is_bearer(value: bytes) -> bool:
    is_parameter = value.endswith(b"=") and value[:-1].replace(b"_", b"").isalpha() and value.islower()
    return _is_unwordy(value) and not is_parameter and (len(value) >= 16 or not value.replace(b"-", b"").isalpha())


def _is_basic(value: bytes) -> bool:
    try:
        decoded = binascii.a2b_base64(value + b"==").decode()
    except ValueError:
        return False
    return ":" in decoded[1:] and decoded.isprintable()


@dataclass(frozen=True)
class Shape:
    kind: str
    hint: str
    pattern: str
    example: str
    accepts: Callable[[bytes], bool] = _is_literal
    certain: bool = False

    def detector(self) -> Detector:
        return Detector(self.hint, self._inspect, self.pattern)

    def _inspect(self, subject: Subject, match: Any) -> Iterator[Span]:
        for group in range(1, match.re.groups + 1):
            start, end = match.span(group)
            if start >= 0:
                if self.accepts(subject.text[start:end]):
                    yield Span(start, end, self.kind, self.certain)
                return


_Q = r"""\\*["']"""
_CHAR = r"""[^\s"'`\\]"""
_ARGUMENT = rf"""(?:'([^'"\n]+)'|\\*"([^"\\\n,:}}\]\s][^"\\\n]*)\\*"|({_CHAR}*[^\s"'`\\.,;)]))"""
_OPTIONS = r"""(?:[^\n|;&]|\\\n)*?"""  # a counted repeat would make the automaton huge
_LITERAL = rf"""{_Q}([^"'\\\n]+){_Q}"""
_ANY_ARGUMENT = rf"""(?:{_Q}[^"'\\\n]*{_Q}|[\w.]+)"""
_PARAMETER = r"[\w%+/=.~:-]*[\w%+/=~-]"
_NAMED_AFTER = (
    r" (?:as|is) (?:the|my|your|our) (?:new |temporary |admin )?"
    r"(?i:password|passphrase|(?:api|access|secret) (?:key|token)|token)\b"
)


def _command(hint: str, flag: str, example: str) -> Shape:
    return Shape("password", hint, rf"{hint}{_OPTIONS} {flag}{_ARGUMENT}", example)


def _token(kind: str, hint: str, pattern: str, example: str) -> Shape:
    return Shape(kind, hint, pattern, example, _is_unwordy, certain=True)


# fmt: off
SHAPES = (
    # Connection strings
    Shape("url_password", r"""://[^\s/:"]*:[^\s"]*@""",
          r"""://[^\s/:"\[]*:([^\s"@\\]+(?:@[^\s"@/\\,']*)*)@[\w\[${<%/-]""",
          "postgres://app:«<a8>@<a8>»@db.example.com:5432/claims", _is_url_password),
    Shape("url_password", r"://[\w-]+(?::x-oauth-basic|:)?@",
          r"://\w+@[\w.-]*\.sentry\.io/|(?:ssh|enode|enrtree)://\w+@|"  # these users are public ids
          r"://([\w-]{20,})(?::x-oauth-basic|:)?@",
          "https://«<h40>»@git.example.com/team/repo.git", _is_unwordy),
    Shape("url_password", r"@(?:tcp|unix)\(", rf"\w:({_CHAR}+)@(?:tcp|unix)\(", "app:«<a14>»@tcp(db:3306)/claims"),
    Shape("url_password", "oracle:thin:|sqlplus ", rf"(?:oracle:thin:|sqlplus (?:-\w+ )*)\w+/({_CHAR}+)@",
          "jdbc:oracle:thin:app/«<a14>»@db:1521/claims"),
    Shape("password", r":[56]432:", rf":[56]432:[\w*-]+:[\w*.-]+:({_CHAR}+)", "db:5432:claims:app:«<a14>»"),
    # Signed URLs and webhooks
    Shape("url_signature", r"(?i:sig|signature|hmac)=",
          rf"(?i:[?&;](?:[\w-]*[_-])?(?:sig|signature|hmac))=({_PARAMETER})",
          "https://files.example.com/a.pdf?X-Amz-Expires=60&X-Amz-Signature=«<h64>»", values.is_opaque),
    Shape("token", r"[?&;](?:key|code|sid|ticket|appid)=", rf"[?&;](?:key|code|sid|ticket|appid)=({_PARAMETER})",
          "https://app.example.com/callback?code=«<a32>»&state=1",
          lambda value: len(value) >= 20 and _is_unwordy(value) and b"." not in value[-5:]),
    _token("slack_webhook", r"hooks\.slack\.com/", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})",
           "https://hooks.slack.com/services/«T<u9>/B<u9>/<a24>»"),
    _token("discord_webhook", "/api/(?:v[0-9]+/)?webhooks/", r"/api/(?:v[0-9]+/)?webhooks/[0-9]+/([\w-]{30,})",
           "https://discord.com/api/webhooks/<d18>/«<w68>»"),
    _token("teams_webhook", "/IncomingWebhook/", r"/IncomingWebhook/([\w/-]{30,})",
           "https://a.webhook.office.com/webhookb2/<uuid>@<uuid>/IncomingWebhook/«<h32>/<uuid>»"),
    _token("webhook", r"hooks\.zapier\.com/|\.make\.com/|/with/key/|/bot/v2/hook/|pagerduty\.com/integration/",
           r"(?:hooks\.zapier\.com/hooks/catch/|hook\.\w+\.make\.com/|/with/key/|/bot/v2/hook/"
           r"|pagerduty\.com/integration/)([\w-]+(?:/\w+)?)", "https://hooks.zapier.com/hooks/catch/«<d7>/<l7>»/"),
    _token("rpc_key", r"infura\.io/|alchemy\.com/v2/", r"(?:infura\.io/(?:ws/)?v3|alchemy\.com/v2)/([\w-]{20,})",
           "https://mainnet.infura.io/v3/«<h32>»"),
    # Header values met without their name
    Shape("authorization", "(?i:bearer)[ +]", r"(?i:bearer)[ +]+([\w.~+/|:-]{7,}[\w~+/-]=*)", "sent Bearer «<a40>».",
          _is_bearer),
    Shape("authorization", "(?:Basic|basic|BASIC)[ +][A-Za-z][a-z]*[A-Z0-9]", r"(?i:basic)[ +]([A-Za-z0-9+/]{6,}=*)",
          "sent Basic «YXBwOnNvbWV0aGluZw==»", _is_basic),
    # Commands and code
    Shape("password", " (?:-u|-U|--user|--proxy-user|--auth|-a)[ =]?[^\\s:]+:",
          rf"""(?:curl|http|wget|\\\n){_OPTIONS} (?:-u|-U|--user|--proxy-user|--auth|-a)[ =]?"""
          rf"""(?:{_Q})?[^\s:"']+:({_CHAR}+)""",
          "curl -s -u admin:«<a14>» https://api.example.com", _is_url_password),
    _command("(?:mysql|mariadb)[a-z]* ?", "-p", "mysql -h db -u root -p«<a14>» claims"),
    _command(r"(?:sshpass|(?:docker|podman|az|oc|cf|registry) login|mongo(?:sh|dump|restore)? -)", "-p ?",
             "docker login -u ci -p «<a14>» registry.example.com"),
    _command("redis-cli", "-a ", "redis-cli -h cache -a «<a14>» ping"),
    _command("(?:sqlcmd|ipmitool|mosquitto_[ps]ub)", "-P ?", "sqlcmd -S db -U sa -P '«<a14>»'"),
    _command("ldap(?:search|add|modify)", "-w ", "ldapsearch -D cn=admin -w «<a14>»"),
    _command("ssh-keygen", "-[NP] ", "ssh-keygen -t ed25519 -N '«<a14>»'"),
    Shape("password", "zip -P ", rf"zip -P {_ARGUMENT}", "unzip -P «<a14>» claims.zip"),
    _command("smbclient", r"-U ?[\w.\\/-]+%", "smbclient //files/claims -U ann%«<a14>»"),
    Shape("password", "net user ", rf"net user \S+ {_ARGUMENT}", "net user ann «<a10>7» /add", values.is_opaque),
    Shape("password", " pass:", rf"-pass(?:in|out|word)? pass:{_ARGUMENT}", "openssl rsa -passin pass:«<a14>»"),
    Shape("password", r"--password-stdin|sudo -S|\| *chpasswd",
          rf"(?:echo|printf) (?:-n )?{_ARGUMENT} *\|[^\n|]*?(?:--password-stdin|sudo -S|chpasswd)",
          "echo '«<a14>»' | docker login -u ci --password-stdin"),
    Shape("password", "ConvertTo-SecureString ", rf"ConvertTo-SecureString (?:-String )?{_LITERAL}",
          "ConvertTo-SecureString '«<a14>»' -AsPlainText"),
    Shape("password", rf"(?i:identified (?:with \w+ )?by) {_Q}|PASSWORD '",
          rf"(?:(?i:identified (?:with \w+ )?by)|PASSWORD) {_LITERAL}",
          "CREATE USER app IDENTIFIED BY '«<a14>»';"),
    Shape("password", r"auth ?= ?\(|(?:Auth|Credentials?|login|authenticate)\(",
          rf"(?:auth ?= ?|Auth|Credentials?|login|authenticate)\({_ANY_ARGUMENT}, *{_LITERAL}",
          "requests.get(url, auth=('app', '«<a14>»'))", _is_url_password),
    Shape("password", r"getConnection\(", rf"getConnection\({_ANY_ARGUMENT}, *{_ANY_ARGUMENT}, *{_LITERAL}",
          'DriverManager.getConnection(url, "app", "«<a14>»")'),
    Shape("password", r"(?i:login|log in|sign in|credentials|creds)(?::| with| as| are| is)",
          rf"(?i:login|log in|sign in|credentials|creds)(?::| with| as| are| is):? [\w.@+-]+(?: / |[/:])"
          rf"({_CHAR}*[^\s\"'`\\.,;)])",
          "log in with admin / «<a10>7!», please", lambda value: values.is_opaque(value) and b"/" not in value),
    Shape("password", "htpasswd -", rf"htpasswd -[A-Za-z]*b[A-Za-z]* (?:-\w+ )*\S+ \S+ {_ARGUMENT}",
          "htpasswd -b users ann «<a14>»"),
    Shape("password", r"login \S+\s+password ", rf"machine \S+\s+login \S+\s+password ({_CHAR}+)",
          "machine example.com login ci password «<l8>»"),
    Shape("credential", r"vault login |secret set ",
          rf"(?:vault login |secret set{_OPTIONS} (?:--body|-b|--value)[ =]){_ARGUMENT}",
          "gh secret set DEPLOY --body «<a32>»", lambda value: values.is_opaque(value) and b"=" not in value[:-2]),
    Shape("cookie", r""" -b ["'\\]*[\w.-]+=""", rf"""curl{_OPTIONS} -b (?:{_Q})?[\w.-]+=([^\s"'\\;]+)""",
          "curl -b sid=«<a32>» https://example.com", values.is_opaque),
    # Prose that names the secret afterwards
    Shape("credential", _NAMED_AFTER, rf"""{ESCAPE}?({_CHAR}+)(?:{_Q}|`)?{_NAMED_AFTER}""",
          "use «<a10>7» as the password", lambda value: values.is_opaque(value) and not value.endswith((b")", b"*"))),
    # Key files
    Shape("private_key", "Private-Lines: ",
          r"Private-Lines: [0-9]+(?:\s|\\+[rn])+"
          r"((?:[A-Za-z0-9+/=]{16,}(?:\s|\\+[rn])+)*[A-Za-z0-9+/=]{16,})",
          "Private-Lines: 2\n«<b64>\n<b24>»\nPrivate-MAC: 00", certain=True),
    # Tokens whose mark is not at their start
    _token("telegram_token", "[0-9]:AA", r"([0-9]{6,12}:AA[\w-]{30,})", "«<d10>:AA<w33>»"),
    _token("discord_token", r"\.[GXYZCD][\w-]{5}\.[\w-]{4}",
           rf"{WORD_START}([MNO][\w-]{{22,27}}\.[\w-]{{6}}\.[\w-]{{27,40}})",
           "«MT<a24>.G<a5>.<w38>»"),
    _token("mailchimp_key", "[0-9a-f]-us[0-9]", rf"{WORD_START}([0-9a-f]{{32}}-us[0-9]{{1,2}})\b", "«<h32>-us14»"),
    _token("terraform_token", r"\.atlasv1\.", r"([A-Za-z0-9]{14}\.atlasv1\.[\w=-]{50,})", "«<a14>.atlasv1.<a67>»"),
    _token("azure_client_secret", "[0-9]Q~", r"([\w~.-]{3}[0-9]Q~[\w~.-]{30,33}[\w~-])", "«<a3>8Q~<w34>»"),
    _token("azure_key", "JQQJ99", r"([A-Za-z0-9]{52}JQQJ99[A-Za-z0-9]{26,30})", "«<a52>JQQJ99<a26>»"),
    _token("azure_key", r"(?:\+ASt|ACDb)[A-Za-z0-9+/]{6}==",
           r"([A-Za-z0-9+/]{76}(?:\+ASt|ACDb)[A-Za-z0-9+/]{6}==)",
           "«<b76>+ASt<b6>==»"),
    _token("airtable_token", r"pat[A-Za-z0-9]+\.[0-9a-f]{4}", r"(pat[A-Za-z0-9]{14}\.[0-9a-f]{64})",
           "«pat<a14>.<h64>»"),
    _token("salesforce_token", "!A[QR]", r"(00D[A-Za-z0-9]{12,15}!A[\w.]{40,}\w)", "«00D<a12>!AQ<a94>»"),
    _token("newrelic_key", "NRAL", r"([0-9a-zA-Z]{36}NRAL)\b", "«<h32>FFFFNRAL»"),
    _token("stripe_client_secret", "_secret_[A-Za-z]*[A-Z0-9]",
           rf"{WORD_START}(?:pi|seti|cs)_\w+_secret_([A-Za-z0-9]{{20,}})",
           "pi_<a24>_secret_«<a25>»"),
)
# fmt: on
