"""Code, prose and public tokens stay, and secrets that resemble them still go."""

import base64
import json
import string
from random import Random

import jwt
import pytest

from tests.redaction.support import fake, outcome, redacted

SEED = "abandon ability " * 5 + "able about"
TRIAL = json.dumps({"origin": "https://example.com:443", "feature": "WebGPU", "expiry": 1}, separators=(",", ":"))
ORIGIN_TRIAL = base64.b64encode(b"\3" + Random(0).randbytes(64) + len(TRIAL).to_bytes(4) + TRIAL.encode()).decode()


def supabase_key(role):
    return jwt.encode({"iss": "supabase", "ref": "abc", "role": role}, fake("<a32>"))


HARMLESS = {
    "expressions": [
        "token = tokens[i+1]",
        "token = parts[-1]",
        "secret = vault.read(path).data[0]",
        "self.embed_tokens = Llama3ScaledEmbedding(config)",
        "const token = this.#queue[index];",
        "const auth = !request.headers || other",
        "rows = Session.objects.filter(session_key=session_key).count()",
        "if (token === CLOSE_PAREN){",
        "stop_tokens = [self.end_token_id]",
        "password = plugins.identity.v3:Password",
        "const cookies = jar.getCookies(url);",
        "headers = {'Authorization': make_header(token)}",
        "const token = app.jwt.sign({ user })",
        "private_key = ed25519.Ed25519PrivateKey.generate()",
        "accessToken: z.ZodOptional<z.ZodString>;",
        "idToken: !!trigger.options.idToken,",
        "WHERE api_key = $2::text",
        "login = {'auth': {'identity': who}}",
        "function f(){let{accessToken:e,userRole:o}=g()}",
    ],
    "names": [
        "token: OAuth2TokenResponse",
        '__all__ = ["V3Token", "V3DeviceAuthorization"]',
        '{"result_key": "ListInstanceProfilesForRoleResult"}',
        'PASSWORD_HASHERS = ["app.auth.hashers.Argon2Hasher"]',
        "def sign(credentials: Web3WalletCredentials):",
        ":param password: (optional) Yours.",
        "LONG_PASSWORD = 0x00000001",
        "Buffer.from('a secret', 'base64')",
        'privateKey="server.pem"',
        '{"ssh_keys": [{"href": "/ssh-keys/<uuid>"}]}',
        'image_token = "<|image_start|>"',
        "if (typeof apiKey === 'function') {",
    ],
    "format fields": [
        'line = f"Tokens: {prompt_tokens:,} in, {reply_tokens:,} out"',
        'print(f"api_key={key[:4]}...")',
        'print(f"password: {user.password!r:>20}")',
        'token = f"{prefix}_{uuid.uuid4().hex}"',
        'headers["api-key"] = f"{self.settings.key}"',
        "const auth = `${user.name}:${user.password}`",
        'log.info("secret=[set=%s]", flag)',
        '"tokens: {0:>8,d}".format(n)',
        'password: "{% if reset %}"',
    ],
    "regular expressions": [
        r're.search(r"token=([^&]+)", url)',
        r"s/password=(\w+)/hidden/",
        r"secret=(?P<value>.*)",
        r'password = r"^(?=.*[a-z])(?=.*\d).{8,}$"',
        r"const TOKEN = /^[A-Za-z0-9_]+$/;",
        r'api_key: "[0-9a-f]{32}"',
    ],
    "prompts": [
        'api_key = "tu_clave_aquí"',
        "API_KEY=SUA_CHAVE_AQUI",
        'password: "votre mot de passe"',
        'secret = "dein-geheimer-Schlüssel"',
        "DB_PASSWORD=ваш_пароль",
        'password = "你的密码"',
        'api_key = "ここにAPIキーを入力"',
        'token = "여기에 토큰 입력"',
        'api_key = "ide_az_api_kulcsot"',
        'api_key = "مفتاحك"',
        'client_secret = "yourClientSecret"',
        'api_key="my-api-key"',
        'password = "<contraseña>"',
    ],
    "everyday words": [
        'Here is a handy mnemonic: "Rest, Ice, Compress, Elevate" for a sprain.',
        "The mnemonic is every good boy deserves fudge.",
        'mnemonic = "My very educated mother just served us nachos on a warm day"',
        '{"mnemonic": "movzx", "operands": 2}',
        "You need to pass h2check first.",
        "The passphrase is not needed for this key.",
        "Pass `retries=3` to try again.",
        "See [Password Reset](#password-reset).",
        "house\t4\npassword\t32\nroom101\t4\n",
        "Rehash the password (SHA256) on login.",
        "The credential (DefaultCloudCredential) is chosen for you.",
        'WWW-Authenticate: Bearer error_description="expired"',
    ],
    "public tokens": [
        f'<meta http-equiv="origin-trial" content="{ORIGIN_TRIAL}">',
        f'{{"token": "{ORIGIN_TRIAL}"}}',
        f"SUPABASE_ANON_KEY={supabase_key('anon')}",
        "NEXT_PUBLIC_SEARCH_KEY=<h32>",
        "clientToken: 'pub<h32>', api_key: 'pub<h32>'",
        "https://<h32>@o1.ingest.sentry.io/2",
        "https://example.com/graph/badge.svg?token=<u10>",
        """<script data-cf-beacon='{"token": "<h32>"}'>""",
    ],
}
SECRETS = [
    'password = f"«hunter2{suffix}»"',
    'token = f"«<a24>7{suffix}»"',
    'token = ("«<h32>»",)',
    "password = «Copper12MapleTiger»",
    "Uid=sa;Pwd=«{sunshine!24}»;",
    'password = "«{summer.2024}»"',
    "password: «[Falcon]99»",
    "my password is «Berlin7TigerMoth»",
    'password = "«turkey-paste-window-cable»"',
    'password = "«test_password»"',
    "Here, as asked:\nuser,password\nann,«<a10>7»",
    'SECRET_KEY = "«my-secret-key»"',
    'password = "«солнышко»"',
    'api_key = "«your-key-<a24>7»"',
    "token = «service.account.prod_<a24>7»",
    f'mnemonic = "«{SEED}»"',
    f"mnemonic: «{SEED}»\n",
    f"My mnemonic is «{SEED}».",
    f'{{"mnemonic": "«{SEED.title().replace(" ", ", ")}»"}}',
    json.dumps({"mnemonic": [f"«{word}»" for word in SEED.split()]}, ensure_ascii=False),
    f"SUPABASE_ANON_KEY=«{supabase_key('service_role')}»",
    "NEXT_PUBLIC_OPENAI_KEY=«sk-<a48>»",
    "https://<h32>:«<h32>»@o1.ingest.sentry.io/2",
    "https://«<h32>»@sentry.io.example.com/2",
]


@pytest.mark.parametrize("kind", HARMLESS)
def test_what_only_looks_like_a_secret_stays(kind):
    texts = [fake(example) for example in HARMLESS[kind]]
    texts += [json.dumps({"output": text}) for text in texts]
    assert redacted(texts) == texts


@pytest.mark.parametrize("example", SECRETS, ids=lambda example: example[:40])
def test_a_secret_that_resembles_them_goes(example):
    result, expected = outcome(example)
    assert result == expected


@pytest.mark.parametrize("alphabet", ["", "!@#$%^&*()-_=+[]{}<>.?:|"])
def test_random_passwords_are_not_taken_for_code_or_words(alphabet):
    random = Random(0)
    passwords = ["".join(random.choices(string.ascii_letters + string.digits + alphabet, k=16)) for _ in range(1000)]
    assert redacted([{"password": password} for password in passwords]) == [{"password": "[REDACTED:password]"}] * 1000
