"""Seeded fake values. They have the public shape of the real thing, but no valid provider checksum or key material.

In a shape, `{A20}` is 20 characters of an alphabet, `{R32}` is 32 random bytes in base64, `{@kind}` is another value,
and `^` is dropped: it splits a prefix so that scanners do not take this file for a leak.
"""

import base64
import json
import re
import string
import textwrap
import uuid
from collections.abc import Callable
from random import Random
from urllib.parse import quote

ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "A": ALNUM,
    "U": ALNUM + "-_",
    "B": ALNUM + "+/",
    "L": string.ascii_lowercase + string.digits,
    "C": string.ascii_uppercase + string.digits,
    "T": string.ascii_uppercase + "234567",
    "Z": string.ascii_letters,
    "H": "0123456789abcdef",
    "D": string.digits,
}
SHAPES = dict(
    entry.split("=", 1)
    for entry in """
openai=sk-^proj-{U74}T3Blbk^FJ{U74} openai_old=sk^-{A20}T3Blbk^FJ{A20} openai_svc=sk-^svcacct-{U74}T3Blbk^FJ{U74}
anthropic=sk-^ant-api03-{U93}AA anthropic_oauth=sk-^ant-oat01-{U93}AA google=AI^zaSy{U33} google_access=ya^29.a0{U160}
google_refresh=1/^/0g{U98} google_client=GOC^SPX-{U28} hf=h^f_{Z34} groq=gs^k_{A20}WGdy^b3FY{A24} xai=xa^i-{A80}
replicate=r^8_{A37} perplexity=pp^lx-{A48} openrouter=sk-^or-v1-{H64} deepseek=sk^-{H32} tavily=tv^ly-dev-{A32}
langsmith=ls^v2_pt_{H32}_{H10} langfuse=sk-^lf-{@uuid} pinecone=pc^sk_{A6}_{A63} firecrawl=f^c-{H32} nvidia=nva^pi-{U64}
aws_id=AK^IA{T16} aws_temp=AS^IA{T16} aws_secret={B40} aws_session=IQoJb3Jp^Z2luX2Vj{B360} azure_key={R64}
entra={A3}8Q^~{U34} bus_key={R32} digitalocean=do^p_v1_{H64} github=gh^p_{A36} github_app=gh^s_{A36}
github_oauth=gh^o_{A36} github_fine=github^_pat_11{A20}_{A59} gitlab=gl^pat-{U20} gitlab_runner=gl^rt-{U20}
npm=np^m_{A36} pypi=py^pi-AgEIcHlwaS5vcmc{U130} docker=dckr^_pat_{U27} rubygems=ruby^gems_{H48} crates=ci^o{A32}
stripe=sk^_live_51{A97} stripe_test=sk^_test_51{A97} stripe_limited=rk^_live_51{A97} whsec=wh^sec_{A32}
square=EA^AA{U60} shopify=shp^at_{H32} plaid=access-^production-{@uuid} slack=xo^xb-{D12}-{D13}-{A24}
slack_user=xo^xp-{D12}-{D12}-{D13}-{H32} slack_app=xa^pp-1-A{C10}-{D13}-{H64} telegram=7{D9}:A^A{U33}
discord=MT^I{A23}.G{U5}.{U38} sendgrid=S^G.{U22}.{U43} mailgun=ke^y-{H32} mailchimp={H32}-u^s14 resend=r^e_{A8}_{A24}
notion=nt^n_{D11}{A35} linear=lin^_api_{A40} atlassian=ATA^TT3xFfGF0{U171}={C8} airtable=pa^t{A14}.{H64}
hubspot=pa^t-na1-{@uuid} databricks=da^pi{H32} vault=hv^s.CAES{U90} doppler=dp^.st.prd.{A43} sentry=sntr^yu_{H64}
grafana=gl^sa_{A32}_{H8} newrelic=NR^AK-{C27} postman=PM^AK-{H24}-{H34} supabase=sb^p_{H40} netlify=nf^p_{A36}
terraform={A14}.atlas^v1.{A67} pulumi=pu^l-{H40} tailscale=ts^key-auth-k{A10}CNTRL-{A32} figma=fi^gd_{U40}
salesforce=00D{A12}!A^Q{A94} age=AGE-SECRET^-KEY-1{C58} planetscale=pscale^_pw_{U43} okta=00{U40}
h16={H16} h32={H32} h40={H40} h64={H64} a16={A16} a24={A24} a32={A32} a40={A40} u43={U43} r32={R32} r16={R16}
d={U342} n={U342} totp={T32} django={L20}-{L12}+{L16} call=call_{A24} toolu=toolu_01{A22} msg=msg_01{A22}
completion=chatcmpl-{A29} signature=Er{B2}CkYIBxgCKkA{R220} encrypted=gAAAAAB{U400}= opaque={R96} ulid=01J{C23}
publishable=pk^_live_51{A97} client_id={D12}-{L32}.apps.googleusercontent.com integrity=sha512-{R64}
ssh_public=AAAAC3NzaC1lZDI1NTE5AAAAI{B43} png=iVBORw0KGgoAAAANSUhEUgAA{R900} jpeg=/9j/4AAQSkZJRgABAQAA{R900}
pdf=JVBERi0xLjcK{R600} trace=00-{H32}-{H16}-01 digits={D10} fingerprint={B43} login=svc-deploy:{@pw}
dotenv=APP_ENV=production;DB_PASSWORD={@pw};GITHUB_TOKEN={@github}; dsn=postgresql://app:{@word}@db.internal:5432/app
config={"model":"large","api_key":"{@anthropic}"} cursor={"id":1{D6},"sort":"created_at"} note=Batch-{D6}-is-settled.
""".split()  # noqa: SIM905 - a table reads better than a list of 130 strings
)
WORDS = ("Winter", "Falcon", "harbor", "Maple", "tiger", "Orchid", "copper", "Summit", "Lantern", "velvet")
PEM_LABELS = {
    "rsa": ("RSA PRIVATE", "MIIEowIBAAKCAQEA", 1180),
    "pkcs8": ("PRIVATE", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", 1192),
    "ec": ("EC PRIVATE", "MHcCAQEE", 115),
    "openssh": ("OPENSSH PRIVATE", "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUA", 363),
    "public": ("PUBLIC", "MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8A", 270),
    "cert": ("", "MIIDdzCCAl+gAwIBAgIE", 875),
}
ENCODERS: dict[str, Callable[[str], str]] = {
    "b64": lambda text: base64.b64encode(text.encode()).decode(),
    "url": lambda text: quote(text, safe=""),
    "lines": lambda text: text.replace(";", "\n"),
    "grouped": lambda text: " ".join(textwrap.wrap(text, 4)),
    "dashed": lambda text: "-".join(textwrap.wrap(text, 4)),
}


class InBase64(str):
    """A run of base64, which may stay as long as the secrets that it holds go."""

    holds: list[str]

    def __new__(cls, text: str, holds: list[str]) -> "InBase64":
        self = super().__new__(cls, text)
        self.holds = holds
        return self


def generate(kind: str, rng: Random) -> str:
    """A value of `kind`, which may end in encodings to apply, as in `login.b64`."""
    kind, *encodings = kind.split(".")
    parts: list[str] = []
    value = plain = _plain(kind, rng, parts)
    for encoding in encodings:
        value = ENCODERS[encoding](value)
    return InBase64(value, parts or [plain]) if "b64" in encodings else value


def _plain(kind: str, rng: Random, parts: list[str] | None = None) -> str:
    match kind:
        case "uuid":
            return str(uuid.UUID(int=rng.getrandbits(128), version=4))
        case "word":
            return f"{rng.choice(WORDS)}{rng.choice(WORDS)}{rng.randrange(10, 2030)}"
        case "pw":
            drawn = _expand("{A5}" + rng.choice("!#%*-_") + "{A8}{D1}", rng)
            return rng.choice([drawn, _expand("{A18}", rng), _plain("word", rng) + "!"])
        case "visa" | "mastercard" | "amex" | "order":
            shapes = {
                "visa": "4{D14}",
                "mastercard": "53{D13}",
                "amex": "37{D12}",
                "order": rng.choice("1479") + "{D14}",
            }
            return _with_check_digit(_expand(shapes[kind], rng))
        case "jwt":
            claims = {"sub": _plain("uuid", rng), "iss": "https://id.example.com", "exp": rng.randrange(2**30, 2**31)}
            texts = [json.dumps(part, separators=(",", ":")).encode() for part in ({"alg": "HS256"}, claims)]
            return ".".join(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in [*texts, rng.randbytes(32)])
    if kind in PEM_LABELS:
        label, start, size = PEM_LABELS[kind]
        label = f"{label} KEY" if label else "CERTIFICATE"
        body = textwrap.fill(start + base64.b64encode(rng.randbytes(size)).decode(), 70 if kind == "openssh" else 64)
        return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----"
    return _expand(SHAPES[kind].replace("^", ""), rng, parts)


def _expand(shape: str, rng: Random, parts: list[str] | None = None) -> str:
    """The other values that go into the shape are added to `parts`."""
    drawn = [] if parts is None else parts

    def draw(found: re.Match[str]) -> str:
        if found[3]:
            drawn.append(generate(found[3], rng))
            return drawn[-1]
        if found[1] == "R":
            return base64.b64encode(rng.randbytes(int(found[2]))).decode()
        return "".join(rng.choices(ALPHABETS[found[1]], k=int(found[2])))

    return re.sub(r"\{(?:([A-Z])(\d+)|@(\w+))\}", draw, shape)


def _with_check_digit(digits: str) -> str:
    total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return digits + str(-total % 10)
